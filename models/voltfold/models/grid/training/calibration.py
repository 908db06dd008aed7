"""Scales a model's error estimate on runs that the fit which ran them had not seen."""

import math

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.surrogate.card import Calibration
from voltfold.models.grid.surrogate.trust import is_mild
from voltfold.models.grid.training.comparison import Comparison

COVERAGE = 0.95
# Where one member alone is wrong, its error is this many times the spread of all.
SPREAD_FACTOR = 2.0
SMALLEST_ERROR = 1e-4  # the integrator's


def calibrated(result: Comparison, limits: Reals) -> Calibration:
    """By split conformal prediction: the usual error and the ensemble's spread are scaled alike,
    until the estimate covers the error in `COVERAGE` of the runs, or in all of a few."""
    error = np.maximum(result.errors.worse, result.wrong_status)
    checked = np.isfinite(result.spread)
    if not checked.any():  # no run ended well, so nothing is vouched for
        return Calibration(mild_error=1.0, least_error=1.0)
    usual = max(float(np.median(error[checked])), SMALLEST_ERROR)
    unscaled = np.hypot(usual, SPREAD_FACTOR * result.spread[checked])
    scale = max(1.0, _conformal_quantile(error[checked] / unscaled))
    stayed = (
        (limits[:, 0] <= result.ranges[..., 0]) & (result.ranges[..., 1] <= limits[:, 1])
    ).all(axis=1)
    mild = is_mild(stayed, result.swing_cosine) & result.finished
    return Calibration(
        mild_error=float(error[mild].max(initial=scale * np.median(unscaled))),
        least_error=scale * usual,
        spread_factor=scale * SPREAD_FACTOR,
        runs=int(checked.sum()),
    )


def _conformal_quantile(scores: Reals) -> float:
    return float(np.sort(scores)[min(math.ceil(COVERAGE * (len(scores) + 1)), len(scores)) - 1])
