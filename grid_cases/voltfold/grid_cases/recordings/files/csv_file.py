"""A run in a CSV file, as a simulator or a spreadsheet saves it."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.files.cells import number, time_of_day
from voltfold.grid_cases.recordings.files.header import (
    LAYOUT,
    Column,
    Layout,
    is_header,
    read_layout,
)
from voltfold.grid_cases.recordings.recording import Recording, blanked, last_place
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.text import decoded
from voltfold.grid_cases.wording import some_of

SEPARATORS = ",;\t| "
MAX_TITLE_ROWS = 100
MAX_ROWS = 2_000_000

Row = tuple[int, list[str]]  # its number, from 1, and its cells


@dataclass(frozen=True)
class Table:
    titles: list[str]
    rows: Iterator[Row]  # those below the header


def find_table(name: str, content: bytes) -> Table | None:
    """The separator is the one under which a header shows; what is above that is a title."""
    utf8 = decoded(content).encode()  # a StringIO would take four bytes a character
    for separator in SEPARATORS:
        rows = _rows(name, utf8, separator)
        try:
            for _, cells in islice(rows, MAX_TITLE_ROWS + 1):
                if is_header(cells):
                    # NumPy's savetxt starts the header with "# ", which names no column.
                    return Table(cells[separator == " " and cells[0] == "#" :], rows)
        except InputError:
            continue  # under the wrong separator a wide row is one enormous cell
    return None


def read_csv(name: str, content: bytes, events: tuple[Event, ...], grid: Grid) -> Recording:
    table = find_table(name, content)
    if table is None:
        found = f"has no header in its first {MAX_TITLE_ROWS} rows" if content else "is empty"
        raise InputError(name, f"{found}. It must be text with the columns {LAYOUT}.")
    filled = (row for row in table.rows if any(cell.strip() for cell in row[1]))
    first = list(islice(filled, 1))
    has_units = first and not any(letter.isdigit() for cell in first[0][1] for letter in cell)
    layout = read_layout(name, table.titles, first[0][1] if has_units else (), grid)
    rows: list[int] = []
    times, values = [], []
    for row, cells in chain([] if has_units else first, filled):
        if _is_frame(name, row, cells, table.titles):
            if len(rows) * len(table.titles) > 2 * len(content):  # filling them in has no bound
                raise InputError(name, "has far fewer cells in its rows than in its header.")
            cells += [""] * (len(table.titles) - len(cells))
            rows.append(row)
            times.append(cells[layout.time.index].strip())
            values.append(_numbers(name, row, cells, layout.voltages))
    if not rows:
        raise InputError(name, "has a header but no rows of numbers.")
    voltages, rounding_pu = _voltages(name, np.array(values), layout)
    notes = [f"Column {some_of(layout.unused)} is not used."] if layout.unused else []
    clock_s = _clock_s(name, rows, times, layout.time)
    return Recording(
        name, clock_s, voltages, np.array(rows), events, rounding_pu, notes=tuple(notes)
    )


def _rows(name: str, utf8: bytes, separator: str) -> Iterator[Row]:
    text = io.TextIOWrapper(io.BytesIO(utf8), "utf-8")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if reader.line_num > MAX_ROWS:
                raise InputError(name, f"has more than {MAX_ROWS:,} rows; save fewer frames.")
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            name, f"row {reader.line_num} is not CSV ({error}); look for an unclosed quote."
        ) from None


def _is_frame(name: str, row: int, cells: list[str], titles: list[str]) -> bool:
    """Not so a remark, a footer or a repeated header."""
    if cells == titles or cells[0].lstrip().startswith(("# ", "//")):
        return False
    if any(cell.strip() for cell in cells[len(titles) :]):
        raise InputError(
            name,
            f"row {row} has {len(cells)} cells and the header has {len(titles)}. With decimal"
            " commas, separate the cells by semicolons or put them in quotes.",
        )
    if "\n" in "".join(cells) and len(cells) < len(titles):
        raise InputError(name, f"a quote that opens before row {row} is never closed.")
    return any(cell.strip() for cell in cells[1:]) or cells[0].strip()[:1].isdigit()


def _numbers(name: str, row: int, cells: Sequence[str], columns: Sequence[Column]) -> Reals:
    found = []
    for column in columns:
        try:
            found.append(number(cells[column.index]))
        except ValueError:
            raise _bad_cell(name, row, column, cells[column.index], "a number") from None
    return np.array(found)


def _bad_cell(name: str, row: int, column: Column, cell: str, wanted: str) -> InputError:
    return InputError(
        name,
        f"row {row}, column {column.title!r}: {cell.strip()[:40]!r} is not {wanted}. Write numbers"
        " like -1234.5 or -1234,5, and leave a missing value blank.",
    )


def _voltages(name: str, values: Reals, layout: Layout) -> tuple[Complexes, float]:
    """`values` is (frame, 2 bus), in the order of `layout.voltages`. Also gives the rounding."""
    kinds = [(column.quantity, _voltage_factor(name, column)) for column in layout.voltages]
    values = blanked(values)
    rounding_pu = max(
        kind[1] * last_place(values[:, [each == kind for each in kinds]]) for kind in set(kinds)
    )
    scaled = values * [factor for _, factor in kinds]
    first, second = scaled[:, 0::2], scaled[:, 1::2]
    polar = np.array([column.quantity == "magnitude" for column in layout.voltages[0::2]])
    second = np.where(polar & (first == 0), 0, second)  # 0 pu has no angle
    return np.where(polar, first * np.exp(1j * second), first + 1j * second), rounding_pu


def _voltage_factor(name: str, column: Column) -> float:
    factor = column.factor(name)
    if factor is None and column.quantity == "angle":
        raise InputError(
            name,
            f"column {column.title!r} does not say whether it is in degrees or radians; name it"
            f" va_degree_{column.bus} or va_radian_{column.bus}.",
        )
    return factor or 1.0  # other than per unit would not match the operating point


def _clock_s(name: str, rows: Sequence[int], cells: Sequence[str], column: Column) -> Reals:
    stamped = 2 * sum(":" in cell or "T" in cell for cell in cells) > sum(map(bool, cells))
    clock, period_s = np.empty(len(cells)), 0
    for index, cell in enumerate(cells):
        try:
            if stamped and any(letter.isdigit() for letter in cell):
                clock[index], period_s = time_of_day(cell)
            else:
                clock[index] = number(cell)
        except ValueError:
            wanted = "a timestamp like 2024-03-01T12:00:00.020" if stamped else "a number"
            raise _bad_cell(name, rows[index], column, cell, wanted) from None
    clock = blanked(clock)
    known = ~np.isnan(clock)
    if not known.any():
        raise InputError(name, f"column {column.title!r} holds no times.")
    if stamped:  # across midnight; events then count from the first frame
        unwrapped = np.unwrap(clock[known], period=period_s)
        clock[known] = (unwrapped - unwrapped.min()).round(9)
        return clock
    return clock * (column.factor(name) or _epoch_factor(np.abs(clock[known]).min()))


def _epoch_factor(value: float) -> float:
    """A time since 1970 shows its unit by its size. Anything smaller is in seconds."""
    return next((f for f in (1e-9, 1e-6, 1e-3) if value * f > 1e8), 1.0)
