"""The forms in which a request gives voltages and matrices, and their arrays on a grid."""

import binascii
from collections.abc import Collection
from typing import Annotated, Any, TypeVar

import numpy as np
import orjson
from pydantic import Discriminator, FailFast, Field, Tag
from scipy.sparse import coo_array

from voltfold.grid_cases.arrays import Complexes, from_parts
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.switching_state import LARGEST_ENTRY_PU
from voltfold.grid_cases.strict import Strict

T = TypeVar("T")
# Stops at the first bad entry: a report on each of millions would fill the memory.
Many = Annotated[list[T], FailFast()]
Magnitude = Annotated[float, Field(ge=0)]
Entry = Annotated[float, Field(ge=-LARGEST_ENTRY_PU, le=LARGEST_ENTRY_PU)]
Index = Annotated[int, Field(ge=0, lt=2**31)]


def check_lengths(record: Strict, length: int, why: str) -> None:
    for name, values in vars(record).items():
        if isinstance(values, list) and len(values) != length:
            raise InputError(name, f"has {len(values)} entries but needs {length}, {why}.")


_PER_BUS = "one for each of the grid's bus_ids"


def check_rows(record: Strict, buses: int) -> None:
    for name, rows in vars(record).items():
        for index, row in enumerate(rows):
            if len(row) != buses:
                raise InputError(
                    f"{name}[{index}]",
                    f"has {len(row)} entries but needs {buses}, one for each of bus_ids.",
                )


class Rectangular(Strict):
    """Per unit, in the order of the grid's `bus_ids`."""

    re: Many[float]
    im: Many[float]

    def on(self, grid: Grid) -> Complexes:
        check_lengths(self, grid.size, _PER_BUS)
        return from_parts(self.re, self.im)


class Polar(Strict):
    vm_pu: Many[Magnitude]
    va_degree: Many[float]

    def on(self, grid: Grid) -> Complexes:
        check_lengths(self, grid.size, _PER_BUS)
        return np.asarray(self.vm_pu * np.exp(1j * np.radians(self.va_degree)))


class Packed(Strict):
    """Like `re` and `im`, and several times quicker to write and to read."""

    complex128: str
    """Base64 of each bus's real and then imaginary part, as little-endian 64-bit floats."""

    def on(self, grid: Grid) -> Complexes:
        try:
            raw = binascii.a2b_base64(self.complex128, strict_mode=True)
        except ValueError:
            raise InputError("complex128", "must be base64, on one line and padded.") from None
        if len(raw) != 16 * grid.size:
            raise InputError(
                "complex128",
                f"holds {len(raw) / 16:g} voltages of 16 bytes but needs {grid.size}, {_PER_BUS}.",
            )
        return np.frombuffer(raw, "<c16")


class BusVoltage(Strict):
    """What is left out stays as at the operating point."""

    vm_pu: Magnitude | None = None
    va_degree: float | None = None


class DenseMatrix(Strict):
    """Per unit on `base_mva`, in the order of the grid's `bus_ids`. Need not be symmetric."""

    re: Many[Many[Entry]]
    im: Many[Many[Entry]]

    def on(self, grid: Grid) -> coo_array:
        check_lengths(self, grid.size, f"a row {_PER_BUS.removeprefix('one ')}")
        check_rows(self, grid.size)
        return coo_array(from_parts(self.re, self.im))


class SparseMatrix(Strict):
    """Rows and columns count from 0, as in `bus_rows`. Entries at the same place add up."""

    row: Many[Index]
    col: Many[Index]
    re: Many[Entry]
    im: Many[Entry]
    shape: tuple[Index, Index] | None = None
    """Checked against the grid. Needed if the last bus has no entry."""

    def on(self, grid: Grid) -> coo_array:
        if self.shape not in (None, (grid.size, grid.size)):
            raise InputError(
                "shape",
                f"is {self.shape} but needs {grid.size} rows and columns, {_PER_BUS}.",
            )
        check_lengths(self, len(self.row), "as many as row")
        for name, indices in (("row", self.row), ("col", self.col)):
            if max(indices, default=0) >= grid.size:
                raise InputError(
                    name, f"holds {max(indices)}, but the grid's rows go from 0 to {grid.size - 1}."
                )
        if self.shape is None and (used := 1 + max(self.row + self.col, default=-1)) < grid.size:
            raise InputError(
                "shape",
                f"is missing, and the entries cover only {used} of the grid's {grid.size} buses."
                " This may be another grid's matrix. If the last buses are meant to be cut off,"
                f' add "shape": [{grid.size}, {grid.size}].',
            )
        where = np.array(self.row, dtype=int), np.array(self.col, dtype=int)
        return coo_array((from_parts(self.re, self.im), where), shape=(grid.size,) * 2)


class RectangularSeries(Strict):
    """Per unit, time by bus."""

    re: Many[Many[Entry]]
    im: Many[Many[Entry]]

    def phasors(self) -> Complexes:
        return from_parts(self.re, self.im)


class PolarSeries(Strict):
    """Time by bus."""

    vm_pu: Many[Many[Magnitude]]
    va_degree: Many[Many[float]]

    def phasors(self) -> Complexes:
        return np.asarray(self.vm_pu * np.exp(1j * np.radians(self.va_degree)))


class KilovoltSeries(Strict):
    """Time by bus. Magnitudes are line to line."""

    vm_kv: Many[Many[Magnitude]]
    va_degree: Many[Many[float]]

    def phasors(self) -> Complexes:
        """In kV."""
        return np.asarray(self.vm_kv * np.exp(1j * np.radians(self.va_degree)))


# The form is told by its keys, so that an error is about that form and not about all of them.
def _voltage_form(value: Any) -> str:
    keys = _keys(value)
    if "complex128" in keys:
        return "<packed>"
    if "vm_pu" in keys or "va_degree" in keys:
        return "<polar>"
    by_bus = "re" not in keys and "im" not in keys and isinstance(value, dict)
    return "<by bus>" if by_bus else "<rectangular>"


def _series_form(value: Any) -> str:
    if "vm_kv" in _keys(value):
        return "<kilovolts>"
    return "<polar>" if {"vm_pu", "va_degree"}.intersection(_keys(value)) else "<rectangular>"


def _matrix_form(value: Any) -> str:
    return "<sparse>" if {"row", "col"}.intersection(_keys(value)) else "<dense>"


def _keys(value: Any) -> Collection[str]:
    return value if isinstance(value, dict) else getattr(value, "model_fields_set", ())


Voltages = Annotated[
    Annotated[Rectangular, Tag("<rectangular>")]
    | Annotated[Polar, Tag("<polar>")]
    | Annotated[Packed, Tag("<packed>")]
    | Annotated[dict[str, BusVoltage], Tag("<by bus>")],
    Discriminator(_voltage_form),
]
Matrix = Annotated[
    Annotated[DenseMatrix, Tag("<dense>")] | Annotated[SparseMatrix, Tag("<sparse>")],
    Discriminator(_matrix_form),
]
Series = Annotated[
    Annotated[RectangularSeries, Tag("<rectangular>")]
    | Annotated[PolarSeries, Tag("<polar>")]
    | Annotated[KilovoltSeries, Tag("<kilovolts>")],
    Discriminator(_series_form),
]

Matrices = dict[bytes, coo_array]  # those of a request so far, by their JSON


def matrix_on(
    grid: Grid, given: DenseMatrix | SparseMatrix | None, known: Matrices | None
) -> coo_array | None:
    """Equal matrices become one object, so that their network is prepared only once."""
    if given is None:
        return None
    if known is None:
        return given.on(grid)
    key = orjson.dumps(vars(given))
    if key not in known:
        known[key] = given.on(grid)
    return known[key]


def voltages_on(grid: Grid, changes: Voltages) -> Complexes:
    if not isinstance(changes, dict):
        return changes.on(grid)
    voltages, named = grid.operating_point.copy(), dict[int, str]()
    for bus, change in changes.items():
        row = grid.row_of(bus, bus)
        if changes[named.setdefault(row, bus)] != change:
            raise InputError(
                bus, f"is joined to bus {named[row]!r} by a switch; give one voltage for both."
            )
        rest = grid.operating_point[row]
        vm = abs(rest) if change.vm_pu is None else change.vm_pu
        angle = np.angle(rest) if change.va_degree is None else np.radians(change.va_degree)
        voltages[row] = vm * np.exp(1j * angle)
    return voltages
