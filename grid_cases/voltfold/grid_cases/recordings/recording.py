"""One run as its file holds it, before it is tidied and checked."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.wording import some_of

# The error of a voltage, beyond noise and rounding, that a simulator's own solver may leave.
DEFAULT_TOLERANCE_PU = 5e-5

T = TypeVar("T", np.float64, np.complex128)


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    clock_s: Reals  # (frame,) the file's own clock, in the file's order; NaN where blank
    voltages: Complexes  # (frame, bus) in the grid's row order; NaN where blank
    rows: Indices  # (frame,) where the file has each frame, counted from 1
    events: tuple[Event, ...]
    rounding_pu: float = 0.0  # the last decimal place of the voltages
    from_voltfold: bool = False  # then its angles have no offset, and no frame is on the wrong side
    notes: tuple[str, ...] = ()


def bus_of_each_row(grid: Grid, recorded: Collection[str], name: str, wanted: str) -> list[str]:
    """Of buses that switches join, any one will do."""
    found = {grid.bus_rows[bus]: bus for bus in sorted(recorded) if bus in grid.bus_rows}
    if missing := [bus for row, bus in enumerate(grid.bus_ids) if row not in found]:
        unknown = [bus[:20] for bus in recorded if bus not in grid.bus_rows]
        hint = (
            f" It has bus {some_of(unknown)}, which the grid lacks: is it the right grid, with the"
            " same numbering?"
        )
        raise InputError(
            name,
            f"bus {some_of(missing)} of grid {grid.name!r} is missing. Every bus needs {wanted}."
            + hint * bool(unknown),
        )
    return [found[row] for row in range(grid.size)]


def blanked(values: NDArray[T]) -> NDArray[T]:
    """With NaN in place of infinity, and of the 1e38 that some write for "no value"."""
    return np.where(np.abs(values) < 1e30, values, np.nan)


def last_place(values: Reals) -> float:
    """The power of ten to which all these numbers are rounded; 0 if none shows."""
    values = values[np.isfinite(values)]
    if not len(values) or np.ptp(values) == 0:
        return 0.0
    for decimals in range(10):
        if np.abs(values - values.round(decimals)).max() < 1e-3 * 0.1**decimals:
            return 0.1**decimals
    return 0.0
