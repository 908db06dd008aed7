"""Flattens scenarios into the event table that the kernels read.

An item of `Solver.table` has a key that does not depend on the layout. A matrix entry's is its key
in the pattern. After all of those come the loads' three parts and the flag for zero volts, each by
row, and then the units.
"""

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.switching_state import SwitchingState
from voltfold.grid_cases.scenarios.timeline import distinct
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.records import EventTable
from voltfold.models.grid.simulation.engine import Batch, max_steps_per_s

AS_BASE_CASE = complex(np.nan)  # stands for an item's value in the base case


def pack_scenarios(
    layout: Layout, units: UnitSet, batch: Batch, members: Indices, tolerance: float
) -> EventTable:
    """Networks become edits of one table, so a scenario costs only as much as it changes."""
    timelines, which = distinct([batch.timelines[member] for member in members.tolist()])
    base = timelines[0].before_events.state
    max_steps: dict[int, int] = {}  # by the number of networks
    moves: dict[tuple[int, int], dict[int, complex]] = {}  # from one state to another
    items = {id(base): _changed_items(base, units)}
    times: list[float] = []
    keys, values = list(items[id(base)]), list(items[id(base)].values())
    steps: list[int] = []
    first_events, first_edits = [0], [len(keys)]
    for timeline in timelines:
        previous = id(base)
        for network in timeline.networks:
            now = id(network.state)
            if now != previous:
                move = moves.get((previous, now))
                if move is None:
                    if now not in items:
                        items[now] = _changed_items(network.state, units)
                    move = moves[previous, now] = _move(items[previous], items[now])
                keys += move
                values += move.values()
            times.append(network.start_s)
            first_edits.append(len(keys))
            previous = now
        first_events.append(len(times))
        if len(timeline.networks) not in max_steps:
            max_steps[len(timeline.networks)] = batch.max_steps(timeline, tolerance)
        steps.append(max_steps[len(timeline.networks)])

    table, slots = _base_table(layout, base, units), _slots(layout, base, keys)
    edits, own = np.array(values, dtype=complex), first_edits[0]
    edits = np.where(np.isnan(edits), table[slots], edits)
    table[slots[:own]] = edits[:own]
    initial = batch.initial.part(members)
    return EventTable(
        time_s=batch.time_s,
        tolerance=tolerance,
        monitors_swing=batch.monitors_swing,
        max_steps=np.array(steps)[which],
        max_steps_per_s=max_steps_per_s(tolerance),
        table=table,
        scenario=members,
        constants=initial.constants if batch.own_constants else np.zeros((1, 0)),
        equilibrium=initial.equilibrium,
        states=initial.states,
        halt_s=batch.halt_s[members],
        span=np.array(first_events)[which[:, None] + np.arange(2)],
        event_time_s=np.array(times, dtype=float),
        event_edits=np.array(first_edits) - own,
        edit_slot=slots[own:],
        edit_value=edits[own:],
    )


def _changed_items(state: SwitchingState, units: UnitSet) -> dict[int, complex]:
    """Where the state's table differs from the base case's. A bus at zero volts has no load."""
    size, items = state.base.size, dict(state.entries)
    loads, flags, first_unit = size * size, size * (size + 3), size * (size + 4)
    for row, power in state.load_power_pu.items():
        items[loads + row] = power
    if state.shorted or state.dead:
        for row in (*state.shorted, *state.dead_rows):
            items[loads + row] = items[loads + size + row] = items[loads + 2 * size + row] = 0j
            items[flags + row] = 1 + 0j
    if state.tripped or state.setpoint_shift_pu or state.tripped_units:
        for unit, (online, shift_pu) in state.changed_units(units).items():
            items[first_unit + unit] = complex(online, shift_pu)
    return items


def _move(before: dict[int, complex], after: dict[int, complex]) -> dict[int, complex]:
    if not before:
        return after
    move = {key: value for key, value in after.items() if before.get(key) != value}
    for key in before:
        if key not in after:
            move[key] = AS_BASE_CASE
    return move


def _base_table(layout: Layout, state: SwitchingState, units: UnitSet) -> Complexes:
    """In the order of `Solver.table`."""
    base, loads = state.base, state.loads
    by_bus = np.array([loads.power_pu, loads.current_pu, loads.impedance_pu, base.no_bus])
    entries = base.values_on(state.pattern)[layout.entry_order]
    return np.concatenate(
        [entries, by_bus[:, layout.row].ravel(), np.ones(len(units.units))], dtype=complex
    )


def _slots(layout: Layout, state: SwitchingState, listed: list[int]) -> Indices:
    """Where the items with these keys stand in the table."""
    size, entries = state.base.size, len(layout.entry_order)
    keys = np.array(listed, dtype=np.int64)
    if not listed:
        return keys
    entry_slot = np.empty(entries, dtype=np.int64)
    entry_slot[layout.entry_order] = np.arange(entries)
    part, row = np.divmod(keys - size * size, size)
    slots: Indices = entries + part * size + np.where(part < 4, layout.position[row], row)
    slots[part < 0] = entry_slot[state.pattern.keys.searchsorted(keys[part < 0])]
    return slots
