"""Applies events to a switching state, one at a time, and refuses those that make no sense."""

from collections.abc import Hashable, Sequence

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.base_case import TwoPort
from voltfold.grid_cases.network.elements import UnitKey
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.switching_state import SwitchingState, without_rounding
from voltfold.grid_cases.scenarios.events import Event, Fault

BOLTED_BELOW_PU = 1e-9
OPEN: TwoPort = (0j, 0j, 0j, 0j)
# The outcomes of switching that a grid remembers take about 2 kB each.
MOST_REMEMBERED, MOST_REMEMBERED_ENTRIES = 4096, 12


def apply_event(grid: Grid, state: SwitchingState, event: Event) -> SwitchingState:
    """Faults are only checked here. They come and go, so `with_faults` lays them on last."""
    # By name, as `isinstance` on a pydantic class takes longer than most of these cases.
    if event.type == "trip_branch" or event.type == "close_branch":
        return _remembered_switch(grid, state, event.branch, event.type == "close_branch")
    if event.type == "fault":
        grid.row_of(event.bus, "bus")
        return state
    if event.type == "load_step":
        row, steps = grid.row_of(event.bus, "bus"), state.load_power_pu
        power = steps[row] if row in steps else state.loads.power_pu.item(row)
        power += complex(event.dp_mw, event.dq_mvar) / grid.base_mva
        return state._replace(load_power_pu={**steps, row: power})
    named = grid.units_at(event.bus, event.unit)
    units = [key for key in named if key[0] not in state.tripped and key not in state.tripped_units]
    if not units:
        was_out = all(id in grid.sources[k].units_out for k, id in named)
        fate = "is out of service in this snapshot" if was_out else "has already tripped by then"
        if event.unit is None:
            raise InputError("bus", f"the source at bus {event.bus!r} {fate}.")
        raise InputError("unit", f"unit {event.bus}:{event.unit} {fate}.")
    if event.type == "trip_source":
        return _without(grid, state, units)
    sizes = [grid.sources[k].rating_pu * grid.sources[k].unit_shares[id] for k, id in units]
    steps_pu = (event.dp_mw / grid.base_mva * (size / sum(sizes)) for size in sizes)
    return _shifted(grid, state, dict(zip(units, steps_pu, strict=True)))


def without_sources(grid: Grid, state: SwitchingState, sources: Sequence[int]) -> SwitchingState:
    """Some may have tripped already."""
    units = [
        (k, id) for k in sources if k not in state.tripped for id in grid.sources[k].unit_shares
    ]
    return _without(grid, state, units) if units else state


def _without(grid: Grid, state: SwitchingState, units: list[UnitKey]) -> SwitchingState:
    """A source has tripped once all its units have."""
    ids = {source: grid.sources[source].unit_shares for source, _ in units}
    out = state.tripped_units.union(units)
    gone = {source for source, own in ids.items() if all((source, id) in out for id in own)}
    shifts_pu = state.unit_shift_pu
    state = _shifted(grid, state, {key: -shifts_pu[key] for key in units if key in shifts_pu})
    sharing = [key for key in units if len(ids[key[0]]) > 1]
    return state._replace(
        tripped=state.tripped | gone, tripped_units=state.tripped_units.union(sharing)
    ).resupplied()


def _shifted(grid: Grid, state: SwitchingState, steps_pu: dict[UnitKey, float]) -> SwitchingState:
    by_source, by_unit = dict(state.setpoint_shift_pu), dict(state.unit_shift_pu)
    for (source, id), step_pu in steps_pu.items():
        by_source[source] = by_source.get(source, 0.0) + step_pu
        if len(grid.sources[source].unit_shares) > 1:
            by_unit[source, id] = by_unit.get((source, id), 0.0) + step_pu
    return state._replace(setpoint_shift_pu=by_source, unit_shift_pu=by_unit)


def with_faults(grid: Grid, state: SwitchingState, faults: list[Fault]) -> SwitchingState:
    entries, shorted = state.entries, state.shorted
    for fault in faults:
        row, impedance = grid.bus_rows[fault.bus], complex(fault.r_pu, fault.x_pu)
        if abs(impedance) < BOLTED_BELOW_PU:
            shorted |= {row}
        else:
            key = row * (grid.size + 1)
            entries = {**entries, key: entries.get(key, state.entry(key)) + 1 / impedance}
    return state._replace(entries=entries, shorted=shorted, faulted=bool(faults)).with_dc_lines()


def remember(
    grid: Grid, key: tuple[Hashable, ...], outcome: object, *states: SwitchingState
) -> None:
    """In `BaseCase.switched`. The states are kept too, so that a key may hold their ids."""
    for state in states:
        small = len(state.entries) <= MOST_REMEMBERED_ENTRIES and state.pattern is grid.pattern
        # A state with a step of some size in it is unlikely to come again.
        if not small or state.load_power_pu or state.setpoint_shift_pu:
            return
    known = states[0].base.switched
    if len(known) >= MOST_REMEMBERED:
        known.clear()
    known[key] = states, outcome


def _remembered_switch(grid: Grid, state: SwitchingState, name: str, close: bool) -> SwitchingState:
    after: SwitchingState
    if found := state.base.switched.get(key := (id(state), name, close)):
        after = found[1]
    else:
        after = _switch(grid, state, name, close)
        remember(grid, key, after, state, after)
    return after


def _switch(grid: Grid, state: SwitchingState, name: str, close: bool) -> SwitchingState:
    own, size = state.base.entries, grid.size
    entries, branch_pu = dict(state.entries), dict(state.branch_pu)
    links, switched = [], False
    for index in grid.branches_named(name, "branch"):
        branch, (start, end) = grid.branches[index], state.base.ends[index]
        keys = start * (size + 1), start * size + end, end * size + start, end * (size + 1)
        before = [entries.get(key, own[key]) for key in keys]
        if start != end:  # else it is bridged by closed switches
            links.append((start, end) if start < end else (end, start))
            _reconcile(grid, state, index, before[1], branch_pu)
        present = branch_pu.get(index) or branch.initial_pu
        if (present[1] != 0) == close:
            continue
        wanted = branch.admittance_pu if close else branch.tripped_pu
        for key, new, old in zip(keys, wanted, present, strict=True):
            entries[key] = entries.get(key, own[key]) + (new - old)
        for key, was in zip(keys, before, strict=True):
            entries[key] = without_rounding(entries[key], was)
        branch_pu[index], switched = wanted, True
    if not switched:
        position = "closed" if close else "open"
        raise InputError("branch", f"branch {name!r} is already {position} by then.")
    return state._replace(entries=entries, branch_pu=branch_pu).relinked(links)


def _reconcile(
    grid: Grid, state: SwitchingState, index: int, entry_pu: complex, branch_pu: dict[int, TwoPort]
) -> None:
    """A user's matrix may have changed the link under branch `index`; update `branch_pu` to it."""
    ends = state.base.ends
    start, end = ends[index]
    parallel, expected = state.base.parallel[min(start, end), max(start, end)], 0j
    for other in parallel:
        two_port = branch_pu.get(other) or grid.branches[other].initial_pu
        expected += two_port[1 if ends[other][0] == start else 2]
    if entry_pu == 0 and expected != 0:
        branch_pu.update(dict.fromkeys(parallel, OPEN))
    elif abs(entry_pu - expected) > 1e-3 * abs(grid.branches[index].admittance_pu[1]):
        raise InputError(
            "branch",
            f"the admittance matrix has changed the link under branch {grid.branches[index].id!r},"
            " so what to switch is unclear; make that change by events instead.",
        )
