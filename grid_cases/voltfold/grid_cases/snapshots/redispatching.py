"""A snapshot from a dispatch, by a power flow."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import Branch
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.islands import connected
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.network.power_flow import Controls, upper_solution
from voltfold.grid_cases.snapshots.dispatch import Dispatch, PowerChange
from voltfold.grid_cases.snapshots.operating_point import (
    about_changes,
    at_rest,
    with_demand,
    with_outputs,
)
from voltfold.grid_cases.snapshots.schedule import Schedule
from voltfold.grid_cases.wording import some_of

SHARING_ROUNDS, SHARED_WITHIN_PU = 30, 1e-7


def swing_sources(grid: Grid) -> list[int]:
    """Those that make up the difference and the losses, unless they are given `p_mw`."""
    islands = connected(grid.size, grid.branch_rows[grid.in_service])
    return list(Schedule.of(grid, Dispatch()).swings(islands).tolist())


def scaled_shunts_pu(grid: Grid, load_scale: float) -> Complexes:
    return np.where(_shunt_loads(grid), load_scale, 1) * grid.shunts_pu


def _shunt_loads(grid: Grid) -> Flags:
    """(bus,) where shunts draw more than all loads do, those that draw active power are loads."""
    drawn_pu = grid.shunts_pu.real
    return np.asarray((drawn_pu > 0) & (drawn_pu.sum() > np.abs(grid.demand_pu.real).sum()))


def redispatched(grid: Grid, dispatch: Dispatch) -> Grid:
    """`grid` may be a snapshot itself."""
    if grid.given_admittance is not None:
        raise InputError("dispatch", 'cannot change a matrix that came with "start": "steady".')
    try:
        schedule = Schedule.of(grid, dispatch)
        network = replace(
            grid, branches=_branches(grid, dispatch), shunts_pu=_shunts_pu(grid, dispatch)
        )
        demand_pu = _changed(grid, grid.demand_pu * dispatch.load_scale, dispatch.loads, "loads")
    except InputError as error:
        raise error.within("dispatch") from None
    islands = connected(grid.size, grid.branch_rows[network.in_service])
    swings = schedule.swings(islands)
    live = np.isin(islands, islands[np.r_[grid.slack_rows, grid.source_rows[swings]]])
    network = _without_dead_parts(network, live)
    demand_pu *= live
    network = replace(
        network,
        loads=Loads.constant_power(demand_pu + network.converters_pu, break_pu=0),
        operating_point=schedule.start(live),
    )
    v = _solved(network, schedule, swings, islands, live, dispatch.balance == "shared") * live
    sources = (
        with_outputs(s, own) for s, own in zip(grid.sources, schedule.outputs_mva, strict=True)
    )
    snapshot = network.changed(operating_point=v, sources=tuple(sources))
    snapshot = at_rest(with_demand(grid, snapshot, demand_pu), "dispatch")
    changes_mw = (snapshot.source_power_pu.real - schedule.power_pu.real) * grid.base_mva
    balancing = [
        f"bus {grid.sources[k].bus} by {changes_mw[k]:+.1f} MW"
        for k in np.argsort(-np.abs(changes_mw), kind="stable")
        if abs(changes_mw[k]) >= 0.05
    ]
    report = [f"To balance the power flow, sources changed: {some_of(balancing)}."] * bool(
        balancing
    )
    return snapshot.changed(report=(*about_changes(grid, snapshot), *report))


def _branches(grid: Grid, dispatch: Dispatch) -> tuple[Branch, ...]:
    branches = list(grid.branches)
    for name, factor in dispatch.tap_scale.items():
        index, *others = grid.branches_named(name, f"tap_scale.{name}")
        if others:
            windings = some_of(branches[k].id for k in (index, *others))
            raise InputError(f"tap_scale.{name}", f"has several windings; name one of {windings}.")
        y_ff, y_ft, y_tf, y_tt = branches[index].admittance_pu
        tapped = y_ff / factor**2, y_ft / factor, y_tf / factor, y_tt
        branches[index] = replace(branches[index], admittance_pu=tapped)
    opened = set()
    for name in dispatch.branches_out:
        for index in grid.branches_named(name, "branches_out"):
            opened.add(index)
            if branches[index].in_service:
                at_from, _, _, at_to = branches[index].tripped_pu
                branches[index] = replace(
                    branches[index], in_service=False, open_shunts_pu=(at_from, at_to)
                )
    for name in dispatch.branches_in:
        for index in grid.branches_named(name, "branches_in"):
            if index in opened:
                raise InputError("branches_in", f"branch {name!r} is also in branches_out.")
            branches[index] = replace(branches[index], in_service=True)
    return tuple(branches)


def _shunts_pu(grid: Grid, dispatch: Dispatch) -> Complexes:
    is_load = _shunt_loads(grid)
    for bus in dispatch.loads:
        if is_load[grid.row_of(bus, f"loads.{bus}")]:
            raise InputError(
                f"loads.{bus}",
                "the grid's file states this load as a shunt, so change it in shunts, by what it"
                " draws at 1 pu.",
            )
    drawn_pu = scaled_shunts_pu(grid, dispatch.load_scale).conj()
    return _changed(grid, drawn_pu, dispatch.shunts, "shunts").conj()


def _changed(
    grid: Grid, power_pu: Complexes, changes: dict[str, PowerChange], field: str
) -> Complexes:
    """In place."""
    named: dict[int, str] = {}
    for bus, change in changes.items():
        row = grid.row_of(bus, f"{field}.{bus}")
        if named.setdefault(row, bus) != bus:
            raise InputError(
                f"{field}.{bus}",
                f"is joined to bus {named[row]!r} by a switch; give their sum once.",
            )
        power_pu[row] = change.applied(power_pu[row] * grid.base_mva) / grid.base_mva
    return power_pu


def _without_dead_parts(network: Grid, live: Flags) -> Grid:
    reached = live[network.branch_rows[:, 0]] | live[network.branch_rows[:, 1]]
    branches = (
        branch if is_reached else replace(branch, in_service=False)
        for branch, is_reached in zip(network.branches, reached, strict=True)
    )
    lines = (dc for dc in network.dc_lines if all(live[network.bus_rows[bus]] for bus in dc.buses))
    return replace(network, branches=tuple(branches), dc_lines=tuple(lines))


def _solved(
    network: Grid, schedule: Schedule, swings: Indices, islands: Indices, live: Flags, shared: bool
) -> Complexes:
    rows, v = network.source_rows, network.operating_point
    holding = np.setdiff1d(schedule.running, [*swings, *schedule.given_q]).astype(np.int64)
    fixed = np.r_[network.slack_rows, rows[swings], np.flatnonzero(~live)]
    controls = Controls.local(network.size, fixed, rows[holding])
    scheduled_pu = np.zeros(network.size, dtype=complex)
    scheduled_pu[rows] = schedule.power_pu
    free = np.array(schedule.free(schedule.running.tolist()), dtype=np.int64)
    # (swing, free source) the share that each takes of what its island lacks
    shares = (islands[rows[swings], None] == islands[rows[free]]) * network.ratings_pu[free]
    shares = shared * shares / shares.sum(axis=1, keepdims=True)
    load_pu = (network.loads.power_pu + network.shunts_pu * np.abs(v) ** 2).real * live
    if shared:  # the swing bus alone may be unable to carry it, even for a first round
        unserved_pu = load_pu - scheduled_pu.real
        scheduled_pu[rows[free]] += (
            np.bincount(islands, unserved_pu)[islands[rows[swings]]] @ shares
        )
    for _ in range(SHARING_ROUNDS):
        if (found := upper_solution(network, v, scheduled_pu, controls)) is None:
            break
        v = found
        lacking_pu = (generation_pu(network.admittance, network.loads, v) - scheduled_pu).real
        if not shared or np.abs(lacking_pu[rows[swings]]).max(initial=0) < SHARED_WITHIN_PU:
            return v
        scheduled_pu[rows[free]] += lacking_pu[rows[swings]] @ shares
    generation_mw, load_mw = (
        each.real.sum() * network.base_mva for each in (schedule.power_pu, load_pu)
    )
    advice = ' or share the difference by "balance": "shared",' * (len(swings) > 0 and not shared)
    raise InputError(
        "dispatch",
        f"the power flow does not converge, with {generation_mw:.6g} MW of generation scheduled"
        f" against {load_mw:.6g} MW of load. Change less,{advice} or raise the voltage set points.",
    )
