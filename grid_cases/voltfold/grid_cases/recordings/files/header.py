"""Which of a file's columns are used, and the voltages and powers that their numbers make."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.files.columns import EXAMPLE, FACTORS, Column
from voltfold.grid_cases.recordings.recording import (
    Recording,
    base_kv,
    blanked,
    last_place,
    recorded_rows,
)
from voltfold.grid_cases.wording import some_of

LAYOUT = "time_s, then vm_pu_<bus> and va_degree_<bus> for each bus"
_VOLTAGE_PAIRS = ("magnitude", "angle"), ("real", "imaginary")
_TERMINAL_PAIRS = ("active", "reactive"), ("current", "current angle")
_OF_VOLTAGE = {quantity for pair in _VOLTAGE_PAIRS for quantity in pair}
LINE_TO_NEUTRAL_PU = 0.5, 0.66  # no grid runs there, and 1 pu over the root of 3 does

Pair = tuple[Column, Column]


@dataclass(frozen=True)
class Layout:
    name: str  # of the file
    grid: Grid
    titles: Sequence[str]
    time: Column | None
    voltages: dict[int, Pair]  # by row of the grid: polar or rectangular
    terminals: dict[int, list[Pair]]  # by source, for each of its units or for all together

    @property
    def signals(self) -> list[Column]:
        pairs = [*self.voltages.values(), *(p for own in self.terminals.values() for p in own)]
        return [column for pair in pairs for column in pair]

    @property
    def unused(self) -> list[str]:
        taken = {column.index for column in (self.time, *self.signals) if column}
        return [t.strip()[:60] for k, t in enumerate(self.titles) if k not in taken and t.strip()]

    def recording(
        self, clock_s: Reals, values: Reals, rows: Indices, steps: Reals | None = None
    ) -> Recording:
        """`values` is (frame, signal). `steps` is each signal's resolution, if the file says."""
        signals, values, notes = self.signals, blanked(values), list[str]()
        factors = np.array([self._factor(column) for column in signals])
        for k, column in enumerate(signals):
            if column.quantity == "magnitude" and self._is_line_to_neutral(column, values[:, k]):
                factors[k] *= sqrt(3)
                notes = ["Magnitudes that are line to neutral are converted."]
        count = 2 * len(self.voltages)
        kinds = [(column.quantity, column.units) for column in signals[:count]]
        if steps is None:
            places = {
                k: last_place(values[:, :count][:, [k == o for o in kinds]]) for k in {*kinds}
            }
            steps = np.array([places[kind] for kind in kinds])
        scaled = dict(zip(signals, (values * factors).T, strict=True))
        voltages = np.full((len(values), self.grid.size), np.nan, dtype=complex)
        for row, pair in self.voltages.items():
            voltages[:, row] = _phasor(self.name, pair, scaled)
        powers_pu = np.full((len(values), len(self.grid.sources)), np.nan, dtype=complex)
        for source, pairs in self.terminals.items():
            voltage = voltages[:, self.grid.source_rows[source]]
            parts = ((_phasor(self.name, pair, scaled), pair[0].quantity) for pair in pairs)
            powers_pu[:, source] = sum(
                voltage * p.conj() if q == "current" else p for p, q in parts
            )
        notes += [f"Column {some_of(self.unused)} is not used."] * bool(self.unused)
        return Recording(
            self.name,
            clock_s,
            voltages,
            rows,
            rounding_pu=float((steps[:count] * factors[:count]).max()),
            notes=tuple(notes),
            powers_pu=powers_pu if self.terminals else None,
            contents=about_header(self.titles, self.unused),
        )

    def _factor(self, column: Column) -> float:
        """To per unit or radians."""
        factor = column.factor(self.name)
        if factor is None and column.quantity == "angle":
            raise InputError(
                self.name,
                f"column {column.title!r} does not say whether it is in degrees or radians; name it"
                f" va_degree_{column.bus} or va_radian_{column.bus}.",
            )
        if factor is None:
            return 1.0  # other than per unit would not match the operating point
        if column.units & {"MW", "kW", "Mvar", "kvar"}:
            return factor / self.grid.base_mva
        if column.units.isdisjoint({"kV", "V", "kA", "A"}):
            return factor
        kv = base_kv(self.grid, str(column.bus), self.name)
        return factor / (self.grid.base_mva / sqrt(3) / kv if column.quantity == "current" else kv)

    def _is_line_to_neutral(self, column: Column, values: Reals) -> bool:
        if column.units.isdisjoint({"kV", "V"}) or not len(known := values[np.isfinite(values)]):
            return False
        low, high = LINE_TO_NEUTRAL_PU
        return bool(low < max(known[0], np.median(known)) * self._factor(column) < high)


def is_header(columns: Sequence[Column]) -> bool:
    """Names voltages, or one and a time; a title that mentions a time does neither."""
    voltages = sum(column.quantity in _OF_VOLTAGE for column in columns)
    return voltages >= 2 or (voltages == 1 and any(column.bus is None for column in columns))


def about_header(titles: Sequence[str], unknown: Sequence[str]) -> str:
    """For a refusal."""
    quoted = [repr(title.strip()[:60]) for title in titles]
    about = f"Its header is {some_of(quoted, 8)}."
    if not unknown:
        return about
    which = "these" if len(unknown) == len(titles) else some_of(map(repr, unknown), 4)
    return (
        f"{about} No use was found for {which}: say what they hold with a map in `columns`, like"
        f" {EXAMPLE}."
    )


def read_layout(name: str, titles: Sequence[str], columns: Sequence[Column], grid: Grid) -> Layout:
    by_meaning: dict[tuple[str | None, str], list[Column]] = defaultdict(list)
    for column in columns:
        by_meaning[column.bus, column.quantity].append(column)
    pairs = {
        bus: (_one_of(name, found), _one_of(name, by_meaning[bus, second]))
        for first, second in reversed(_VOLTAGE_PAIRS)
        for (bus, quantity), found in by_meaning.items()
        if bus is not None and quantity == first and (bus, second) in by_meaning
    }
    voltages = {row: pairs[bus] for row, bus in recorded_rows(grid, pairs).items()}
    terminals = {
        source: found
        for source, row in enumerate(grid.source_rows.tolist())
        if row in voltages and (found := _terminal(grid, source, voltages[row][0].bus, by_meaning))
    }
    # Seconds go before a timestamp beside them, and a time of day before its date.
    times = [column for column in columns if column.bus is None]
    time = min(times, key=lambda c: (not c.units, c.quantity == "date"), default=None)
    layout = Layout(name, grid, titles, time, voltages, terminals)
    if not voltages:
        raise InputError(
            name,
            f"has the magnitude and the angle at no bus of grid {grid.name!r}. It needs {LAYOUT}."
            f" {about_header(titles, layout.unused)}",
        )
    return layout


def _one_of(name: str, columns: Sequence[Column]) -> Column:
    """Of those that give the same. A grid may have no base for kilovolts, so per unit is first."""
    first, *others = columns
    for other in others:
        in_two_units = first.units and other.units and first.units != other.units
        if not (in_two_units or (first.from_tool and other.from_tool)):
            raise InputError(
                name,
                f"columns {first.index + 1} ({first.title!r}) and {other.index + 1}"
                f" ({other.title!r}) both give the {other.quantity} at bus {other.bus}; keep one.",
            )
    return min(columns, key=lambda column: "pu" not in column.units)


def _terminal(
    grid: Grid,
    source: int,
    bus: str | None,
    by_meaning: Mapping[tuple[str | None, str], list[Column]],
) -> list[Pair]:
    """One pair for the whole source, or one for each of its units. Anything else tells nothing."""
    units = grid.sources[source].merged or len(grid.sources[source].unit_shares)
    for quantities in _TERMINAL_PAIRS:
        stated = (
            [c for c in by_meaning.get((bus, each), ()) if c.units & FACTORS[each].keys()]
            for each in quantities
        )
        firsts, seconds = (sorted(own, key=lambda c: c.unit_id or "") for own in stated)
        ids = [column.unit_id for column in firsts]
        is_whole = ids == [None] or (len(ids) == len(set(ids) - {None}) == units)
        if is_whole and ids == [column.unit_id for column in seconds]:
            return list(zip(firsts, seconds, strict=True))
    return []


def _phasor(name: str, pair: Pair, scaled: Mapping[Column, Reals]) -> Complexes:
    first, second = (scaled[column] for column in pair)
    if pair[0].quantity not in ("magnitude", "current"):
        return np.asarray(first + 1j * second)
    if np.count_nonzero(first < -0.1) > 0.2 * len(first):
        raise InputError(
            name,
            f"column {pair[0].title!r} swings below 0, so it holds a waveform and no magnitude."
            " Export positive-sequence phasors.",
        )
    angle, phasor = np.where(first == 0, 0, second), np.empty(len(first), complex)  # 0 has no angle
    phasor.real, phasor.imag = first * np.cos(angle), first * np.sin(angle)
    return phasor
