"""What one column's title means: by the user's map, by a tool's own names, or by its words."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import pi
from typing import Self

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.files.events_file import read_json
from voltfold.grid_cases.recordings.files.tool_names import signal_of

FILE = "columns.json"
EXAMPLE = '{"Stamp": "time_s", "NORTH-PM1": "vm_kv_3", "NORTH-PA1": "va_degree_3"}'
LONGEST_TITLE = 200


def _spellings(**words: str) -> dict[str, str]:
    return {word: meaning for meaning, listed in words.items() for word in listed.split()}


_QUANTITIES = _spellings(
    time="time t timestamp datetime stamp",
    date="date",
    magnitude="vm um vmag mag magnitude",
    angle="va vang ang angle theta θ phi φ phase",
    real="re real vr vre",
    imaginary="im imag imaginary vi vim",
    active="p pe pg pgen active",
    reactive="q qe qg qgen reactive",
    current="current",
)
_VOLTAGE = {"v", "u", "volt", "voltage"}  # on its own, a magnitude
_FILLERS = {"bus", "node", "in", "of", "at", "part", "utc", "epoch", "unix", "elapsed"}
_UNITS = _spellings(
    s="s sec secs second seconds",
    ms="ms msec millisecond milliseconds",
    us="us μs microsecond microseconds",
    ns="ns nanosecond nanoseconds",
    ticks="ticks",
    min="min minute minutes",
    pu="pu",
    percent="% percent",
    kV="kv",
    V="volts",
    degree="° deg degs degree degrees",
    radian="rad rads radian radians",
    MW="mw",
    kW="kw",
    Mvar="mvar",
    kvar="kvar",
    kA="ka",
    A="amps amperes",
)
_LONE_UNITS = {"v": "volts", "a": "amps"}  # these letters are units only in a row of units
_VOLTAGE_UNITS = {"pu": 1.0, "percent": 0.01, "kV": 1.0, "V": 1e-3}
_ANGLE_UNITS = {"degree": pi / 180, "radian": 1.0}
TICK_S = 1e-7  # of .NET
# By quantity, then unit: the factor to seconds, radians, per unit, kV, kA or MVA.
FACTORS = {
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ticks": TICK_S, "min": 60.0},
    "magnitude": _VOLTAGE_UNITS,
    "real": _VOLTAGE_UNITS,
    "imaginary": _VOLTAGE_UNITS,
    "angle": _ANGLE_UNITS,
    "active": {"pu": 1.0, "MW": 1.0, "kW": 1e-3},
    "reactive": {"pu": 1.0, "Mvar": 1.0, "kvar": 1e-3},
    "current": {"pu": 1.0, "kA": 1.0, "A": 1e-3},
    "current angle": _ANGLE_UNITS,
}
_WITH_ID = re.compile(r"([a-z]+_[a-z]+)_(.+)", re.I)
_NUMBER = re.compile(r"[-+\d.,:eE\s]*")


@dataclass(frozen=True)
class Column:
    index: int
    title: str
    quantity: str
    bus: str | None
    units: frozenset[str]
    unit_id: str | None = None  # of the bus's generator that it is of
    from_tool: bool = False  # it has a tool's own name, and a tool may write a signal twice

    def factor(self, name: str) -> float | None:
        """As in `FACTORS`; None if the header states no unit."""
        known = FACTORS["time" if self.bus is None else self.quantity]
        if not self.units:
            return None
        if len(self.units) > 1 or not self.units <= known.keys():
            raise InputError(
                name,
                f"column {self.title!r} is given in {' and '.join(sorted(self.units))}; it must be"
                f" in one of {', '.join(known)}.",
            )
        return known[min(self.units)]


@dataclass(frozen=True)
class ColumnNames:
    grid: Grid
    mapped: Mapping[str, str] = field(default_factory=dict)  # by `_key`; empty to ignore a column
    # An upload's files mostly have the same header, which then is read once.
    _last: dict[object, list[Column]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, grid: Grid, content: bytes | None) -> Self:
        """`content` is the user's map from titles to signals, as JSON."""
        given = {} if content is None else read_json(content, "columns")
        if not isinstance(given, dict):
            raise InputError("columns", f"must give each column's signal, like {EXAMPLE}.")
        for title, signal in given.items():
            is_name = isinstance(signal, str) and len(signal) <= LONGEST_TITLE
            column = _column(0, title, signal, [], grid) if is_name else None
            if signal is not None and column is None:
                raise InputError(
                    f"columns[{title!r}]",
                    f"{signal!r} is no signal; name one like time_s, vm_pu_3, vm_kv_3, va_degree_3,"
                    " p_mw_3 or q_mvar_3, or give null to ignore the column.",
                )
            if column and column.bus is not None:
                grid.row_of(column.bus, f"columns[{title!r}]")
        return cls(grid, {_key(title): signal or "" for title, signal in given.items()})

    def columns(self, titles: Sequence[str], units: Sequence[str] = ()) -> list[Column]:
        """Those that mean something. `units` is the row below the header, if that holds units."""
        if known := self._last.get(header := (tuple(titles), tuple(units))):
            return known
        found = []
        for index, whole in enumerate(titles):
            title = whole.strip()[:LONGEST_TITLE]
            if (signal := self.mapped.get(_key(title))) is not None:
                column = _column(index, title, signal, [], self.grid)
            elif _NUMBER.fullmatch(title) or ";" in title:  # as under the wrong separator
                continue
            elif (signal := signal_of(title, self.grid)) is not None:
                column = _column(index, title, signal, [], self.grid)
                column = column and replace(column, from_tool=True)
            else:
                below = _words(units[index]) if index < len(units) else []
                column = _column(index, title, title, below, self.grid)
            found += [column] if column else []
        if found:
            self._last.clear()
            self._last[header] = found
        return found


def _key(title: str) -> str:
    return " ".join(title.strip()[:LONGEST_TITLE].casefold().split())


def _column(index: int, title: str, signal: str, below: list[str], grid: Grid) -> Column | None:
    bus = unit_id = None
    if found := _WITH_ID.fullmatch(signal):  # an id need not be a number
        if found[2] in grid.bus_rows:
            bus = found[2]
        elif found[2].rpartition(":")[0] in grid.bus_rows:
            bus, _, unit_id = found[2].rpartition(":")
    words = _words(f"{found[1]} 0" if found and bus else signal)
    if not (meaning := _meaning(words, below)):
        return None
    spelled = words + [_LONE_UNITS.get(word, word) for word in below]
    units = frozenset(_UNITS[word] for word in spelled if word in _UNITS)
    return Column(index, title[:80], meaning[0], bus or meaning[1], units, unit_id)


def _words(title: str) -> list[str]:
    text = unicodedata.normalize("NFKC", title[:LONGEST_TITLE])
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).casefold()  # busAngle
    text = re.sub(r"(?<![a-z])(p\.\s?u|per[ _-]unit)(?![a-z])", " pu ", text)
    text = re.sub(r"(?<=active)[ _]power", "", re.sub(r"(?<=.)[(\[]v[)\]]", " volts ", text))
    return re.findall(r"[0-9]+|[^\W\d_]+|[%°]", text)


def _meaning(words: list[str], below: list[str]) -> tuple[str, str | None] | None:
    """The quantity and its bus. One unknown word, as in rotor_angle_3, makes it something else."""
    buses = [str(int(word)) for word in words if word.isdecimal()]
    names = {w for w in words if not (w.isdecimal() or w in _UNITS or w in _FILLERS)}
    if not names <= _QUANTITIES.keys() | _VOLTAGE:
        return None
    quantities = {_QUANTITIES[word] for word in names - _VOLTAGE}
    if not buses:
        bare_unit = not names and not {"seconds", "milliseconds", "ticks"}.isdisjoint(words)
        if bare_unit or (quantities and quantities <= {"time", "date"} and not names & _VOLTAGE):
            return "date" if quantities == {"date"} else "time", None
        return None
    angular = any(_UNITS.get(word) in _ANGLE_UNITS for word in words + below)
    if "current" in quantities and quantities <= {"current", "magnitude", "angle"}:
        quantities = {"current angle" if angular else "current"}
    elif names and not quantities:
        quantities = {"angle" if angular else "magnitude"}
    if len(buses) > 1 or len(quantities) > 1 or not quantities - {"time", "date"}:
        return None
    return quantities.pop(), buses[0]
