"""From scenarios to finished rollouts, on any engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.scenario import Scenario
from voltfold.grid_cases.timeline import Timeline, build_timelines
from voltfold.models.grid import traces as endings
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
class Rollouts:
    grid: Grid
    time_s: Reals
    timelines: Sequence[Timeline]
    outcomes: list[Outcome]
    start: Complexes  # (scenario, bus) before any event
    start_correction_pu: Reals
    traces: Traces  # NaN after a stop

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
) -> Rollouts:
    grid = engine.grid
    timelines = build_timelines(grid, scenarios, float(time_s[-1]))
    starts = consistent_starts(grid, engine.impedance_pu, scenarios, timelines)
    known = {key: _known_stop(engine, line) for key, line in {id(t): t for t in timelines}.items()}
    outcomes = [known[id(timeline)] for timeline in timelines]
    for index in np.flatnonzero(~starts.solved):
        if outcomes[index].stopped_at_s != 0:
            detail = "No voltages near the given start were found that meet the load equations."
            outcomes[index] = Outcome("no_solution", detail, 0.0)
    halt_s = np.array([np.inf if o.stopped_at_s is None else o.stopped_at_s for o in outcomes])
    traces = engine.run(
        Batch(timelines, starts.voltages, starts.emf, halt_s, time_s, source_outputs, signal_limits)
    )
    for index in np.flatnonzero(traces.ending != endings.FINISHED):
        traces.voltages[index, traces.samples[index] :] = complex(np.nan, np.nan)
        traces.sources[index, traces.samples[index] :] = np.nan
        if traces.ending[index] != endings.HALTED:
            status, detail = _FAILURES[traces.ending[index]]
            outcomes[index] = Outcome(status, detail, float(traces.stopped_at_s[index]))
    return Rollouts(
        grid, time_s, timelines, outcomes, starts.voltages, starts.correction_pu, traces
    )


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
