"""Flattens a grid and its units into the records that the kernels read."""

from collections.abc import Callable

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices.equations import ALIGNING_PASSES, Equations
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout, slots
from voltfold.models.grid.simulation.cpu.kernels.records import (
    PROGRAMS,
    EventTable,
    Fixed,
    UnitTable,
)
from voltfold.models.grid.simulation.traces import residual_floor_pu

# Within a step the loads are solved only as far as the step's own error warrants: to this many
# times a state's allowed error, per unit of rating, and less for a unit that reacts quickly.
MISMATCH_SHARE, QUICK_PER_S = 3.0, 15.0


def _power_scale(units: UnitSet) -> float:
    if not units.units:
        return MISMATCH_SHARE
    # Behind its impedance, a small unit feels only the voltage that the larger ones set.
    sizes_pu = np.maximum(units.ratings_pu, np.median(units.ratings_pu) * ~units.holds_bus)
    reaction_per_s = units.ratings_pu.copy()
    for group in units.groups:
        by_current = units.jacobians(group)[0][..., -2:]
        reaction_per_s[group.members] *= np.linalg.norm(by_current, axis=2).max(axis=1)
    shares = QUICK_PER_S / np.maximum(reaction_per_s, QUICK_PER_S / MISMATCH_SHARE)
    return float((shares * sizes_pu).min(initial=MISMATCH_SHARE))


def pack_grid(grid: Grid, layout: Layout, units: UnitSet) -> Fixed:
    """Without what `for_events` adds."""
    loads, positions = grid.loads, layout.position[grid.source_rows]
    unit_span = np.zeros((grid.size, 2), dtype=np.int64)
    unit_span[positions] = np.c_[units.first_unit[:-1], units.first_unit[1:]]
    driven = (unit_span[:, 1] > 0) | (layout.entry_held < layout.entry_start[1:])
    return Fixed(
        load_break_pu=float(loads.break_pu),
        has_current_loads=False,
        has_slack=bool(grid.slacks),
        mismatch_pu=2e-11 * max(1.0, float(np.abs(loads.power_pu + loads.current_pu).max()) / 50),
        rounding_pu=residual_floor_pu(grid),
        power_scale=_power_scale(units),
        angles=units.angle_count,
        emf_states=units.emf_state_count,
        aligning_passes=ALIGNING_PASSES * bool(units.follows_grid.any()),
        driven=slots(np.flatnonzero(driven[: layout.solved])),
        unit_span=slots(unit_span),
        unit_position=slots(positions[units.source]),
        holds_bus=units.holds_bus,
        follows_grid=units.follows_grid,
        unit_admittance=units.admittance_pu,
        signal_limits=np.zeros((0, 2)),
        has_load=np.zeros(0, dtype=bool),
        loaded=slots(np.zeros(0, dtype=np.int64)),
    )


def for_events(fixed: Fixed, layout: Layout, events: EventTable, signal_limits: Reals) -> Fixed:
    used: Flags = np.asarray(events.tables.any(axis=0))
    if len(events.edit_slot):
        used[events.edit_slot[events.edit_value != 0]] = True
    first, buses = len(layout.entry_order), len(layout.row)
    parts = used[first : first + 3 * buses].reshape(3, buses)
    # An impedance load is all in the factors, and needs no compensation current.
    loaded = slots((parts[0] | parts[1])[: layout.solved].nonzero()[0])
    return fixed._replace(
        signal_limits=signal_limits,
        has_current_loads=bool(parts[1].any()),
        has_load=np.asarray(parts.any(axis=0)),
        loaded=loaded,
    )


def pack_units(units: UnitSet, code_of: Callable[[Equations, int], int]) -> UnitTable:
    """`code_of` says by what number the kernel calls one of the `PROGRAMS`."""
    rows = [
        np.c_[g.members, units.first_constant[g.members], g.signals[0], g.states.T].ravel()
        for g in units.groups
    ]
    code = [[code_of(group.equations, which) for which in PROGRAMS] for group in units.groups]
    return UnitTable(
        code=np.array(code, dtype=np.int64).reshape(-1, len(PROGRAMS)),
        counts=np.array([len(group.members) for group in units.groups], dtype=np.int64),
        first_slot=np.cumsum([0, *map(len, rows)]),
        slots=slots(np.concatenate([np.zeros(0), *rows])),
        constants=units.initial_values().constants.reshape(-1, 1),
    )
