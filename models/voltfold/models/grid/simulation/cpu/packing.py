"""Flattens a grid and its units into the records that the kernels read."""

from collections.abc import Callable

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices.equations import ALIGNING_PASSES, Equations
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout, slots, sweeps_for
from voltfold.models.grid.simulation.cpu.kernels.records import (
    PROGRAMS,
    EventTable,
    Fixed,
    Method,
    UnitTable,
)
from voltfold.models.grid.simulation.traces import residual_floor_pu
from voltfold.models.ode.dormand_prince import SMALLEST_ERROR

# Within a step the loads are solved only as far as the step's own error warrants: to this many
# times a state's allowed error, per unit of rating, and less for a unit that reacts quickly.
MISMATCH_SHARE, QUICK_PER_S = 3.0, 15.0
FOLLOWED_SHARE = 0.15  # of that, as a phase-locked loop would chase what is left of the mismatch
MISMATCH_PU, SINGLE_MISMATCH_PU = 2e-11, 2e-5  # just above rounding, for loads of up to 50 pu
# Or steps would shrink to follow the rounding, which a stabilised pair's stages magnify.
SMALLEST_SINGLE_ERRORS = {False: 5e-5, True: 5e-4}
TINY_FACTOR = 3.0  # a unit's admittance over that of its bus's branches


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
    scale = float((shares * sizes_pu).min(initial=MISMATCH_SHARE))
    return scale * FOLLOWED_SHARE if units.follows_grid.any() else scale


def iterated_loads(grid: Grid) -> Flags:
    """(bus,) an impedance load is all in the factors, and needs no compensation current."""
    return np.asarray((grid.loads.power_pu != 0) | (grid.loads.current_pu != 0))


def pack_grid(grid: Grid, layout: Layout, units: UnitSet, method: Method, *, single: bool) -> Fixed:
    """With the grid's own loads. `for_events` puts those of a batch in their place."""
    loads, positions = grid.loads, layout.position[grid.source_rows]
    unit_span = np.zeros((grid.size, 2), dtype=np.int64)
    unit_span[positions] = np.c_[units.first_unit[:-1], units.first_unit[1:]]
    is_driven = (unit_span[:, 1] > 0) | (layout.entry_held < layout.entry_start[1:])
    driven = np.flatnonzero(is_driven[: layout.solved])
    # In single precision, the drop over a tiny impedance would be mostly rounding.
    is_tiny = np.abs(units.admittance_pu) > TINY_FACTOR * np.abs(
        grid.admittance.diagonal()[grid.source_rows[units.source]]
    )
    by_outflow = units.holds_bus | (is_tiny & units.is_alone & single)
    needs_neighbours = np.isin(np.arange(grid.size), positions[units.source[by_outflow]])
    neighbours = layout.entry_column[needs_neighbours.repeat(np.diff(layout.entry_start))]
    loaded = np.flatnonzero(iterated_loads(grid)[layout.row[: layout.solved]])
    return Fixed(
        method=method,
        load_break_pu=float(loads.break_pu),
        has_current_loads=False,
        has_slack=bool(grid.slacks),
        mismatch_pu=(SINGLE_MISMATCH_PU if single else MISMATCH_PU)
        * max(1.0, float(np.abs(loads.power_pu + loads.current_pu).max()) / 50),
        smallest_error=SMALLEST_SINGLE_ERRORS[method.is_stabilised] if single else SMALLEST_ERROR,
        rounding_pu=residual_floor_pu(grid) * (2**29 if single else 1),
        power_scale=_power_scale(units),
        angles=units.angle_count,
        emf_states=units.emf_state_count,
        aligning_passes=ALIGNING_PASSES * bool(units.follows_grid.any()),
        driven=slots(driven),
        unit_span=slots(unit_span),
        unit_position=slots(positions[units.source]),
        holds_bus=units.holds_bus,
        by_outflow=by_outflow,
        follows_grid=units.follows_grid,
        unit_admittance=units.admittance_pu,
        signal_limits=np.zeros((0, 2)),
        has_load=np.zeros(0, dtype=bool),
        loaded=slots(loaded),
        breaking=slots(loaded),
        sweeps=sweeps_for(layout, np.r_[driven, loaded, neighbours]),
    )


def for_events(fixed: Fixed, layout: Layout, events: EventTable, signal_limits: Reals) -> Fixed:
    used: Flags = np.asarray(events.tables.any(axis=0))
    if len(events.edit_slot):
        used[events.edit_slot[events.edit_value != 0]] = True
    first, buses = len(layout.entry_order), len(layout.row)
    parts = used[first : first + 3 * buses].reshape(3, buses)
    breaking = slots((parts[0] | parts[1]).nonzero()[0])
    loaded = breaking[: breaking.searchsorted(layout.solved)]
    sweeps = fixed.sweeps
    if loaded.tobytes() != fixed.loaded.tobytes() and not np.isin(loaded, sweeps.forward.row).all():
        sweeps = sweeps_for(layout, np.r_[sweeps.forward.row, loaded])
    return fixed._replace(
        signal_limits=signal_limits,
        has_current_loads=bool(parts[1].any()),
        has_load=np.asarray(parts.any(axis=0)),
        loaded=loaded,
        breaking=breaking,
        sweeps=sweeps,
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
