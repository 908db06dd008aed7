"""How far a snapshot lies from the operating points that a model learned at, and what follows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.surrogate.card import OperatingRange

# A distance is a change of active or reactive power as a share of the rating. A change of terminal
# voltage counts this many times, as saturation rises steeply with it.
VOLTAGE_WEIGHT = 4.0
SAME_POINT, FURTHEST = 0.02, 0.4
ERROR_PER_DISTANCE = 0.1  # `python -m benchmarks.snapshots --far` checks that this is enough
TERMINAL_SIGNALS = 3  # a unit's first: the changes of its active and reactive power and its voltage


class Departure(NamedTuple):
    """Of one snapshot."""

    error: float  # adds to a rollout's estimate, in quadrature
    limits: Reals  # (signal, 2) the changes from its start that lead to validated outputs
    reasons: list[str]  # for `outside`


def operating_ranges(grids: Sequence[Grid], shown: Flags) -> dict[str, OperatingRange]:
    """By source bus, over the snapshots at which runs show it. `shown` is (grid, source)."""
    base_mva, figures = grids[0].base_mva, np.array([_figures(grid) for grid in grids])
    return {
        source.bus: _range_of(figures[shown[:, k], k] * [base_mva, base_mva, 1])
        for k, source in enumerate(grids[0].sources)
        if shown[:, k].any()
    }


def output_ranges(
    units: UnitSet, limits: Reals, chosen: Flags, base_mva: float
) -> dict[str, OperatingRange]:
    """By unit. `limits` (signal, 2) are changes from the grid's own operating point."""
    outputs = _unit_figures(units)[..., None] + limits[_terminal_signals(units)]
    return {
        units.units[k].name: _range_of(outputs[k].T * _unit_bases(units, k, base_mva))
        for k in np.flatnonzero(chosen).tolist()
    }


def signal_shifts(snapshot: Grid, units: UnitSet) -> Reals:
    """(signal,) from the grid's operating point to the snapshot's."""
    moved, shifts = snapshot.with_set_points(units), np.zeros(units.signal_count)
    if moved is not units:
        changes = (_unit_figures(moved) - _unit_figures(units)) * moved.sharing.in_service[:, None]
        shifts[_terminal_signals(units)] = changes
    return shifts


def departure(
    grid: Grid,
    snapshot: Grid,
    units: UnitSet,
    learned: Flags | None,
    seen: Mapping[str, OperatingRange],
    limits: Reals,
    outputs: Mapping[str, OperatingRange],
) -> Departure:
    """`learned` is by unit, and None if the model has no ensemble to say how far it holds.

    `limits` are the validated ranges, which `outputs` replace for the units that it has.
    """
    moved = snapshot.with_set_points(units)
    counted = moved.sharing.in_service & (True if learned is None else learned)
    distances = np.abs(excesses(grid, snapshot, seen)).max(axis=1)[units.source] * counted
    is_fixed = [learned is None or isinstance(unit.generator, NeuralDroop) for unit in units.units]
    reasons = []
    if len(stuck := np.flatnonzero(is_fixed & (distances > SAME_POINT))):
        reasons.append(
            f"The model's law for the source at bus {_buses(units, stuck)} holds only at the"
            f" dispatch that it was trained at, and cannot move to this one. Train on runs from"
            " this dispatch, or simulate the grid's own devices."
        )
    elif len(far := np.flatnonzero(distances > FURTHEST)):
        reasons.append(
            f"The source at bus {_buses(units, far)} is far from every operating point in the"
            f" training runs: by over {FURTHEST:.0%} of its rating, or"
            f" {FURTHEST / VOLTAGE_WEIGHT:g} pu in voltage. Add recordings from such a dispatch."
        )
    if learned is not None:
        reasons += _beyond_limits(units, moved, {units.units[k] for k in learned.nonzero()[0]})
    limits, figures = limits.copy(), _unit_figures(units)
    for k, unit in enumerate(units.units):
        if own := outputs.get(unit.name):
            reached = np.array([own.p_mw, own.q_mvar, own.vm_pu]).T
            changes = reached / _unit_bases(units, k, grid.base_mva) - figures[k]
            limits[_terminal_signals(units)[k]] = changes.T
    limits -= signal_shifts(snapshot, units)[:, None]
    return Departure(ERROR_PER_DISTANCE * distances.max(initial=0), limits, reasons)


def _range_of(figures: Reals) -> OperatingRange:
    """From (..., 3) in MW, Mvar and per unit."""
    p_mw, q_mvar, vm_pu = zip(figures.min(0).tolist(), figures.max(0).tolist(), strict=True)
    return OperatingRange(p_mw=p_mw, q_mvar=q_mvar, vm_pu=vm_pu)


def _terminal_signals(units: UnitSet) -> Indices:
    return units.first_signal[:-1, None] + np.arange(TERMINAL_SIGNALS)


def _unit_bases(units: UnitSet, unit: int, base_mva: float) -> Reals:
    return np.array([units.ratings_pu[unit] * base_mva] * 2 + [1])


def _figures(grid: Grid) -> Reals:
    """(source, 3): active and reactive power, and voltage."""
    power_pu = grid.source_power_pu
    return np.column_stack([power_pu.real, power_pu.imag, np.abs(grid.terminals.voltage)])


def _unit_figures(units: UnitSet) -> Reals:
    """(unit, 3) the same, with powers on each unit's rating."""
    voltage, current, _ = (each[0] for each in units.point)
    power = voltage * current.conj() / units.ratings_pu
    return np.column_stack([power.real, power.imag, np.abs(voltage)])


def excesses(grid: Grid, snapshot: Grid, seen: Mapping[str, OperatingRange]) -> Reals:
    """(source, 3) the distances of its powers and its voltage; negative below what was `seen`."""
    ranges = _figures(grid)[..., None].repeat(2, axis=-1)
    for k, source in enumerate(grid.sources):
        if own := seen.get(source.bus):
            ranges[k] = (
                np.array([own.p_mw, own.q_mvar, own.vm_pu]) / np.c_[[grid.base_mva] * 2 + [1]]
            )
    figures = _figures(snapshot)
    beyond = figures - figures.clip(ranges[..., 0], ranges[..., 1])
    return np.column_stack(
        [beyond[:, :2] / grid.ratings_pu[:, None], VOLTAGE_WEIGHT * beyond[:, 2]]
    )


def _beyond_limits(units: UnitSet, moved: UnitSet, learned: set[object]) -> list[str]:
    """The limit gives way in every fit alike, so the ensemble would not show it."""
    known = {each[:3] for each in units.beyond_limits()}
    return [
        f"Source at bus {each.unit.bus}: {each.signal} starts at {each.value:.3g} pu, beyond the"
        f" limit of {each.limit:.3g} that training found or assumed. Add recordings from such a"
        " dispatch."
        for each in moved.beyond_limits()
        if each.unit in learned and each[:3] not in known
    ][:3]


def _buses(units: UnitSet, members: np.ndarray) -> str:
    return some_of(dict.fromkeys(units.units[k].bus for k in members))
