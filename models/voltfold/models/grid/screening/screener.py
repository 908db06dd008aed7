"""Rolls scenarios out in bounded batches, and keeps only what was found."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.batches import MOST_VALUES, Batch, batches
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.metrics.curves import Curves, Supplies
from voltfold.models.grid.screening.metrics.margins import (
    error_shares,
    integration_error_share,
    least_error_share,
    mild_error_share,
)
from voltfold.models.grid.screening.metrics.measuring import Measured, measure
from voltfold.models.grid.screening.verdicts import (
    Finding,
    Reading,
    headrooms_of,
    judge_ending,
    judge_joining,
    judge_length,
    judge_limit,
    judge_spread,
    judge_switching,
)
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import FINE_TOLERANCE, TRUTH_TOLERANCE
from voltfold.models.grid.simulation.rollouts import Rollouts, roll_out
from voltfold.models.grid.simulation.traces import HALTED
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import ASSUMED, Trust
from voltfold.models.threads import core_count

# A scenario goes on to the next spacing while its samples do not resolve its curves.
SPACINGS_S = (0.05, 0.02, 0.005)


class _Solver(NamedTuple):
    """The model, one of its fits, or the simulator."""

    roll_out: Callable[..., Rollouts]
    supplies: Supplies
    tolerance: float
    error_share: float | None = None  # by default, from each scenario's estimate
    is_simulator: bool = False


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

    def screen(self, scenarios: Sequence[Scenario]) -> list[Finding]:
        """A scenario's finding does not depend on the others."""
        findings = self._findings(self._solver, dict(enumerate(scenarios)))
        if self.model and len(self.model.ensemble):
            # All mild scenarios share one margin. Where that leaves one unsure, each gets its own.
            mild = self.mild_error_share
            unsure = {
                number: scenarios[number]
                for number, finding in findings.items()
                if finding.verdict == "unsure" and finding.inside and finding.error_share == mild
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

    def simulate(self, scenarios: Sequence[Scenario]) -> list[Finding]:
        return list(self._findings(self._simulator, dict(enumerate(scenarios))).values())

    def secure_in_every_fit(self, scenarios: dict[int, Scenario]) -> list[int]:
        """The numbers of those that the model and each member of its ensemble find secure."""
        for solver in self._fits:
            findings = self._findings(solver, scenarios)
            scenarios = {
                k: each for k, each in scenarios.items() if findings[k].verdict == "secure"
            }
        return list(scenarios) if self._fits else []

    def _findings(
        self, solver: _Solver, scenarios: dict[int, Scenario], *, sharpen: bool = False
    ) -> dict[int, Finding]:
        """By number, in the order of `scenarios`. To `sharpen`, the ensemble runs for all."""
        found: dict[int, Finding] = {}
        pending, buses, window_s = scenarios, self.grid.size, self.measures.rocof_window_s
        # Threads of our own, so that one batch is measured while another is in the engine.
        with ThreadPoolExecutor(core_count(), thread_name_prefix="screen") as pool:
            for spacing_s in self.spacings_s:
                if found and self.t_end_s / spacing_s * buses > MOST_VALUES:
                    break
                work, pending = batches(pending, buses, self.t_end_s, spacing_s, window_s), {}
                for results in pool.map(partial(self._batch, solver, sharpen), work):
                    for number, finding, rough in results:
                        found[number] = finding
                        if rough:
                            pending[number] = scenarios[number]
        for number in pending:
            found[number].unsure_reasons.append(
                "The curves change too fast to be sure of their extremes."
            )
        return {number: found[number] for number in scenarios}

    def _batch(
        self, solver: _Solver, sharpen: bool, batch: Batch
    ) -> list[tuple[int, Finding, bool]]:
        """Each scenario's number, its finding, and whether it needs finer samples."""
        numbers, scenarios, samples = batch
        try:
            rollouts = solver.roll_out(scenarios, samples.time_s, unit_outputs=True)
        except InputError as error:
            raise error.among(numbers) from None
        supplies = solver.supplies
        curves = Curves.of(rollouts, scenarios, samples, supplies)
        if solver.error_share is None:
            assert self.model is not None
            trust = self.model.fine.trust(rollouts, always_run_ensemble=sharpen)
            shares = error_shares(self.model, trust.error)
        else:
            trust, shares = None, np.full(len(numbers), solver.error_share)
        measured = measure(curves, supplies, self.measures, shares, solver.tolerance)
        findings = self._judged(rollouts, measured, solver, trust)
        for k, finding in enumerate(findings):
            finding.error_share = float(shares[k])
            finding.has_estimate = trust is not None and not np.isnan(trust.error[k])
        for finding, scenario in zip(findings, scenarios, strict=True):
            judge_length(finding, scenario, samples.changes_s[-1], self.t_end_s)
        # Finer samples would not change the verdict on a pole slip, and could hardly follow it.
        rough = measured.rough & np.isfinite([finding.severity for finding in findings])
        return list(zip(numbers, findings, rough.tolist(), strict=True))

    def _judged(
        self, rollouts: Rollouts, measured: Measured, solver: _Solver, trust: Trust | None
    ) -> list[Finding]:
        limits, outside = self.limits.given, trust.reasons if trust else {}
        columns = [
            map(Reading, f.value.tolist(), f.low.tolist(), f.high.tolist(), f.bus, f.at_s.tolist())
            for f in measured.metrics.values()
        ]
        swings_degree = measured.swing_degree.tolist()
        ran = (rollouts.traces.ending != HALTED).tolist()
        findings = []
        for k, readings in enumerate(zip(*columns, strict=True)):
            outcome, by_name = rollouts.outcomes[k], zip(measured.metrics, readings, strict=True)
            finding = Finding(dict(by_name), outcome.status, k not in outside, solver.is_simulator)
            judge_switching(finding, rollouts.grid, rollouts.timelines[k])
            judge_joining(finding, solver.supplies, rollouts.timelines[k])
            judge_ending(finding, outcome, swings_degree[k], ran=ran[k])
            if outcome.status != "islanded":
                judge_spread(finding, solver.supplies)
                for name, limit in limits.items():
                    judge_limit(finding, name, limit, self._headrooms[name])
            finding.unsure_reasons += outside.get(k, [])
            findings.append(finding)
        return findings

    @cached_property
    def _headrooms(self) -> dict[str, float]:
        return headrooms_of(self.limits, self._solver.supplies)

    @cached_property
    def _solver(self) -> _Solver:
        if self.model is None:
            return _simulator(self.grid, FINE_TOLERANCE)
        model = self.model.fine
        supplies = Supplies.of(model.grid, model.units)
        return _Solver(
            model.roll_out, supplies.among([s.supplies for s in self._fits]), FINE_TOLERANCE
        )

    @cached_property
    def _fits(self) -> list[_Solver]:
        if self.model is None:
            return []
        model, share = self.model.fine, least_error_share(self.model)
        return [
            _Solver(fit.roll_out, Supplies.of(fit.grid, fit.units), FINE_TOLERANCE, share)
            for fit in model.fits
        ]

    @cached_property
    def _simulator(self) -> _Solver:
        return _simulator(self.grid, TRUTH_TOLERANCE)


def _simulator(grid: Grid, tolerance: float) -> _Solver:
    engine, share = CompiledEngine.simulator(grid, tolerance), integration_error_share(tolerance)
    return _Solver(
        partial(roll_out, engine), Supplies.of(grid, engine.units), tolerance, share, True
    )
