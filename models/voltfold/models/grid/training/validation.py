"""A model's scores on its grid's held-out scenarios, and the envelope that they vouch for."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.surrogate.card import Score, Validation
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope, held_by
from voltfold.models.grid.training.calibration import calibrated, worst_held
from voltfold.models.grid.training.comparison import Comparison, compare, mean_squared
from voltfold.models.grid.training.envelope import (
    GOOD_ERROR,
    WORST_HELD_ERROR,
    cut_back,
    envelope_limits,
)
from voltfold.models.grid.training.held_out import STARTS, held_out_scenarios
from voltfold.models.grid.training.near_critical import NEAR_CRITICAL
from voltfold.models.grid.training.run_counts import calibration_runs, held_out_per_family
from voltfold.models.grid.training.simulated import VALIDATION
from voltfold.models.progress import Progress

SAMPLE_S = 0.1
MILD_FACTOR = 2.0  # a mild run is at most this many times worse than the worst ordinary one


def validate(
    model: Surrogate,
    horizon_s: float,
    progress: Progress,
    families: dict[str, list[Scenario]] | None = None,
) -> tuple[Surrogate, Validation]:
    """The usual set depends on the grid alone, so two models' scores can be compared."""
    grid, time_s = model.grid, sample_times(horizon_s, SAMPLE_S)
    linearised = STARTS if families is None else None  # it has only the grid's own parameters
    families = families or held_out_scenarios(
        grid, (VALIDATION,), held_out_per_family(grid), events=model.architecture != "dense"
    )
    # A short horizon ends before the last events of the longest sweeps.
    families = {
        name: [each for each in family if all(event.at_s < horizon_s for event in each.events)]
        for name, family in families.items()
    }
    parts = progress.shared(*map(len, families.values()))
    linearised_mse: list[Reals] = []

    def score_linearised(truth: Complexes) -> None:
        linear = linearise_devices(grid).rollout(np.nan_to_num(truth[:, 0]), time_s)
        linearised_mse.append(mean_squared(linear - truth))

    results = {
        name: compare(
            model.fine,
            scenarios,
            time_s,
            part,
            score_linearised if name == linearised else None,
            spreads=calibration_runs(grid),
        )
        for (name, scenarios), part in zip(families.items(), parts, strict=True)
    }
    scores = {
        name: score_of(result, np.concatenate(linearised_mse) if name == linearised else None)
        for name, result in results.items()
    }
    overall, ordinary = overall_and_ordinary(results)
    limits = mild = ordinary_limits(overall, ordinary)
    calibration = worst_held(overall, limits)
    if len(model.ensemble):
        usual = worst_held(ordinary.among(ordinary.gentle), mild).mild_error
        mild = cut_back(mild, overall.among(overall.gentle), MILD_FACTOR * usual)
        limits = envelope_limits(overall, GOOD_ERROR)  # the ensemble checks what lies that far out
        calibration = calibrated(overall, held_by(mild, overall.ranges))
    report = Validation(
        scores=scores,
        typical_error=ordinary.typical_error,
        horizon_s=horizon_s,
        calibration=calibration,
    )
    return replace(model, envelope=Envelope.of(limits, report, mild)), report


def overall_and_ordinary(results: dict[str, Comparison]) -> tuple[Comparison, Comparison]:
    """All families' runs, and those that are not near-critical."""
    ordinary = [result for name, result in results.items() if name not in NEAR_CRITICAL]
    return Comparison.joined(list(results.values())), Comparison.joined(ordinary)


def ordinary_limits(overall: Comparison, ordinary: Comparison) -> Reals:
    """Near-critical runs can narrow these, but never widen them."""
    return cut_back(envelope_limits(ordinary, GOOD_ERROR), overall, WORST_HELD_ERROR)


def score_of(result: Comparison, linearised_mse: Reals | None) -> Score:
    scored = result.finished & ~result.slipped

    def mean(values: Reals) -> float:
        return float(values[scored].sum() / max(scored.sum(), 1))

    return Score(
        scenarios=int(scored.sum()),
        wrong_status=int(result.wrong_status.sum()),
        mse=mean(result.mse),
        nothing_changes_mse=mean(result.nothing_changes_mse),
        operating_point_mse=mean(result.operating_point_mse),
        linearised_mse=None if linearised_mse is None else mean(linearised_mse),
        max_residual_pu=float(result.max_residual_pu.max()),
        worst_error=float(result.relative_error[~result.slipped].max(initial=0)),
    )
