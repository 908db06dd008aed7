"""From scenarios to finished rollouts, on any engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.scenario import Parameters, Scenario
from voltfold.grid_cases.timeline import Timeline, build_timelines
from voltfold.models.grid import traces as endings
from voltfold.models.grid.compiled.physics import physical_constants
from voltfold.models.grid.engine import Batch, Engine
from voltfold.models.grid.starts import consistent_starts
from voltfold.models.grid.traces import Traces

Status = Literal["ok", "islanded", "no_solution", "diverged"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str | None = None
    stopped_at_s: float | None = None


OK = Outcome("ok")
_FAILURES: dict[int, tuple[Status, str]] = {
    endings.NO_SOLUTION: ("no_solution", "No voltages were found that meet the load equations."),
    endings.UNBOUNDED: ("diverged", "The sources' states grew without bound."),
    endings.TOO_STIFF: ("diverged", "The states change too fast to follow within the step limit."),
}


@dataclass(frozen=True, eq=False)
class OwnDevices:
    """What the scenarios' `parameters` and `history` come to."""

    numbers: Reals | None = None  # this and the next as in `Batch`
    hidden_states: Reals | None = None
    estimated: Mapping[int, Parameters] = field(default_factory=dict)  # by scenario with a history
    doubts: Mapping[int, list[str]] = field(default_factory=dict)  # by scenario: why it is outside


@dataclass(frozen=True, eq=False)
class Rollouts:
    grid: Grid
    time_s: Reals
    timelines: Sequence[Timeline]
    outcomes: list[Outcome]
    start: Complexes  # (scenario, bus) before any event
    start_correction_pu: Reals
    traces: Traces  # NaN after a stop
    devices: OwnDevices = field(default_factory=OwnDevices)

    @property
    def voltages(self) -> Complexes:
        return self.traces.voltages


def roll_out(
    engine: Engine,
    scenarios: Sequence[Scenario],
    time_s: Reals,
    *,
    source_outputs: bool = False,
    signal_limits: Reals | None = None,
    devices: OwnDevices | None = None,
) -> Rollouts:
    grid, devices = engine.grid, devices or _physical_devices(engine, scenarios)
    timelines = build_timelines(grid, scenarios, float(time_s[-1]))
    starts = consistent_starts(grid, engine.impedance_pu, scenarios, timelines)
    known = {key: _known_stop(engine, line) for key, line in {id(t): t for t in timelines}.items()}
    outcomes = [known[id(timeline)] for timeline in timelines]
    for index in np.flatnonzero(~starts.solved):
        if outcomes[index].stopped_at_s != 0:
            detail = "No voltages near the given start were found that meet the load equations."
            outcomes[index] = Outcome("no_solution", detail, 0.0)
    halt_s = np.array([np.inf if o.stopped_at_s is None else o.stopped_at_s for o in outcomes])
    batch = Batch(
        timelines, starts.voltages, starts.emf, halt_s, time_s, source_outputs, signal_limits
    )
    traces = engine.run(
        replace(batch, own_numbers=devices.numbers, hidden_states=devices.hidden_states)
    )
    for index in np.flatnonzero(traces.ending != endings.FINISHED):
        traces.voltages[index, traces.samples[index] :] = complex(np.nan, np.nan)
        traces.sources[index, traces.samples[index] :] = np.nan
        if traces.ending[index] != endings.HALTED:
            status, detail = _FAILURES[traces.ending[index]]
            outcomes[index] = Outcome(status, detail, float(traces.stopped_at_s[index]))
    return Rollouts(
        grid, time_s, timelines, outcomes, starts.voltages, starts.correction_pu, traces, devices
    )


def refuse_histories(scenarios: Sequence[Scenario]) -> None:
    for index, scenario in enumerate(scenarios):
        if scenario.history is not None:
            raise InputError(
                f"scenarios[{index}].history",
                "only a model with an encoder, such as ieee14-fleet, can read one. Give voltages"
                " to start from instead.",
            )


def _physical_devices(engine: Engine, scenarios: Sequence[Scenario]) -> OwnDevices:
    """A learned law's parameters are its model's business; they are never silently dropped."""
    refuse_histories(scenarios)
    first = next((k for k, scenario in enumerate(scenarios) if scenario.parameters), None)
    if first is None:
        return OwnDevices()
    if not engine.is_simulator and engine.grid.sources:
        raise InputError(
            f"scenarios[{first}].parameters",
            "this model has none to set. Use a fleet model, such as ieee14-fleet, or the"
            " simulator.",
        )
    return OwnDevices(physical_constants(engine.grid, scenarios))


def _known_stop(engine: Engine, timeline: Timeline) -> Outcome:
    """Stops that follow from the switching alone."""
    grid, islanding = engine.grid, timeline.islanding
    for network in timeline.networks:
        if not network.shorted.any():
            continue
        held = np.r_[grid.slack_rows, grid.source_rows[network.online & (engine.impedance_pu == 0)]]
        for row in held[network.shorted[held]]:
            detail = (
                f"Bus {grid.bus_ids[row]} is held by an ideal voltage source, so a bolted fault"
                " there would draw an infinite current; give the fault an impedance."
            )
            return Outcome("no_solution", detail, network.start_s)
    return OK if islanding is None else Outcome("islanded", islanding.detail, islanding.at_s)
