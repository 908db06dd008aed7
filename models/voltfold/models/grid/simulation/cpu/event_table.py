"""Flattens scenarios into the event table that the kernels read.

An item of `Solver.table` has a key that does not depend on the layout. A matrix entry's is its key
in the pattern. After all of those come the loads' three parts, the flag for zero volts and the
voltage in equilibrium, each by row, and then the units.
"""

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.switching_state import SwitchingState
from voltfold.grid_cases.scenarios.timeline import Timeline, distinct
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.records import EventTable
from voltfold.models.grid.simulation.engine import Batch, max_steps_per_s
from voltfold.models.grid.simulation.traces import is_one_island

AS_BASE_CASE = complex(np.nan)  # stands for an item's value in the base case
BY_BUS = 5  # parts of a table


def pack_scenarios(
    layout: Layout, units: UnitSet, batch: Batch, members: Indices, tolerance: float
) -> EventTable:
    """Networks become edits of their snapshot's table, so a scenario costs what it changes."""
    timelines, which = distinct([batch.timelines[member] for member in members.tolist()])
    firsts: dict[Grid, tuple[int, Timeline]] = {}  # each table's number, and what it is made from
    max_steps: dict[int, int] = {}  # by the number of networks
    moves: dict[tuple[int, int], dict[int, complex]] = {}  # from one state to another
    items: dict[int, dict[int, complex]] = {}
    times: list[float] = []
    keys, values, steps, tables_of = list[int](), list[complex](), list[int](), list[int]()
    first_events, first_edits = [0], [0]
    for timeline in timelines:
        number, first = firsts.setdefault(timeline.grid, (len(firsts), timeline))
        previous = id(first.before_events.state)
        if first is timeline:
            items[previous] = _changed_items(first.before_events.state, units)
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
        tables_of.append(number)
        if len(timeline.networks) not in max_steps:
            max_steps[len(timeline.networks)] = batch.max_steps(timeline, tolerance)
        steps.append(max_steps[len(timeline.networks)])

    tables = np.array([_base_table(layout, first, units) for _, first in firsts.values()])
    state, table_of = timelines[0].before_events.state, np.array(tables_of)
    slots, event_edits = _slots(layout, state, keys), np.array(first_edits)
    edits = np.array(values, dtype=complex)
    edited = table_of.repeat(np.diff(event_edits[first_events])) if len(tables) > 1 else 0
    edits = np.where(np.isnan(edits), tables[edited, slots], edits)
    for number, first in firsts.values():
        if own := items[id(first.before_events.state)]:
            tables[number, _slots(layout, state, list(own))] = list(own.values())
    initial = batch.initial.part(members)
    stops = [batch.stops_at_pole_slip and is_one_island(grid) for grid in firsts]
    return EventTable(
        time_s=batch.time_s,
        tolerance=tolerance,
        has_exact_samples=batch.precision == "exact",
        monitors_swing=batch.monitors_swing,
        max_steps=np.array(steps)[which],
        max_steps_per_s=max_steps_per_s(tolerance),
        tables=tables,
        table_of=table_of[which],
        scenario=members,
        constants=initial.constants if batch.own_constants else np.zeros((1, 0)),
        equilibrium=initial.equilibrium,
        states=initial.states,
        halt_s=batch.halt_s[members],
        first_change_s=np.array([timeline.first_change_s for timeline in timelines])[which],
        stops_at_pole_slip=np.array(stops)[table_of[which]],
        span=np.array(first_events)[which[:, None] + np.arange(2)],
        event_time_s=np.array(times, dtype=float),
        event_edits=event_edits,
        edit_slot=slots,
        edit_value=edits,
    )


def _changed_items(state: SwitchingState, units: UnitSet) -> dict[int, complex]:
    """Where the state's table differs from the base case's. A bus at zero volts has no load."""
    size, items = state.base.size, dict(state.entries)
    loads, flags, first_unit = size * size, size * (size + 3), size * (size + BY_BUS)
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


def _base_table(layout: Layout, timeline: Timeline, units: UnitSet) -> Complexes:
    """In the order of `Solver.table`."""
    state = timeline.before_events.state
    base, loads, voltage = state.base, state.loads, timeline.grid.live_voltages
    by_bus = np.array([loads.power_pu, loads.current_pu, loads.impedance_pu, base.no_bus, voltage])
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
    slots: Indices = entries + part * size + np.where(part < BY_BUS, layout.position[row], row)
    slots[part < 0] = entry_slot[state.pattern.keys.searchsorted(keys[part < 0])]
    return slots
