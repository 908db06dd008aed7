"""One line of a RAW file, in PSS/E's free format, and its values by name."""

import math
import re
from collections.abc import Collection

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.messages import refusal
from voltfold.grid_cases.importers.psse.raw.layouts import layout_of

MOST_VALUES = 200
LARGEST = 1e12  # keeps products of a few values finite
# A value and the comma after it; or the slash that starts a comment. A name may hold an apostrophe.
_VALUE = re.compile(
    r"""\s*+(?:'(.{0,80}?)'(?=[\s,/]|$)|"([^"]{0,80})"|([^\s,/]++)|(?=,)|(/|$))\s*+,?"""
)
_FORTRAN_EXPONENT = str.maketrans("dD", "ee")


def values_of(line: str) -> list[str]:
    """Commas or blanks part them. One that is left out between two commas is empty."""
    values: list[str] = []
    for found in _VALUE.finditer(line):
        if found[4] is not None or len(values) == MOST_VALUES:
            break
        values.append((found[1] or found[2] or found[3] or "").strip())
    return values


def number_in(text: str) -> float:
    """NaN if it is none."""
    try:
        return float(text.translate(_FORTRAN_EXPONENT))
    except ValueError:
        return math.nan


class Record:
    """Its values are checked as they are read, so a blemish in an unused one does no harm."""

    def __init__(self, kind: str, version: int, line: int, values: list[str]) -> None:
        self.kind, self.line, self.values = kind, line, values
        self._places, required = layout_of(kind, version)
        self.more: list[Record] = []  # the further lines of a record that has several
        if len(values) < required:
            names = list(self._places)[:required]
            raise self.refusal(
                f"has too few values: {len(values)}, where version {version} needs at least"
                f" {required} ({', '.join(names)}). The line is cut short, or one before it is"
                " missing"
            )

    def refusal(self, problem: str) -> InputError:
        start = ", ".join(self.values[:3])
        return refusal(f"line {self.line}: the {self.kind} record ({start}, ...) {problem}.")

    def ends_before(self, name: str) -> bool:
        return self._places.get(name, -1) >= len(self.values)

    def text(self, name: str) -> str:
        """Empty if the record, or this version, lacks it."""
        place = self._places.get(name, MOST_VALUES)
        return self.values[place] if place < len(self.values) else ""

    def id(self, name: str) -> str:
        """Of a unit or a circuit, which PSS/E takes in either letter case."""
        return "".join(self.text(name).split()).upper() or "1"

    def number(self, name: str, default: float | None = 0.0) -> float:
        if text := self.text(name):
            return self.parsed(name, text)
        if default is None:
            raise self.refusal(f"has no {name}, for which there is no default")
        return default

    def parsed(self, name: str, text: str) -> float:
        value = number_in(text)
        if not abs(value) < LARGEST:
            raise self.refusal(
                f"has {name} = {text!r}, which must be a number below {LARGEST:g}. Check the"
                " commas and quotes, and the version in the file's first line"
            )
        return value if abs(value) > LARGEST**-2 else 0.0

    def pair(self, real: str, imaginary: str) -> complex:
        return complex(self.number(real), self.number(imaginary))

    def positive(self, name: str, default: float) -> float:
        """Writers also put 0 for the default."""
        value = self.number(name) or default
        if value <= 0:
            raise self.refusal(f"has {name} = {value:g}, which must be above 0")
        return value

    def integer(self, name: str, default: int | None = 0) -> int:
        value = self.number(name, default)
        if value != int(value):
            raise self.refusal(f"has {name} = {value:g}, which must be a whole number")
        return int(value)

    def code(self, name: str, known: Collection[int], default: int = 1) -> int:
        value = self.integer(name, default)
        if value not in known:
            choices = ", ".join(map(str, known))
            raise self.refusal(f"has {name} = {value}, which must be one of {choices}")
        return value

    def is_on(self, name: str) -> bool:
        return self.code(name, (0, 1)) == 1
