"""What the column names of a recording mean."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from math import pi

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.recording import bus_of_each_row

LAYOUT = "time_s, then vm_pu_<bus> and va_degree_<bus> for each bus"


def _spellings(**words: str) -> dict[str, str]:
    return {word: meaning for meaning, listed in words.items() for word in listed.split()}


_QUANTITIES = _spellings(
    time="time t timestamp datetime stamp",
    date="date",
    magnitude="vm um vmag mag magnitude",
    angle="va vang ang angle theta θ phi φ phase",
    real="re real vr vre",
    imaginary="im imag imaginary vi vim",
)
_VOLTAGE = {"v", "u", "volt", "voltage"}  # on its own, a magnitude
_FILLERS = {"bus", "node", "in", "of", "at", "part", "utc", "epoch", "unix", "elapsed"}
_UNITS = _spellings(
    s="s sec secs second seconds",
    ms="ms msec millisecond milliseconds",
    us="us μs microsecond microseconds",
    ns="ns nanosecond nanoseconds",
    min="min minute minutes",
    pu="pu",
    percent="% percent",
    kV="kv",
    degree="° deg degs degree degrees",
    radian="rad rads radian radians",
)
_PER_UNIT = {"pu": 1.0, "percent": 0.01}
# By quantity, then unit: the factor to seconds, per unit or radians.
_FACTORS = {
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0},
    "magnitude": _PER_UNIT,
    "real": _PER_UNIT,
    "imaginary": _PER_UNIT,
    "angle": {"degree": pi / 180, "radian": 1.0},
}
_PAIRS = ("magnitude", "angle"), ("real", "imaginary")


@dataclass(frozen=True)
class Column:
    index: int
    title: str
    quantity: str
    bus: str | None
    units: frozenset[str]

    def factor(self, name: str) -> float | None:
        """To seconds, per unit or radians; None if the header states no unit."""
        known = _FACTORS["time" if self.bus is None else self.quantity]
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
class Layout:
    time: Column
    voltages: list[Column]  # two for each row of the grid: polar or rectangular
    unused: list[str]


def is_header(cells: Sequence[str]) -> bool:
    """Names a time, or voltages and no numbers; a title that mentions a time does neither."""
    found = _columns(cells, ())
    return sum(column.bus is not None for column in found) >= 2 or (
        len(found) >= 2 and any(c.bus is None for c in found) and any(c.bus for c in found)
    )


def read_layout(name: str, titles: Sequence[str], units: Sequence[str], grid: Grid) -> Layout:
    """`units` is the row below the header, if that holds units."""
    columns = _columns(titles, units)
    by_meaning: dict[tuple[str | None, str], Column] = {}
    for column in columns:
        other = by_meaning.setdefault((column.bus, column.quantity), column)
        if other is not column and column.bus is not None:
            raise InputError(
                name,
                f"columns {other.index + 1} ({other.title!r}) and {column.index + 1}"
                f" ({column.title!r}) both give the {column.quantity} at bus {column.bus};"
                " keep one.",
            )
    pairs = {
        bus: (by_meaning[bus, first], by_meaning[bus, second])
        for first, second in reversed(_PAIRS)
        for bus, quantity in by_meaning
        if bus is not None and quantity == first and (bus, second) in by_meaning
    }
    buses = bus_of_each_row(
        grid, pairs, name, "both a vm_pu_<bus> and a va_degree_<bus> (or va_radian_<bus>) column"
    )
    time, used = _time_column(name, columns), [column for bus in buses for column in pairs[bus]]
    taken = {column.index for column in (time, *used)}
    unused = [t.strip()[:40] for index, t in enumerate(titles) if index not in taken and t.strip()]
    return Layout(time, used, unused)


def _time_column(name: str, columns: Sequence[Column]) -> Column:
    """Seconds go before a timestamp beside them, and a time of day before its date."""
    times = [column for column in columns if column.bus is None]
    if not times:
        raise InputError(name, f"has no time column. The header must name {LAYOUT}.")
    return min(times, key=lambda column: (not column.units, column.quantity == "date"))


def _columns(titles: Sequence[str], units: Sequence[str]) -> list[Column]:
    found = []
    for index, title in enumerate(titles):
        words = _words(title)
        below = _words(units[index]) if index < len(units) else []
        stated = frozenset(_UNITS[word] for word in words + below if word in _UNITS)
        if meaning := _meaning(words):
            found.append(Column(index, title.strip()[:80], *meaning, stated))
    return found


def _words(title: str) -> list[str]:
    text = unicodedata.normalize("NFKC", title[:200])
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).casefold()  # busAngle
    text = re.sub(r"(?<![a-z])(p\.\s?u|per[ _-]unit)(?![a-z])", " pu ", text)
    return re.findall(r"[0-9]+|[^\W\d_]+|[%°]", text)


def _meaning(words: Sequence[str]) -> tuple[str, str | None] | None:
    """The quantity and its bus. One unknown word, as in rotor_angle_3, makes it something else."""
    buses = [str(int(word)) for word in words if word.isdecimal()]
    names = {w for w in words if not (w.isdecimal() or w in _UNITS or w in _FILLERS)}
    if not names <= _QUANTITIES.keys() | _VOLTAGE:
        return None
    quantities = {_QUANTITIES[word] for word in names - _VOLTAGE}
    if not buses:
        bare_unit = not names and any(word in ("seconds", "milliseconds") for word in words)
        if bare_unit or (quantities and quantities <= {"time", "date"} and not names & _VOLTAGE):
            return "date" if quantities == {"date"} else "time", None
        return None
    if names and not quantities:
        angular = any(_UNITS.get(word) in _FACTORS["angle"] for word in words)
        quantities = {"angle" if angular else "magnitude"}
    if len(buses) > 1 or len(quantities) > 1 or not quantities - {"time", "date"}:
        return None
    return quantities.pop(), buses[0]
