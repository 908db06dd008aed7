"""Rolls scenarios out in bounded batches, and keeps only what was found."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby
from typing import TYPE_CHECKING

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import with_names
from voltfold.grid_cases.scenarios.events import Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.batches import Batch, batches, spacings_for
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.metrics.figures import Read, read_on_cpu
from voltfold.models.grid.screening.metrics.margins import (
    error_shares,
    integration_error_share,
    mild_error_share,
)
from voltfold.models.grid.screening.metrics.measuring import measure
from voltfold.models.grid.screening.metrics.samples import Samples
from voltfold.models.grid.screening.modes import Mode
from voltfold.models.grid.screening.solvers import Solver
from voltfold.models.grid.screening.verdicts import (
    POLE_SLIP,
    Finding,
    Reading,
    headrooms_of,
    judge_ending,
    judge_joining,
    judge_length,
    judge_limit,
    judge_spread,
    judge_swing,
    judge_switching,
    note_mode,
)
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import FINE_TOLERANCE, TRUTH_TOLERANCE, Engine
from voltfold.models.grid.simulation.rollouts import Rollouts
from voltfold.models.grid.simulation.traces import HALTED, SLIPPED
from voltfold.models.grid.surrogate.ensemble import MOST_SAMPLES
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import ASSUMED
from voltfold.models.threads import side_by_side

if TYPE_CHECKING:  # it loads torch
    from voltfold.models.grid.screening.gpu import ScreeningGpu

# A scenario goes on to the next spacing while its samples do not resolve its curves.
SPACINGS_S = (0.05, 0.01, 0.005)
MANY_STATES = 1000
LARGE_SWING_DEGREE = 3.0  # from there, single precision's margin exceeds a step's least error

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Screener:
    subject: Surrogate | Grid
    """A model, or a grid whose own device models are simulated."""
    limits: Limits
    measures: Measures
    t_end_s: float
    simulate_unsure: bool = False
    """Only for a model that learned from its grid's simulator: for any other, that is no truth."""
    spacings_s: tuple[float, ...] = SPACINGS_S
    accept_assumed: bool = False
    finds_modes: bool = False
    """After each scenario, even without a limit on them."""
    gpu: "ScreeningGpu | None" = None
    """For the batches that are large enough. Findings there differ by rounding."""
    stops_at_pole_slip: bool = True
    """Which decides a scenario. Its metrics then cover only the time until that."""
    only_limited: bool = False
    """Leaves out the slower metrics that no limit is on."""

    @property
    def model(self) -> Surrogate | None:
        return self.subject if isinstance(self.subject, Surrogate) else None

    @property
    def grid(self) -> Grid:
        return self.subject if isinstance(self.subject, Grid) else self.subject.grid

    @property
    def mild_error_share(self) -> float:
        if self.model is None:
            return integration_error_share(FINE_TOLERANCE)
        return mild_error_share(self.model)

    @cached_property
    def for_a_search(self) -> "Screener":
        """It comes to the same verdicts, for the same reasons."""
        return replace(self, finds_modes=False, only_limited=True)

    @property
    def gpu_batch(self) -> int:
        """About how many scenarios the GPU takes at once; 0 if that would not pay."""
        samples = Samples.between((0.0,), self.t_end_s, self.spacings_s[0], 0).time_s
        most = self.gpu.largest_batch(len(samples), self.grid) if self.gpu else 0
        return most if self.gpu and most >= self.gpu.least_batch else 0

    def screen(self, scenarios: Sequence[Scenario]) -> list[Finding]:
        """A scenario's finding does not depend on the others."""
        numbered = dict(enumerate(scenarios))
        decided = self._decided_in_single_precision(numbered)
        left = {number: each for number, each in numbered.items() if number not in decided}
        findings = dict(sorted((decided | self._findings(self._solver, left)).items()))
        if self.model and len(self.model.ensemble):
            # All mild scenarios share one margin. Where that leaves one unsure, each gets its own.
            # At a snapshot none is mild, so each has its own already.
            mild = self.mild_error_share
            unsure = {
                number: scenarios[number]
                for number, finding in findings.items()
                if finding.verdict == "unsure"
                and finding.inside
                and finding.error_share == mild
                and scenarios[number].snapshot is None
            }
            findings |= self._findings(self._solver, unsure, sharpen=True)
        again = {
            number: scenario
            for number, scenario in enumerate(scenarios)
            if self.simulate_unsure and findings[number].needs_simulator and not scenario.history
        }
        if again:
            findings |= self._findings(self._simulator, again)
        if self.subject.dynamics_assumed and not self.accept_assumed:
            for finding in findings.values():
                finding.inside = finding.has_estimate = False
                finding.unsure_reasons.append(ASSUMED)
        return list(findings.values())

    def _decided_in_single_precision(self, scenarios: dict[int, Scenario]) -> dict[int, Finding]:
        """Faults on a large grid's own devices, whose swings are large beside the rounding."""
        if self.model or self.gpu or self.grid.units.state_count < MANY_STATES:
            return {}
        faults = {
            number: each
            for number, each in scenarios.items()
            if any(isinstance(event, Fault) for event in each.events)
        }
        return {
            number: finding
            for number, finding in self._findings(self._solver.in_single_precision, faults).items()
            if finding.verdict != "unsure"
            and finding.status in ("ok", "islanded")
            and finding.swing_degree > LARGE_SWING_DEGREE
        }

    def modes_at(self, snapshot: Grid, count: int) -> list[Mode]:
        return self._solver.modes_at(snapshot, count)

    def simulate(self, scenarios: Sequence[Scenario]) -> list[Finding]:
        return list(self._findings(self._simulator, dict(enumerate(scenarios))).values())

    def with_voltages(
        self, scenario: Scenario, voltages_of: Callable[[Rollouts], Complexes]
    ) -> Finding:
        """As if its rollout had these voltages. What is read off the units stays the subject's."""
        solver = replace(self._solver, error_share_at=lambda _: 0.0, model=None)
        return self._findings(solver, {0: scenario}, voltages_of=voltages_of)[0]

    def agreed_by_every_fit(
        self, scenarios: dict[int, Scenario], *, with_margin: bool = True
    ) -> dict[int, Finding]:
        """Those that the model and each member of its ensemble find secure, or all find insecure.

        Close to the stability limit, fits soon swing out of phase. That makes the error estimate
        large, but leaves the peaks alike, so there the fits are asked directly.
        """
        agreed: dict[int, Finding] = {}
        for solver in self._fits if with_margin else self._fits_without_margin:
            agreed = {
                k: agreed.get(k, finding)
                for k, finding in self._findings(solver, scenarios).items()
                if finding.verdict == agreed.get(k, finding).verdict != "unsure"
            }
            scenarios = {k: scenarios[k] for k in agreed}
        return agreed

    def _findings(
        self,
        solver: Solver,
        scenarios: dict[int, Scenario],
        *,
        sharpen: bool = False,
        voltages_of: Callable[[Rollouts], Complexes] | None = None,
    ) -> dict[int, Finding]:
        """By number, in the order of `scenarios`. To `sharpen`, the ensemble runs for all."""
        found: dict[int, Finding] = {}
        too_coarse_s = dict.fromkeys(scenarios, math.inf)  # for those that are not resolved yet
        grid, window_s = self.grid, self.measures.rocof_window_s
        gpu = self.gpu if isinstance(solver.engine, CompiledEngine) and not voltages_of else None
        run = partial(self._batch, solver, sharpen, voltages_of)
        for spacing_s in spacings_for(solver.engine.units, grid, self.t_end_s, self.spacings_s):
            pending = {k: scenarios[k] for k, own_s in too_coarse_s.items() if spacing_s < own_s}
            sizes = grid, self.t_end_s, spacing_s, window_s
            results, on_cpu = [], []
            for batch in batches(pending, *sizes, gpu, solver.precision):
                if not batch.on_gpu:
                    on_cpu.append(batch)
                    continue
                try:  # one at a time, as each may take all of its memory
                    results.append(run(batch))
                except RuntimeError:  # such as memory that another program has taken
                    if not (gpu and gpu.is_optional):
                        raise
                    log.exception("A batch failed on the GPU, and runs on the CPU.")
                    on_cpu += batches({k: pending[k] for k in batch.numbers}, *sizes)
            results += side_by_side(run, on_cpu)
            for number, (finding, own_s) in chain.from_iterable(map(dict.items, results)):
                found[number], too_coarse_s[number] = finding, round(own_s, 6)
                if own_s == math.inf:
                    del too_coarse_s[number]
        for number in too_coarse_s:
            found[number].unsure_reasons.append(
                "The curves change too fast to be sure of their extremes."
            )
        return {number: found[number] for number in scenarios}

    def _batch(
        self,
        solver: Solver,
        sharpen: bool,
        voltages_of: Callable[[Rollouts], Complexes] | None,
        batch: Batch,
    ) -> dict[int, tuple[Finding, float]]:
        """By number, each scenario's finding, and any spacing that is too coarse for it."""
        numbers, scenarios, samples, on_gpu = batch
        engine, for_members, read = solver.engine, solver.engine, read_on_cpu
        if on_gpu and self.gpu:
            assert isinstance(solver.engine, CompiledEngine)
            engine, for_members = (self.gpu.engine(solver.engine, keeps) for keeps in (True, False))
            read = self.gpu.read
        try:
            rollouts = solver.roll_out(
                scenarios, samples.time_s, engine, stops_at_pole_slip=self.stops_at_pole_slip
            )
        except InputError as error:
            raise error.among(numbers) from None
        if voltages_of:
            traces = rollouts.traces._replace(voltages=voltages_of(rollouts))
            rollouts = replace(rollouts, traces=traces)
        trust = None
        if solver.model:
            thinned = _thinned(rollouts, samples, for_members)
            trust = solver.model.trust(thinned, always_run_ensemble=sharpen)
            shares = error_shares(solver.model, trust.error)
        else:
            shares = np.array([solver.error_share_at(each.grid) for each in rollouts.timelines])
        results, end = [], 0
        for _, same in groupby(timeline.grid for timeline in rollouts.timelines):
            first, end = end, end + len(list(same))
            plan = rollouts.plan and rollouts.plan.part(first, end)
            own = replace(rollouts.part(first, end), plan=plan)
            results += self._judged(
                solver, own, scenarios[first:end], samples, shares[first:end], read
            )
        for k, (finding, _) in enumerate(results):
            if trust:
                finding.inside = k not in trust.reasons
                finding.has_estimate = not np.isnan(trust.error[k])
                finding.unsure_reasons += trust.reasons.get(k, [])
            judge_length(finding, scenarios[k], samples.changes_s[-1], self.t_end_s)
            for reasons in (finding.breaches, finding.unsure_reasons):
                reasons[:] = [with_names(self.grid, reason) for reason in reasons]
        found = dict(zip(numbers, results, strict=True))
        # The engine goes by the emfs, and a fault at its terminals can spin one without its rotor.
        stopped = np.flatnonzero(rollouts.traces.ending == SLIPPED).tolist()
        if again := [k for k in stopped if POLE_SLIP not in results[k][0].broken]:
            some = Batch([numbers[k] for k in again], [scenarios[k] for k in again], *batch[2:])
            whole = replace(self, stops_at_pole_slip=False)
            found |= whole._batch(solver, sharpen, voltages_of, some)
        return found

    def _judged(
        self,
        solver: Solver,
        rollouts: Rollouts,
        scenarios: list[Scenario],
        samples: Samples,
        shares: Reals,
        read: Read,
    ) -> list[tuple[Finding, float]]:
        """Of rollouts from one operating point."""
        supplies, limits = solver.supplies_at(rollouts.timelines[0].grid), self.limits
        measured = measure(
            rollouts,
            scenarios,
            samples,
            supplies,
            limits,
            self.measures,
            shares,
            solver.tolerance,
            read,
            only_limited=self.only_limited,
        )
        headrooms, results = headrooms_of(limits, supplies), []
        general, by_bus = limits.given, limits.at_buses(self.grid)
        columns = [
            map(Reading, f.value.tolist(), f.low.tolist(), f.high.tolist(), f.bus, f.at_s.tolist())
            for f in measured.metrics.values()
        ]
        for k, readings in enumerate(zip(*columns, strict=True)):
            outcome, timeline = rollouts.outcomes[k], rollouts.timelines[k]
            finding = Finding(
                dict(zip(measured.metrics, readings, strict=True)),
                outcome.status,
                inside=True,
                simulated=solver.is_simulator,
                error_share=shares.item(k),
                swing_degree=measured.swing_degree.item(k),
                lasts_s=measured.out_of_step_s.item(k),
            )
            judge_switching(finding, timeline)
            judge_joining(finding, supplies, timeline)
            ending, stopped_at_s = (
                rollouts.traces.ending.item(k),
                rollouts.traces.stopped_at_s.item(k),
            )
            judge_ending(finding, outcome, ran=ending != HALTED)
            judge_swing(finding, stopped_at_s if ending == SLIPPED else None)
            if self.finds_modes or "mode_damping_percent" in general:
                is_own = scenarios[k].parameters or scenarios[k].history
                note_mode(finding, None if is_own else solver.modes_after(timeline))
            if outcome.status != "islanded":
                judge_spread(finding, supplies)
                for name, room in headrooms.items():
                    bus = finding.readings[name].bus
                    limit = (
                        by_bus[name].item(self.grid.bus_rows[bus])
                        if name in by_bus
                        else general[name]
                    )
                    judge_limit(finding, name, limit, room)
            # Finer samples would not change the verdict on a pole slip, and could hardly follow it.
            is_open = math.isfinite(finding.severity)
            results.append((finding, measured.too_coarse_s.item(k) if is_open else math.inf))
        return results

    @cached_property
    def _solver(self) -> Solver:
        if self.model is None:
            return Solver.of_grid(self.grid, FINE_TOLERANCE)
        return Solver.of_model(self.model.fine)

    @cached_property
    def _fits(self) -> list[Solver]:
        return Solver.of_fits(self.model.fine) if self.model else []

    @cached_property
    def _fits_without_margin(self) -> list[Solver]:
        return [replace(fit, error_share_at=lambda _: 0.0) for fit in self._fits]

    @cached_property
    def _simulator(self) -> Solver:
        return Solver.of_grid(self.grid, TRUTH_TOLERANCE)


def _thinned(rollouts: Rollouts, samples: Samples, engine: Engine) -> Rollouts:
    """On the host, at the few samples that the ensemble is compared at, which runs on `engine`.

    They are evenly spaced, as those were on which its estimate was calibrated.
    """
    kept, traces = samples.spread_evenly(MOST_SAMPLES), rollouts.traces
    traces = traces._replace(
        voltages=np.ascontiguousarray(traces.voltages[:, kept]),
        units=traces.units[:, :0],
        samples=kept.searchsorted(traces.samples),
    )
    plan = rollouts.plan and replace(rollouts.plan, engine=engine)
    return replace(rollouts, time_s=samples.time_s[kept], traces=traces, plan=plan)
