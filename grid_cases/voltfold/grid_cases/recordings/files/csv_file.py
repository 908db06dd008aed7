"""A run in a CSV file, as a simulator or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from operator import itemgetter

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.files.cells import is_timestamp, number, time_of_day
from voltfold.grid_cases.recordings.files.columns import TICK_S, Column, ColumnNames
from voltfold.grid_cases.recordings.files.header import LAYOUT, about_header, is_header, read_layout
from voltfold.grid_cases.recordings.files.tool_names import is_powerfactory_time
from voltfold.grid_cases.recordings.recording import Recording, blanked
from voltfold.grid_cases.text import decoded

SEPARATORS = ",;\t| "
MAX_TITLE_ROWS = 100
MAX_ROWS = 2_000_000
# The years 1970 and 2100 in .NET's ticks. As nanoseconds since 1970, all of that would be in 1990.
TICKS_AT_1970, TICKS_AT_2100 = 621_355_968_000_000_000, 662_380_416_000_000_000

NO_TIMES = ["", ""], ["0", "1"], ["1", "2"]  # a column that starts so is empty, or counts the rows
_WORD = re.compile(r"[^\W\d_eE]")  # a letter that no number has

Row = tuple[int, list[str]]  # its number, from 1, and its cells


@dataclass(frozen=True)
class Table:
    header: list[str]  # its last row
    titles: list[str]
    rows: Iterator[Row]  # those below the header
    signals: int  # how many different ones it names


def find_table(name: str, content: bytes, names: ColumnNames) -> Table | None:
    """The separator is the one under which a header shows best; what is above that is a title."""
    utf8 = decoded(content).encode()  # a StringIO would take four bytes a character
    tables = []
    for separator in (each for each in SEPARATORS if each.encode() in utf8):
        rows = _rows(name, utf8, separator)
        for cells, titles in _first_rows(rows, separator):
            if not names.mapped and _are_numbers(titles):
                continue
            if is_header(columns := names.columns(titles)):
                signals = {(column.bus, column.quantity) for column in columns}
                tables.append(Table(cells, titles, rows, len(signals)))
                break
    return max(tables, key=lambda table: table.signals, default=None)


def read_csv(name: str, content: bytes, names: ColumnNames) -> Recording:
    table = find_table(name, content, names)
    if table is None:
        raise _no_header(name, content)
    titles = table.titles
    filled = (row for row in table.rows if any(cell.strip() for cell in row[1]))
    first = list(islice(filled, 1))
    has_units = first and not any(letter.isdigit() for cell in first[0][1] for letter in cell)
    columns = names.columns(titles, first[0][1] if has_units else ())
    layout = read_layout(name, titles, columns, names.grid)
    # pandas writes its index under no name.
    unnamed = next((k for k, title in enumerate(titles) if not title.strip()), 0)
    time, signals = layout.time or Column(unnamed, "", "time", None, frozenset()), layout.signals
    rows: list[int] = []
    times, values, signals_in = [], [], itemgetter(*(column.index for column in signals))
    for row, cells in chain([] if has_units else first, filled):
        if _is_frame(name, row, cells, table.header):
            if len(rows) * len(titles) > 2 * len(content):  # filling them in has no bound
                raise InputError(name, "has far fewer cells in its rows than in its header.")
            cells += [""] * (len(titles) - len(cells))
            rows.append(row)
            times.append(cells[time.index].strip())
            values.append(_numbers(name, row, signals_in(cells), signals))
    if not rows:
        raise InputError(name, "has a header but no rows of numbers.")
    if not layout.time and (titles[unnamed].strip() or times[:2] in NO_TIMES):
        raise InputError(
            name, f"has no time column. It needs {LAYOUT}. {about_header(titles, layout.unused)}"
        )
    return layout.recording(_clock_s(name, rows, times, time), np.array(values), np.array(rows))


def _first_rows(rows: Iterator[Row], separator: str) -> Iterator[tuple[list[str], list[str]]]:
    """Each as it stands, and as titles. Those that repeat, as PowerFactory's, get the row above."""
    above: list[str] = []
    with suppress(InputError):  # under the wrong separator a wide row is one enormous cell
        for _, whole in islice(rows, MAX_TITLE_ROWS + 1):
            # NumPy's savetxt starts the header with "# ", which names no column.
            cells = titles = whole[separator == " " and whole[:1] == ["#"] :]
            named = [] if _are_numbers(cells) else [cell for cell in cells if _WORD.search(cell)]
            is_second = len(set(named)) < len(named) or any(map(is_powerfactory_time, named))
            pairs = list(zip_longest(above, cells, fillvalue="")) if is_second else []
            if is_second and all(a for a, b in pairs[1:] if b):
                titles = [f"{a.strip()}: {b.strip()}" if a and b else b for a, b in pairs]
            yield cells, titles
            above = cells if any(cells) else above


def _are_numbers(cells: list[str]) -> bool:
    """Under any separator. It is a quick way past the rows that cannot be a header."""
    return not "".join(cells).strip("0123456789.+-eE" + SEPARATORS)


def _no_header(name: str, content: bytes) -> InputError:
    """Quotes the row that looks most like one: that with the most words, above rows of numbers."""
    utf8, headers = decoded(content).encode(), []
    for separator in SEPARATORS:
        rows = [titles for _, titles in _first_rows(_rows(name, utf8, separator), separator)]
        words = [sum(bool(_WORD.search(cell)) for cell in row) for row in rows]
        headers += [
            (len(rows[-1]) == len(rows[k]), count, k, rows[k])
            for k, count in enumerate(words[:-1])
            if count > 1 and 0 < len(rows[-1]) <= len(rows[k]) + 1 and count > words[-1]
        ]
    if not headers or b"\0" in utf8:  # then it is no text
        found = f"has no header in its first {MAX_TITLE_ROWS} rows" if content else "is empty"
        return InputError(name, f"{found}. It must be text with the columns {LAYOUT}.")
    titles = max(headers)[-1]
    return InputError(
        name, f"has no columns of voltages. It needs {LAYOUT}. {about_header(titles, titles)}"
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
    if len(cells) < len(titles) and "\n" in "".join(cells):
        raise InputError(name, f"a quote that opens before row {row} is never closed.")
    return any(cell.strip() for cell in cells[1:]) or cells[0].strip()[:1].isdigit()


def _numbers(name: str, row: int, cells: Sequence[str], columns: Sequence[Column]) -> Reals:
    """There is one cell for each column."""
    if "_" not in "".join(cells):  # which Python alone takes for part of a number
        with suppress(ValueError):
            return np.fromiter(map(float, cells), float, len(cells))
    found = []
    for cell, column in zip(cells, columns, strict=True):
        try:
            found.append(number(cell))
        except ValueError:
            raise _bad_cell(name, row, column, cell, "a number") from None
    return np.array(found)


def _bad_cell(name: str, row: int, column: Column, cell: str, wanted: str) -> InputError:
    return InputError(
        name,
        f"row {row}, column {column.title!r}: {cell.strip()[:40]!r} is not {wanted}. Write numbers"
        " like -1234.5 or -1234,5, and leave a missing value blank.",
    )


def _clock_s(name: str, rows: Sequence[int], cells: Sequence[str], column: Column) -> Reals:
    stamped = 2 * sum(map(is_timestamp, cells)) > sum(map(bool, cells))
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
    factor, earliest = column.factor(name), np.abs(clock[known]).min()
    if factor in (None, TICK_S) and TICKS_AT_1970 <= earliest < TICKS_AT_2100:
        # From the text, since a float does not hold so many digits.
        whole = (int(c) if c.isdecimal() else each for c, each in zip(cells, clock, strict=True))
        since_1970 = np.array([each - TICKS_AT_1970 for each in whole], dtype=object)
        return np.asarray(np.where(known, since_1970, np.nan).astype(float) * TICK_S)
    return clock * (factor or _epoch_factor(earliest))


def _epoch_factor(value: float) -> float:
    """A time since 1970 shows its unit by its size. Anything smaller is in seconds."""
    return next((f for f in (1e-9, 1e-6, 1e-3) if value * f > 1e8), 1.0)
