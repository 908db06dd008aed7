"""A model against the simulator, scenario by scenario, beside the trivial predictors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Reals
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import TRUTH_TOLERANCE
from voltfold.models.grid.simulation.rollouts import Rollouts, roll_out
from voltfold.models.grid.simulation.traces import HIGHEST, LOWEST
from voltfold.models.grid.surrogate.ensemble import ensemble_spread
from voltfold.models.grid.surrogate.errors import (
    NO_EFFECT_MSE,
    Errors,
    errors_between,
    outside_faults,
)
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import is_gentle, slips_poles
from voltfold.models.grid.training.run_counts import batches
from voltfold.models.progress import NO_PROGRESS, Progress


class Comparison(NamedTuple):
    """Each (scenario,). Errors are over the samples that both reached."""

    mse: Reals
    nothing_changes_mse: Reals
    operating_point_mse: Reals
    finished: Flags  # by both
    wrong_status: Flags
    inside: Flags
    max_residual_pu: Reals
    ranges: Reals  # (scenario, signal, 2) of the model's signals
    gentle: Flags
    slipped: Flags
    error_table: Reals  # (scenario, 4) see `errors`
    spread: Reals  # of the model's ensemble; NaN where that did not run

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    def among(self, chosen: Flags) -> Self:
        return type(self)._make(values[chosen] for values in self)

    @property
    def errors(self) -> Errors:
        """Outside faults."""
        return Errors._make(self.error_table.T)

    @property
    def relative_error(self) -> Reals:
        """RMS error as a share of that of "nothing changes"; at least 1 for a wrong status."""
        error = np.sqrt(self.mse / np.maximum(self.nothing_changes_mse, NO_EFFECT_MSE))
        return np.maximum(error, self.wrong_status)

    @property
    def error(self) -> Reals:
        """The worst by any measure."""
        return np.maximum(self.relative_error, self.errors.worse)

    @property
    def typical_error(self) -> float:
        """The geometric mean. Errors under 0.01% are the integrator's, so they count alike."""
        return float(np.exp(np.log(np.maximum(self.relative_error, 1e-4)).mean()))


def compare(
    model: Surrogate,
    scenarios: Sequence[Scenario],
    time_s: Reals,
    progress: Progress = NO_PROGRESS,
    with_truth: Callable[[Complexes], None] | None = None,
    spreads: int = 0,
) -> Comparison:
    """`with_truth` gets the simulator's voltages, a batch at a time.

    The ensemble runs for the first `spreads` scenarios.
    """
    simulator = CompiledEngine.simulator(model.grid, TRUTH_TOLERANCE)
    parts = []
    for batch in batches(model.grid, len(scenarios), len(time_s)):
        progress.report(batch.start / len(scenarios), "validating")
        some = scenarios[batch]
        ours, truth = model.roll_out(some, time_s), roll_out(simulator, some, time_s)
        parts.append(
            compare_voltages(
                model, ours, truth.voltages, truth.start, _finished(truth), spreads - batch.start
            )
        )
        del ours
        if with_truth:
            with_truth(truth.voltages)
    return Comparison.joined(parts)


def mean_squared(difference: Complexes) -> Reals:
    """(scenario, time, bus) to (scenario,), over real and imaginary parts; NaN samples left out."""
    by_sample = (difference.real**2 + difference.imag**2).mean(axis=2) / 2
    return np.asarray(
        np.nansum(by_sample, axis=1) / np.maximum(np.isfinite(by_sample).sum(axis=1), 1)
    )


def _finished(rollouts: Rollouts) -> Flags:
    return np.array([outcome.status == "ok" for outcome in rollouts.outcomes])


def compare_voltages(
    model: Surrogate,
    ours: Rollouts,
    true: Complexes,
    true_start: Complexes,
    true_ok: Flags,
    spreads: int = 0,
    buses: Flags | slice = slice(None),
) -> Comparison:
    """At these `buses`, of scenarios that all have one operating point."""
    our_ok, spread = _finished(ours), np.full(len(true), np.nan)
    if len(model.ensemble):
        chosen = np.flatnonzero(our_ok[: max(spreads, 0)])
        spread[chosen] = ensemble_spread(ours, model.ensemble, chosen)
    voltages, true, true_start = (each[..., buses] for each in (ours.voltages, true, true_start))
    counted = outside_faults(ours.timelines, ours.time_s)
    return Comparison(
        mse=mean_squared(voltages - true),
        nothing_changes_mse=mean_squared(true - true_start[:, None]),
        operating_point_mse=mean_squared(true - ours.timelines[0].grid.operating_point[buses]),
        finished=our_ok & true_ok,
        wrong_status=our_ok != true_ok,
        inside=model.trust(ours).inside if model.envelope else np.zeros_like(our_ok),
        max_residual_pu=ours.traces.max_residual_pu,
        ranges=ours.traces.ranges[:, :, [LOWEST, HIGHEST]],
        gentle=is_gentle(ours),
        slipped=slips_poles(ours),
        error_table=np.column_stack(errors_between(voltages, true, true_start, counted)),
        spread=spread,
    )
