"""From scenarios to finished rollouts, on any engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.devices.unit_set import InitialValues, OperatingPoints, UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.parameters import (
    filled,
    lumped,
    parameter_table,
    settable,
    with_parameters,
)
from voltfold.grid_cases.scenarios.scenario import Parameters, Scenario
from voltfold.grid_cases.scenarios.timeline import Timeline, build_timelines, distinct
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.simulation import traces as endings
from voltfold.models.grid.simulation.engine import Batch, Engine, Precision
from voltfold.models.grid.simulation.starts import Starts, consistent_starts
from voltfold.models.grid.simulation.traces import Traces
from voltfold.models.threads import stop_if_abandoned

Status = Literal["ok", "islanded", "no_solution", "diverged"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str | None = None
    stopped_at_s: float | None = None


OK = Outcome("ok")
_NO_START = Outcome(
    "no_solution", "No voltages near the given start were found that meet the load equations.", 0.0
)
_FAILURES: dict[int, tuple[Status, str]] = {
    endings.NO_SOLUTION: ("no_solution", "No voltages were found that meet the load equations."),
    endings.UNBOUNDED: ("diverged", "The sources' states grew without bound."),
    endings.TOO_STIFF: ("diverged", "The states change too fast to follow within the step limit."),
}


class Draws(NamedTuple):
    """Other values that one scenario may as well have, as in `ScenarioUnits`, by draw."""

    parameters: Reals
    moved_states: Reals | None = None


@dataclass(frozen=True, eq=False)
class ScenarioUnits:
    """What the scenarios' `parameters` and `history` come to."""

    parameters: Reals | None = None  # (scenario, parameter) in place of the `UnitSet`'s
    speed_rad_s: Reals | None = None  # (scenario, unit) at t = 0, less the nominal one
    # (scenario, state) at t = 0, less the equilibrium; NaN where they follow from the voltages
    moved_states: Reals | None = None
    added_error: Reals | None = None  # (scenario,) to its error estimate, in quadrature
    estimated: Mapping[int, Parameters] = field(default_factory=dict)  # by scenario with a history
    trust_reasons: Mapping[int, list[str]] = field(default_factory=dict)  # for `outside`
    draws: Mapping[int, Draws] = field(default_factory=dict)  # by scenario with an uncertainty

    def part(self, first: int, end: int) -> "ScenarioUnits":
        if self.parameters is None and self.speed_rad_s is None and not self.trust_reasons:
            return self

        def of(values: Any) -> Any:
            if isinstance(values, Mapping):
                return {k - first: values[k] for k in range(first, end) if k in values}
            return None if values is None else values[first:end]

        return ScenarioUnits(*map(of, vars(self).values()))


@dataclass(frozen=True, eq=False)
class Rollouts:
    grid: Grid
    units: UnitSet
    time_s: Reals
    timelines: Sequence[Timeline]
    outcomes: list[Outcome]
    start: Complexes  # (scenario, bus) before any event
    start_correction_pu: Reals
    start_offset_mw: Reals  # the furthest that a source's power then is from its set point
    traces: Traces  # NaN after a stop
    devices: ScenarioUnits = field(default_factory=ScenarioUnits)
    plan: "RolloutPlan | None" = None  # that they came from; a part of them has none

    @property
    def voltages(self) -> Complexes:
        return self.traces.voltages

    def part(self, first: int, end: int) -> "Rollouts":
        return Rollouts(
            self.grid,
            self.units,
            self.time_s,
            self.timelines[first:end],
            self.outcomes[first:end],
            self.start[first:end],
            self.start_correction_pu[first:end],
            self.start_offset_mw[first:end],
            Traces._make([values[first:end] for values in self.traces]),
            self.devices.part(first, end),
        )


@dataclass(frozen=True, eq=False)
class RolloutPlan:
    """Scenarios that have been checked, and can be run whole or in parts."""

    engine: Engine
    batch: Batch
    outcomes: list[Outcome]  # as far as they are known beforehand
    starts: Starts
    devices: ScenarioUnits
    operating_points: OperatingPoints | None = None  # if any scenario has a snapshot

    def part(self, first: int, end: int) -> "RolloutPlan":
        return RolloutPlan(
            self.engine,
            self.batch.part(slice(first, end)),
            self.outcomes[first:end],
            self.starts.part(first, end),
            self.devices.part(first, end),
            self.operating_points and self.operating_points.part(slice(first, end)),
        )

    def with_parameters(
        self,
        members: list[int],
        parameters: Reals,
        time_s: Reals,
        moved_states: Reals | None = None,
    ) -> "RolloutPlan":
        """Only these scenarios, which may repeat, each with its row of `parameters`."""
        if moved_states is None and self.devices.moved_states is not None:
            moved_states = self.devices.moved_states[members]
        devices = ScenarioUnits(parameters, moved_states=moved_states)
        starts = Starts._make(values[members] for values in self.starts)
        points = self.operating_points and self.operating_points.part(members)
        plan = self.with_values(
            members, _initial_values(self.engine, starts, points, devices), time_s
        )
        return replace(plan, devices=devices)

    def with_values(
        self, members: list[int], initial: InitialValues, time_s: Reals
    ) -> "RolloutPlan":
        """The same, from what those parameters come to."""
        batch = replace(
            replace(self.batch, initial=initial.part(slice(1))).part(members),
            initial=initial,
            time_s=time_s,
            unit_outputs=False,
            own_constants=True,
            monitors_swing=False,
            stops_at_pole_slip=False,
        )
        starts = Starts._make(values[members] for values in self.starts)
        points = self.operating_points and self.operating_points.part(members)
        outcomes = [self.outcomes[k] for k in members]
        return RolloutPlan(self.engine, batch, outcomes, starts, ScenarioUnits(), points)

    def in_precision(self, precision: Precision) -> "RolloutPlan":
        return replace(self, batch=replace(self.batch, precision=precision))

    def try_networks(self) -> None:
        """Raises now what the engine would say against a matrix, so that no later part fails."""
        batch, tried = self.batch, set()
        for index, timeline in enumerate(batch.timelines):
            if not timeline.matrix_changed:
                continue
            last = timeline.networks[-1]
            if (shape := (last.pattern, last.online.tobytes())) in tried:
                continue
            tried.add(shape)
            stop_if_abandoned()
            try:
                self.engine.run(replace(batch.part(slice(index, index + 1)), time_s=np.zeros(1)))
            except InputError as error:
                raise error.among([index]) from None

    def run(self) -> Rollouts:
        grid, batch = self.engine.grid, self.batch
        traces, outcomes = self.engine.run(batch), self.outcomes.copy()
        starts = self.starts.completed(batch.timelines, traces)
        for index in (traces.ending != endings.FINISHED).nonzero()[0]:
            traces.voltages[index, traces.samples[index] :] = complex(np.nan, np.nan)
            traces.units[index, traces.samples[index] :] = np.nan
            # Steps run ahead of the samples, and so may have passed the one that failed.
            if traces.load_break_at_s[index] > traces.stopped_at_s[index]:
                traces.load_break_at_s[index] = np.inf
            if self.starts.solved[index] and not starts.solved[index]:
                outcomes[index] = _NO_START
            elif traces.ending[index] in _FAILURES:
                status, detail = _FAILURES[traces.ending[index]]
                outcomes[index] = Outcome(status, detail, float(traces.stopped_at_s[index]))
        return Rollouts(
            grid,
            self.engine.units,
            batch.time_s,
            batch.timelines,
            outcomes,
            starts.voltages,
            starts.correction_pu,
            starts.offset_mw,
            traces,
            self.devices,
            self,
        )


def plan_rollouts(
    engine: Engine,
    scenarios: Sequence[Scenario],
    time_s: Reals,
    *,
    unit_outputs: bool = False,
    signal_limits: Reals | None = None,
    devices: ScenarioUnits | None = None,
    monitors_swing: bool = False,
    stops_at_pole_slip: bool = False,
) -> RolloutPlan:
    devices = devices or given_parameters(engine.grid, engine.units, scenarios)
    timelines = build_timelines(engine.grid, scenarios, float(time_s[-1]))
    different, which = distinct(timelines)
    has_snapshots = any(each.grid is not engine.grid for each in different)
    check_unit_trips(engine.units, timelines, different)
    known = [_known_stop(engine, timeline) for timeline in different]
    outcomes = [known[number] for number in which.tolist()]
    halt_s = np.array([np.inf if o.stopped_at_s is None else o.stopped_at_s for o in known])[which]
    quiet_start = np.array([each.networks[0] is each.before_events for each in different], bool)
    sampled = quiet_start[which] & (halt_s > 0) & (time_s[0] == 0)
    starts = consistent_starts(engine, scenarios, timelines, sampled)
    for index in (~starts.solved & (halt_s > 0)).nonzero()[0]:
        outcomes[index], halt_s[index] = _NO_START, 0.0
    points = _operating_points(engine.units, different, which) if has_snapshots else None
    batch = Batch(
        timelines,
        starts.voltages,
        _initial_values(engine, starts, points, devices),
        halt_s,
        time_s,
        unit_outputs,
        signal_limits,
        own_constants=points is not None or devices.parameters is not None,
        monitors_swing=monitors_swing,
        stops_at_pole_slip=stops_at_pole_slip,
    )
    return RolloutPlan(engine, batch, outcomes, starts, devices, points)


def check_unit_trips(
    units: UnitSet, timelines: Sequence[Timeline], different: Sequence[Timeline]
) -> None:
    for timeline in (each for each in different if each.networks[-1].state.tripped_units):
        states = (each.state for each in timeline.networks)
        for state, source in ((each, k) for each in states for k in each.partly_tripped):
            first, end = units.first_unit[source : source + 2]
            fates = (
                {(source, id) in state.tripped_units for id in unit.id.split()}
                for unit in units.units[first:end]
            )
            if units.is_alone[first] or {True, False} in fates:
                field, verb = "events", "trip"
                if source in timeline.before_events.state.partly_tripped:
                    field, verb = "snapshot", "leave out"
                raise InputError(
                    f"scenarios[{timelines.index(timeline)}].{field}",
                    f"{lumped(units.units[first].bus)}, so it cannot {verb} one of them."
                    f" {verb.capitalize()} the whole bus, or run the grid's own devices in place of"
                    " a model.",
                )


def _operating_points(
    units: UnitSet, different: Sequence[Timeline], which: Indices
) -> OperatingPoints:
    points = [timeline.grid.with_set_points(units).point for timeline in different]
    return OperatingPoints(*(np.concatenate(each)[which] for each in zip(*points, strict=True)))


def _initial_values(
    engine: Engine, starts: Starts, points: OperatingPoints | None, devices: ScenarioUnits
) -> InitialValues:
    speeds = None if devices.speed_rad_s is None else {"speed_rad_s": devices.speed_rad_s}
    emf = starts.emf if np.count_nonzero(np.isfinite(starts.emf[:, :1])) else None
    voltage = None if emf is None else starts.voltages[:, engine.grid.source_rows]
    values = engine.units.initial_values(devices.parameters, points, emf, speeds, voltage)
    if devices.moved_states is None:
        return values
    return values._replace(states=filled(values.equilibrium + devices.moved_states, values.states))


def roll_out(
    engine: Engine,
    scenarios: Sequence[Scenario],
    time_s: Reals,
    *,
    unit_outputs: bool = False,
    signal_limits: Reals | None = None,
    devices: ScenarioUnits | None = None,
    stops_at_pole_slip: bool = False,
) -> Rollouts:
    return plan_rollouts(
        engine,
        scenarios,
        time_s,
        unit_outputs=unit_outputs,
        signal_limits=signal_limits,
        devices=devices,
        stops_at_pole_slip=stops_at_pole_slip,
    ).run()


def refuse_histories(scenarios: Sequence[Scenario]) -> None:
    for index, scenario in enumerate(scenarios):
        if scenario.history is not None:
            raise InputError(
                f"scenarios[{index}].history",
                "only a model with an encoder can read one. Augment a model to give it one, or give"
                " voltages to start from instead.",
            )


def given_parameters(grid: Grid, units: UnitSet, scenarios: Sequence[Scenario]) -> ScenarioUnits:
    refuse_histories(scenarios)
    if not any(scenario.parameters for scenario in scenarios):
        return ScenarioUnits()
    table = parameter_table(grid, scenarios, list(map(settable, units.units)), units)
    return ScenarioUnits(with_parameters(units, table, len(scenarios)))


def _known_stop(engine: Engine, timeline: Timeline) -> Outcome:
    """Stops that follow from the switching alone."""
    grid, islanding = engine.grid, timeline.islanding
    for network in timeline.networks:
        if not network.state.shorted:
            continue
        holding = network.online & (engine.units.source_impedance_pu == 0)
        held = np.r_[grid.slack_rows, grid.source_rows[holding]]
        for row in held[network.shorted[held]]:
            detail = (
                f"Bus {grid.bus_ids[row]} is held by an ideal voltage source, so a bolted fault"
                " there would draw an infinite current; give the fault an impedance."
            )
            return Outcome("no_solution", detail, network.start_s)
    if islanding:
        return Outcome("islanded", islanding.detail, islanding.at_s)
    if timeline.cut_off_sources:
        buses = some_of(grid.sources[k].bus for k in timeline.cut_off_sources)
        return Outcome("ok", f"The plant at bus {buses} is cut off from the grid, and trips.")
    return OK
