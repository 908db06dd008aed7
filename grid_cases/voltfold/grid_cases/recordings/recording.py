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

# The error of a voltage, beyond noise and rounding, that a simulator's own solver may leave.
DEFAULT_TOLERANCE_PU = 5e-5

T = TypeVar("T", np.float64, np.complex128)


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    clock_s: Reals  # (frame,) the file's own clock, in the file's order; NaN where blank
    voltages: Complexes  # (frame, bus) in the grid's row order; NaN where blank or not recorded
    rows: Indices  # (frame,) where the file has each frame, counted from 1
    events: tuple[Event, ...] = ()
    rounding_pu: float = 0.0  # the last decimal place of the voltages
    from_voltfold: bool = False  # then its angles have no offset, and no frame is on the wrong side
    notes: tuple[str, ...] = ()
    powers_pu: Complexes | None = None  # (frame, source) out of its terminal; NaN as in `voltages`
    snapshot: str | None = None  # as the upload names the one at which it starts
    contents: str = ""  # a sentence on what the file holds, for a refusal


def recorded_rows(grid: Grid, buses: Collection[str]) -> dict[int, str]:
    """The grid's rows among them. Of buses that switches join, any one will do."""
    return {grid.bus_rows[bus]: bus for bus in sorted(buses) if bus in grid.bus_rows}


def base_kv(grid: Grid, bus: str, field: str) -> float:
    """Line to line."""
    if not (label := grid.bus_labels.get(bus)) or not label.base_kv:
        raise InputError(
            field,
            f"bus {bus} is given in kV or amperes, but the file of grid {grid.name!r} states no"
            " base voltage for it. Give it in per unit, or import a file that has one.",
        )
    return label.base_kv


def blanked(values: NDArray[T]) -> NDArray[T]:
    """With NaN in place of infinity, and of the 1e38 that some write for "no value"."""
    return np.where(np.abs(values) < 1e30, values, np.nan)


def last_place(values: Reals) -> float:
    """The power of ten to which all these numbers are rounded; 0 if none shows."""
    values = values[np.isfinite(values)]
    if not len(values) or np.ptp(values) == 0:
        return 0.0
    for decimals in range(10):
        parts = values[-100:], values  # a few mostly tell that they are not
        if all(np.abs(each - each.round(decimals)).max() < 1e-3 * 0.1**decimals for each in parts):
            return 0.1**decimals
    return 0.0
