"""A snapshot from stated changes to an operating point, by a power flow."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import Branch, UnitKey
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.islands import connected
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.network.power_flow import Controls, upper_solution
from voltfold.grid_cases.snapshots.operating_point import (
    about_changes,
    at_rest,
    running_outputs_mva,
    with_demand,
    with_outputs,
)
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.wording import some_of

SHARING_ROUNDS, SHARED_WITHIN_PU = 30, 1e-7

Power = Annotated[float, Field(ge=-1e7, le=1e7)]


class PowerChange(Strict):
    """What is left out stays."""

    p_mw: Power | None = None
    q_mvar: Power | None = None

    def applied(self, mva: complex) -> complex:
        p_mw, q_mvar = self.p_mw, self.q_mvar
        return complex(mva.real if p_mw is None else p_mw, mva.imag if q_mvar is None else q_mvar)


class SourceChange(PowerChange):
    """A source holds its terminal voltage, unless it is given `q_mvar`."""

    vm_pu: Annotated[float, Field(ge=0.5, le=1.5)] | None = None


class Dispatch(Strict):
    """Changes to an operating point. Reactive limits are not enforced, and taps stay as given."""

    load_scale: Annotated[float, Field(ge=0, le=100)] = 1.0
    """Of all loads' active and reactive power, before `loads`."""
    loads: dict[str, PowerChange] = Field(default_factory=dict)
    """By bus: what it then draws."""
    sources: dict[str, SourceChange] = Field(default_factory=dict)
    """By bus, whose units share the change by rating, or by `BUS:ID`."""
    shunts: dict[str, PowerChange] = Field(default_factory=dict)
    """By bus: what its shunts then draw at 1 pu. A capacitor's `q_mvar` is negative."""
    tap_scale: dict[str, Annotated[float, Field(ge=0.7, le=1.4)]] = Field(default_factory=dict)
    """By branch: a factor on its turns ratio, at its from end."""
    branches_out: tuple[str, ...] = ()
    branches_in: tuple[str, ...] = ()
    sources_out: tuple[str, ...] = ()
    """Buses, or units as `BUS:ID`."""
    balance: Literal["swing", "shared"] = "swing"
    """What makes up the difference and the losses: the swing bus, or by rating all sources whose
    `p_mw` is not given. An infinite bus always does."""


def units_named(grid: Grid, name: str, field: str) -> list[UnitKey]:
    """Those of a bus, or the one that `BUS:ID` names."""
    bus, _, id = name.rpartition(":")
    try:
        is_bus = name in grid.bus_rows or not bus
        return grid.units_at(name, None) if is_bus else grid.units_at(bus, id)
    except InputError as error:
        raise InputError(field, error.problem) from None


def swing_sources(grid: Grid) -> list[int]:
    """Those that make up the difference and the losses, unless they are given `p_mw`."""
    islands = connected(grid.size, grid.branch_rows[grid.in_service])
    return list(_Schedule.of(grid, Dispatch()).swings(islands).tolist())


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
        schedule = _Schedule.of(grid, dispatch)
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
    snapshot = replace(network, operating_point=v, sources=tuple(sources))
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
    return replace(snapshot, report=(*about_changes(grid, snapshot), *report))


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


@dataclass
class _Schedule:
    """What the sources are to do. Each list and array is by source."""

    grid: Grid
    outputs_mva: list[dict[str, complex]]  # of the units in service
    vm_pu: Reals
    given_p: set[int] = field(default_factory=set)
    given_q: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, grid: Grid, dispatch: Dispatch) -> "_Schedule":
        outputs_mva = [running_outputs_mva(grid, k) for k in range(len(grid.sources))]
        schedule = cls(grid, outputs_mva, np.abs(grid.terminals.voltage))
        for name in dispatch.sources_out:
            for index, id in units_named(grid, name, "sources_out"):
                outputs_mva[index].pop(id, None)
        for name, change in dispatch.sources.items():
            schedule._change(name, change, f"sources.{name}")
        return schedule

    def _change(self, name: str, change: SourceChange, field: str) -> None:
        sources, outputs_mva = self.grid.sources, self.outputs_mva
        units = [(k, id) for k, id in units_named(self.grid, name, field) if id in outputs_mva[k]]
        if not units:
            raise InputError(field, "is out of service, so it has no set points.")
        if change.vm_pu is not None and change.q_mvar is not None:
            raise InputError(field, "give either vm_pu or q_mvar; the power flow finds the other.")
        row = self.grid.bus_rows.get(name)
        if (
            change.vm_pu
            and row is not None
            and any(self.grid.source_rows[k] != row for k, _ in units)
        ):
            raise InputError(
                f"{field}.vm_pu",
                "this bus has a unit behind a step-up transformer. Name the unit as BUS:ID, to"
                " set the voltage at its own terminal.",
            )
        sizes = [sources[k].rating_pu * sources[k].unit_shares[id] for k, id in units]
        present_mva = sum(outputs_mva[k][id] for k, id in units)
        for (k, id), size in zip(units, sizes, strict=True):
            outputs_mva[k][id] += (change.applied(present_mva) - present_mva) * size / sum(sizes)
            self.vm_pu[k] = change.vm_pu or self.vm_pu[k]
            self.given_p |= {k} if change.p_mw is not None else set()
            self.given_q |= {k} if change.q_mvar is not None else set()

    @property
    def power_pu(self) -> Complexes:
        base_mva = self.grid.base_mva
        return np.array([sum(own.values()) / base_mva for own in self.outputs_mva], dtype=complex)

    @property
    def running(self) -> Indices:
        return np.flatnonzero([bool(own) for own in self.outputs_mva])

    def free(self, among: Iterable[int]) -> list[int]:
        """Those that may balance the power flow."""
        return [k for k in among if k not in self.given_p and not self.grid.follows_grid[k]]

    def swings(self, islands: Indices) -> Indices:
        """A source for each island that has no infinite bus: its swing bus, or else the largest."""
        grid, swings = self.grid, []
        label, running = islands[grid.source_rows], self.running
        self._check_not_split(islands)
        for island in np.setdiff1d(label[running], islands[grid.slack_rows]):
            members = running[label[running] == island].tolist()
            if not (free := [k for k in self.free(members) if k not in self.given_q]):
                raise InputError(
                    "dispatch.sources",
                    "leaves no source to make up the losses and hold a voltage. Leave out p_mw and"
                    f" q_mvar at one of the buses {some_of(grid.sources[k].bus for k in members)}.",
                )
            named = [k for k in free if grid.sources[k].grid_bus in grid.swing_buses]
            swings.append(max(named or free, key=grid.ratings_pu.__getitem__))
        if not swings and not grid.slacks:
            raise InputError("dispatch.sources_out", "leaves no source in service.")
        return np.array(swings, dtype=np.int64)

    def _check_not_split(self, islands: Indices) -> None:
        grid = self.grid
        rows = np.r_[grid.slack_rows, grid.source_rows[self.running]]
        before = connected(grid.size, grid.branch_rows[grid.in_service])[rows]
        for label in np.unique(before):
            own = rows[before == label]
            apart = own[islands[own] != np.bincount(islands[own]).argmax()]
            if len(apart):
                raise InputError(
                    "dispatch.branches_out",
                    f"cuts off the supply at bus {some_of(grid.bus_ids[row] for row in apart)}."
                    " Put that in sources_out too, or keep a branch to it.",
                )

    def start(self, live: Flags) -> Complexes:
        v = np.where(live, self.grid.live_voltages, 1)
        rows = self.grid.source_rows[self.running]
        v[rows] *= self.vm_pu[self.running] / np.abs(v[rows])
        return v


def _solved(
    network: Grid, schedule: _Schedule, swings: Indices, islands: Indices, live: Flags, shared: bool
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
