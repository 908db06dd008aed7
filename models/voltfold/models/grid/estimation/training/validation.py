"""Scores a fleet model on held-out runs over ranges of parameters, and sets its envelope."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.estimation.model import MARGINS, RANGES
from voltfold.models.grid.estimation.settings import FleetSettings, Ranges
from voltfold.models.grid.estimation.training.population import (
    Trials,
    draw_parameters,
    draw_trials,
    forced_starts,
    turned_starts,
    with_parameters,
)
from voltfold.models.grid.surrogate.card import Validation
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.grid.training.comparison import Comparison, compare, compare_voltages
from voltfold.models.grid.training.held_out import held_out_scenarios
from voltfold.models.grid.training.simulated import VALIDATION
from voltfold.models.grid.training.validation import (
    SAMPLE_S,
    ordinary_limits,
    overall_and_ordinary,
    score_of,
)
from voltfold.models.progress import Progress

HORIZON_S = 10.0
PER_FAMILY = 100
COVERAGE, COVERAGE_DEVIATIONS = 0.95, 1.96
LARGE_SWINGS = partial(turned_starts, up_to_degree=10)


@dataclass(frozen=True, eq=False)
class Validated:
    model: Surrogate
    validation: Validation
    parameter_error: float
    refined_parameter_error: float


def held_out_count(settings: FleetSettings) -> int:
    """Scenarios in each family. A model that was trained in a hurry is validated in one."""
    return min(PER_FAMILY, settings.runs // 4)


def estimate_all(model: Surrogate, trials: Trials, *, refine: bool) -> tuple[Reals, Reals]:
    """Parameters and their relative deviations, each (run, source, parameter)."""
    found = [model.estimate(window, refine=refine) for window in trials.windows]
    return np.array([e.parameters for e in found]), np.array([e.relative_deviation for e in found])


def parameter_error(estimated: Reals, trials: Trials) -> float:
    return float(np.abs(estimated / trials.parameters - 1).mean())


def forecast(model: Surrogate, trials: Trials, *, refine: bool) -> Comparison:
    scenarios = [Scenario(history=window, refine=refine) for window in trials.windows]
    ours = model.fine.roll_out(scenarios, trials.future_s)
    finished = np.ones(len(scenarios), dtype=bool)
    return compare_voltages(model, ours, trials.future, trials.future[:, 0], finished)


def validate_fleet(
    model: Surrogate, ranges: Ranges, noise_pu: float, progress: Progress, count: int
) -> Validated:
    """The set depends on the grid, the ranges and the noise alone, so two models can share it."""
    grid, rng = model.grid, np.random.default_rng((VALIDATION, 1))
    bounds = torch.tensor(list(dict(ranges).values()), dtype=torch.float64)
    weights = model.weights | {RANGES: bounds, MARGINS: torch.zeros(2)}
    model = Surrogate(grid, model.architecture, weights)

    progress.report(0, "validating")
    trials = draw_trials(grid, ranges, noise_pu, 2 * count, (VALIDATION, 2))
    read, fitted = (estimate_all(model, trials, refine=refine) for refine in (False, True))
    results = {"continued histories": forecast(model, trials, refine=True)}
    families = {"mild starts": forced_starts(grid, count, rng)}
    families |= held_out_scenarios(grid, (VALIDATION,), count)
    for k, (name, scenarios) in enumerate(families.items()):
        progress.report(0.5 + 0.5 * k / len(families), "validating")
        values = draw_parameters(grid, ranges, len(scenarios), rng)
        # Uniform draws would next to never reach the ends of the ranges, which are vouched for too.
        ends = np.where(values > bounds.numpy().mean(axis=1), *bounds.numpy().T[::-1])
        values = np.where(rng.random(values.shape) < 0.25, ends, values)
        scenarios = with_parameters(grid, scenarios, values)
        results[name] = compare(model.fine, scenarios, sample_times(HORIZON_S, SAMPLE_S))

    overall, ordinary = overall_and_ordinary(results)
    # Noise hides the decoder's own error, and the swings that it was trained on keep it small.
    clean = draw_trials(grid, ranges, 0, count, (VALIDATION, 3), LARGE_SWINGS)
    margin = max(_margin(*fitted, trials), _margin(*estimate_all(model, clean, refine=True), clean))
    margins = torch.tensor([_margin(*read, trials), margin])
    validation = Validation(
        scores={name: score_of(result, None) for name, result in results.items()},
        typical_error=ordinary.typical_error,
        horizon_s=HORIZON_S,
    )
    envelope = Envelope.of(ordinary_limits(overall, ordinary), validation)
    return Validated(
        replace(model, weights=weights | {MARGINS: margins}, envelope=envelope),
        validation,
        parameter_error(read[0], trials),
        parameter_error(fitted[0], trials),
    )


def _margin(estimated: Reals, deviation: Reals, trials: Trials) -> float:
    """What must be added to the deviations, in quadrature, for their 95% intervals to be that.

    The decoder's own error shows most where the noise matters least, so each quarter of the
    estimates, from the surest to the least sure, must be covered by itself.
    """
    needed = (np.log(estimated / trials.parameters) / COVERAGE_DEVIATIONS) ** 2 - deviation**2
    quarters = np.array_split(needed.ravel()[deviation.argsort(axis=None)], 4)
    return float(np.sqrt(max(0, *(np.quantile(quarter, COVERAGE) for quarter in quarters))))
