"""Rolls scenarios out in bounded batches, and keeps only what was found."""

import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenario import Scenario
from voltfold.models.grid.compiled.engine import CompiledEngine
from voltfold.models.grid.compiled.lanes import WIDTH
from voltfold.models.grid.engine import FINE_TOLERANCE, Engine
from voltfold.models.grid.rollouts import Rollouts, roll_out
from voltfold.models.grid.screening.criteria import KINDS, Limits, Measures
from voltfold.models.grid.screening.curves import Curves, Supplies
from voltfold.models.grid.screening.figures import Measured, measure
from voltfold.models.grid.screening.margins import integration_error_share
from voltfold.models.grid.screening.samples import Samples, change_times
from voltfold.models.grid.screening.verdicts import (
    Finding,
    Reading,
    judge_ending,
    judge_limit,
    judge_switching,
)
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.grid.traces import HALTED
from voltfold.models.grid.training.comparison import TRUTH_TOLERANCE
from voltfold.models.threads import core_count

# A scenario goes on to the next spacing while its samples do not resolve its curves.
SPACINGS_S = (0.05, 0.02, 0.005)
# Voltages in a batch. Small ones stay in the cache; a large grid's must still fill the lanes.
USUAL_VALUES, MOST_VALUES, FULL_BATCH = 2**20, 2**23, 32
MOST_VALUES_IN_ONE_VECTOR = 2**24  # empty lanes take as long as full ones
LATEST_EVENT_SHARE = 0.9  # of the run


@dataclass(frozen=True, eq=False)
class Screener:
    model: Surrogate
    error_share: float  # see `margins`
    limits: Limits
    measures: Measures
    t_end_s: float
    simulate_unsure: bool = False
    """Only for a model that learned from its grid's simulator: for any other, that is no truth."""
    spacings_s: tuple[float, ...] = SPACINGS_S

    def screen(self, scenarios: Sequence[Scenario]) -> list[Finding]:
        """A scenario's finding does not depend on the others."""
        findings = self._findings(scenarios, simulated=False)
        again = [
            index
            for index, finding in enumerate(findings)
            if self.simulate_unsure and finding.needs_simulator and not scenarios[index].history
        ]
        for index, finding in zip(again, self.simulate([scenarios[k] for k in again]), strict=True):
            findings[index] = finding
        return findings

    def simulate(self, scenarios: Sequence[Scenario]) -> list[Finding]:
        return self._findings(scenarios, simulated=True)

    def _findings(self, scenarios: Sequence[Scenario], *, simulated: bool) -> list[Finding]:
        found: dict[int, Finding] = {}
        pending = list(range(len(scenarios)))
        # Threads of our own, so that one batch is measured while another is in the engine.
        with ThreadPoolExecutor(core_count(), thread_name_prefix="screen") as pool:
            for spacing_s in self.spacings_s:
                too_many = self.t_end_s / spacing_s * self.model.grid.size > MOST_VALUES
                if found and too_many:
                    break
                batches, pending = self._batches(scenarios, pending, spacing_s), []
                for results in pool.map(partial(self._batch, scenarios, simulated), batches):
                    for index, finding, rough in results:
                        found[index] = finding
                        pending += [index] * rough
        for index in pending:
            found[index].doubts.append("The curves change too fast to be sure of their extremes.")
        return [found[index] for index in range(len(scenarios))]

    def _batches(
        self, scenarios: Sequence[Scenario], indices: list[int], spacing_s: float
    ) -> list[tuple[list[int], Samples]]:
        """Those whose events come at the same times share their samples."""
        groups: dict[tuple[float, ...], list[int]] = defaultdict(list)
        for index in indices:
            groups[change_times(scenarios[index], self.t_end_s)].append(index)
        batches = []
        for changes_s, members in groups.items():
            window_s = self.measures.rocof_window_s
            samples = Samples.between(changes_s, self.t_end_s, spacing_s, window_s)
            values = len(samples.time_s) * self.model.grid.size
            full = max(1, USUAL_VALUES // values // FULL_BATCH) * FULL_BATCH
            one_vector = min(WIDTH, MOST_VALUES_IN_ONE_VECTOR // values)
            size = max(1, one_vector, min(full, MOST_VALUES // values))
            batches += [(members[k : k + size], samples) for k in range(0, len(members), size)]
        return batches

    def _batch(
        self, scenarios: Sequence[Scenario], simulated: bool, batch: tuple[list[int], Samples]
    ) -> list[tuple[int, Finding, bool]]:
        members, samples = batch
        some = [scenarios[index] for index in members]
        try:
            if simulated:
                rollouts = roll_out(self._simulator, some, samples.time_s, source_outputs=True)
            else:
                rollouts = self.model.fine.roll_out(some, samples.time_s, source_outputs=True)
        except InputError as error:
            raise renumbered(error, members) from None
        supplies = self._true_supplies if simulated else self._supplies
        tolerance = TRUTH_TOLERANCE if simulated else FINE_TOLERANCE
        share = integration_error_share(tolerance) if simulated else self.error_share
        curves = Curves.of(rollouts, some, samples, supplies)
        measured = measure(curves, supplies, self.measures, share, tolerance)
        findings = self._judged(rollouts, measured, simulated)
        if samples.changes_s[-1] > LATEST_EVENT_SHARE * self.t_end_s:
            for finding in findings:
                finding.doubts.append("The run ends just after its last event; raise t_end_s.")
        for finding, scenario in zip(findings, some, strict=True):
            if any(getattr(event, "clear_s", 0) > self.t_end_s for event in scenario.events):
                finding.doubts.append("A fault is still on when the run ends; raise t_end_s.")
        # Finer samples would not change the verdict on a pole slip, and could hardly follow it.
        rough = measured.rough & np.isfinite([finding.severity for finding in findings])
        return list(zip(members, findings, rough.tolist(), strict=True))

    def _judged(self, rollouts: Rollouts, measured: Measured, simulated: bool) -> list[Finding]:
        limits, outside = self.limits.given, {} if simulated else self._outside(rollouts)
        columns = [
            map(Reading, f.value.tolist(), f.low.tolist(), f.high.tolist(), f.bus, f.at_s.tolist())
            for f in measured.figures.values()
        ]
        swings_degree = measured.swing_degree.tolist()
        ran = (rollouts.traces.ending != HALTED).tolist()
        findings = []
        for k, readings in enumerate(zip(*columns, strict=True)):
            outcome, by_name = rollouts.outcomes[k], zip(measured.figures, readings, strict=True)
            finding = Finding(dict(by_name), outcome.status, k not in outside, simulated)
            judge_switching(finding, rollouts.grid, rollouts.timelines[k])
            judge_ending(finding, outcome, swings_degree[k], ran=ran[k])
            if outcome.status != "islanded":
                for name, limit in limits.items():
                    judge_limit(finding, name, limit, self._rooms[name])
            finding.doubts += outside.get(k, [])
            findings.append(finding)
        return findings

    def _outside(self, rollouts: Rollouts) -> dict[int, list[str]]:
        """The reasons, for those that left what the model was validated on."""
        envelope = self.model.envelope
        assert envelope is not None, "stored models are validated"
        left = np.flatnonzero(~envelope.inside(rollouts)).tolist()
        return {k: envelope.reasons(rollouts, k) or ["The rollout is outside."] for k in left}

    @cached_property
    def _rooms(self) -> dict[str, float]:
        """Between rest and each limit, but never so little that one limit swamps the ranking."""
        grid = self.model.grid
        vm_pu, hz = np.abs(grid.operating_point), grid.frequency_hz
        angles = self._supplies.rest_degree
        rest_and_least = {
            "vm_min_pu": (vm_pu.min(), 0.01),
            "vm_max_pu": (vm_pu.max(), 0.01),
            "frequency_min_hz": (hz, 0.01),
            "frequency_max_hz": (hz, 0.01),
            "angle_spread_degree": (max(np.ptp(angles[m]) for m in self._supplies.islands), 1),
            "damping_percent": (100, 1),
        }
        rooms = {}
        for name, limit in self.limits.given.items():
            rest, least = rest_and_least.get(name, (0, 0.01))
            rooms[name] = float(max(KINDS[name].sign * (limit - rest), least))
        return rooms

    @cached_property
    def _simulator(self) -> Engine:
        return CompiledEngine.simulator(self.model.grid, TRUTH_TOLERANCE)

    @cached_property
    def _supplies(self) -> Supplies:
        return Supplies.of(self.model.grid, self.model.engine().impedance_pu)

    @cached_property
    def _true_supplies(self) -> Supplies:
        return Supplies.of(self.model.grid, self._simulator.impedance_pu)


def renumbered(error: InputError, indices: Sequence[int]) -> InputError:
    """For an error about `scenarios[k]` of a selection, the same about `scenarios[indices[k]]`."""
    field = re.sub(
        r"^scenarios\[(\d+)\]", lambda k: f"scenarios[{indices[int(k[1])]}]", error.field
    )
    return InputError(field, error.problem)
