"""The least damped modes of an operating point, and of the power flow after a contingency."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from voltfold.grid_cases.analysis.oscillations import damping_percent, mode_shape, oscillations
from voltfold.grid_cases.analysis.small_signal import linearise
from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import bus_name
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.timeline import Timeline
from voltfold.grid_cases.snapshots.differences import dispatch_name
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.shifts import output_mw
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.screening.metrics.margins import CALIBRATED_PEAK_FACTOR

# An error in an eigenvalue shows in a run as that error times the time. So a run of a few seconds
# whose error is a small share bounds the eigenvalue's by that share of this.
ERROR_PER_S = 1.0
MOST_UNITS, LEAST_AMPLITUDE, LEAST_OPPOSED = 8, 0.25, 0.05


class ModeSettings(Strict):
    count: Annotated[int, Field(ge=0, le=50)] = 5
    """How many to give of each operating point."""
    after_contingencies: bool = False
    """Also give each row the least damped mode of the power flow after its events."""


class SwingingUnit(Strict):
    unit: str
    """As `BUS:ID`."""
    name: str | None
    amplitude: float
    """Of its angle. The largest in the mode is 1."""


class Mode(Strict):
    frequency_hz: float
    damping_percent: float
    """Negative if it grows."""
    frequency_range_hz: tuple[float, float]
    damping_range_percent: tuple[float, float]
    """Where the truth lies, like `frequency_range_hz`."""
    units: list[SwingingUnit]
    """Those that swing most, and together."""
    against: list[SwingingUnit]
    """Those that swing the other way. None does if all move alike, or against an infinite bus."""

    def in_words(self) -> str:
        ours, theirs = (
            some_of(each.unit for each in group) for group in (self.units, self.against)
        )
        swing = f"unit {ours} against unit {theirs}" if theirs else f"unit {ours}"
        return f"{self.frequency_hz:.3f} Hz with {self.damping_percent:.2f}% damping: {swing}."


def least_damped(grid: Grid, fits: Sequence[UnitSet], error_share: float, count: int) -> list[Mode]:
    """Of the first fit. The others, and the error that all have in common, give the ranges."""
    try:
        linear = linearise(grid, fits[0])
        values, modes = oscillations(linear)[:count], list[Mode]()
        others = [found for fit in fits[1:] if len(found := oscillations(linearise(grid, fit)))]
    except (RuntimeError, ValueError):  # singular, or not finite
        raise InputError(
            "modes", "the grid cannot be linearised at this operating point."
        ) from None
    for value in values:
        # Another fit's weakest may be another mode, and it is the weakest that limits are on.
        near = np.array([value, *(each[np.abs(each - value).argmin()] for each in others)])
        weakest = np.array([each[0] for each in others] * (not modes), dtype=np.complex128)
        hz, percent = near.imag / (2 * np.pi), damping_percent(near)
        error_per_s = error_share * ERROR_PER_S
        low, high = _range(percent, 100 * error_per_s / abs(value))
        shape = mode_shape(linear, value)
        along = np.abs(shape) * np.sign(shape.real)
        modes.append(
            Mode(
                frequency_hz=hz[0],
                damping_percent=percent[0],
                frequency_range_hz=_range(hz, error_per_s / (2 * np.pi)),
                damping_range_percent=(float(damping_percent(weakest).min(initial=low)), high),
                units=_swinging(grid, linear.units, along),
                against=_swinging(grid, linear.units, -along),
            )
        )
    return modes


def _range(by_fit: Reals, common: float) -> tuple[float, float]:
    margin = CALIBRATED_PEAK_FACTOR * np.abs(by_fit - by_fit[0]).max() + common
    return float(by_fit[0] - margin), float(by_fit[0] + margin)


def _swinging(grid: Grid, units: UnitSet, amplitudes: Reals) -> list[SwingingUnit]:
    """A heavy area hardly moves, so each side is measured by its own largest."""
    least = max(LEAST_AMPLITUDE * amplitudes.max(), LEAST_OPPOSED)
    chosen = [k for k in np.argsort(-amplitudes)[:MOST_UNITS] if amplitudes[k] >= least]
    return [
        SwingingUnit(
            unit=units.units[k].name,
            name=bus_name(grid, units.units[k].bus),
            amplitude=round(amplitudes[k], 3),
        )
        for k in chosen
    ]


def dispatch_after(timeline: Timeline) -> Dispatch | None:
    """The events' lasting changes, whose imbalance the sources share. None if that is not all."""
    grid, state = timeline.grid, timeline.networks[-1].state
    if timeline.matrix_changed or timeline.islanding or state.faulted:
        return None
    base, ids = Network.base_case(grid).state, grid.bus_ids
    closed = {grid.branches[k]: y_pu[1] != 0 for k, y_pu in sorted(state.branch_pu.items())}
    steps_pu = {
        row: power_pu - grid.loads.power_pu[row]
        for row, power_pu in state.load_power_pu.items()
        if not grid.converters_pu[row]
    }
    loads_mva = {ids[k]: (grid.demand_pu[k] + pu) * grid.base_mva for k, pu in steps_pu.items()}
    out, shifts_mw = [], {}
    for k in sorted(
        state.tripped.union(state.partly_tripped, state.setpoint_shift_pu) - base.tripped
    ):
        shares = grid.sources[k].unit_shares
        for unit in ((k, id) for id in shares):
            by_unit = (
                state.unit_shift_pu.get(unit) if len(shares) > 1 else state.setpoint_shift_pu.get(k)
            )
            if k in state.tripped or unit in state.tripped_units:
                out.append(dispatch_name(grid, unit))
            elif by_unit:
                shifts_mw[dispatch_name(grid, unit)] = (
                    output_mw(grid, unit) + by_unit * grid.base_mva
                )
    return Dispatch.model_validate(
        {
            "loads": {bus: {"p_mw": s.real, "q_mvar": s.imag} for bus, s in loads_mva.items()},
            "sources": {name: {"p_mw": p_mw} for name, p_mw in shifts_mw.items()},
            "branches_out": [branch.id for branch, on in closed.items() if not on],
            "branches_in": [branch.id for branch, on in closed.items() if on],
            "sources_out": out,
            "balance": "shared",
        }
    )
