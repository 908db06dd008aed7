"""A model's scores on its grid's held-out scenarios, and the envelope that they vouch for."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.scenarios.scenario import sample_times
from voltfold.models.grid.surrogate.card import Score, Validation
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.grid.training.budget import calibration_runs, held_out_per_family
from voltfold.models.grid.training.calibration import calibrated
from voltfold.models.grid.training.comparison import Comparison, compare, mean_squared
from voltfold.models.grid.training.envelope import GOOD_ERROR, envelope_limits
from voltfold.models.grid.training.held_out import STARTS, held_out_scenarios
from voltfold.models.grid.training.simulated import VALIDATION
from voltfold.models.progress import Progress

SAMPLE_S = 0.1


def validate(
    model: Surrogate, horizon_s: float, progress: Progress
) -> tuple[Surrogate, Validation]:
    """The set depends on the grid alone, so the scores of two models of a grid can be compared."""
    grid, time_s = model.grid, sample_times(horizon_s, SAMPLE_S)
    families = held_out_scenarios(
        grid, (VALIDATION,), held_out_per_family(grid), events=model.architecture != "dense"
    )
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
            score_linearised if name == STARTS else None,
            spreads=calibration_runs(grid),
        )
        for (name, scenarios), part in zip(families.items(), parts, strict=True)
    }
    scores = {
        name: score_of(result, np.concatenate(linearised_mse) if name == STARTS else None)
        for name, result in results.items()
    }
    overall = Comparison.joined(list(results.values()))
    limits = envelope_limits(overall, GOOD_ERROR)
    report = Validation(
        scores=scores,
        typical_error=overall.typical_error,
        horizon_s=horizon_s,
        calibration=calibrated(overall) if len(model.ensemble) else None,
    )
    return replace(model, envelope=Envelope.of(limits, report)), report


def score_of(result: Comparison, linearised_mse: Reals | None) -> Score:
    def mean(values: Reals) -> float:
        return float(values[result.finished].sum() / max(result.finished.sum(), 1))

    return Score(
        scenarios=int(result.finished.sum()),
        wrong_status=int(result.wrong_status.sum()),
        mse=mean(result.mse),
        nothing_changes_mse=mean(result.nothing_changes_mse),
        operating_point_mse=mean(result.operating_point_mse),
        linearised_mse=None if linearised_mse is None else mean(linearised_mse),
        max_residual_pu=float(result.max_residual_pu.max()),
        worst_error=float(result.relative_error.max()),
    )
