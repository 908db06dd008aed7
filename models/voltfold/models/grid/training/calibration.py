"""Scales a model's error estimate on runs that the fit which ran them had not seen."""

import math

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.models.grid.surrogate.card import Calibration
from voltfold.models.grid.surrogate.trust import LARGEST_ERROR, held_by
from voltfold.models.grid.training.comparison import Comparison
from voltfold.models.grid.training.envelope import widened

COVERAGE = 0.95
# Where one member alone is wrong, its error is nearly twice the spread of all.
SPREAD_FACTORS = np.geomspace(2, 16, 13)
SMALLEST_ERROR = 1e-4  # the integrator's
OUTSIDE_COST = 3 * LARGEST_ERROR  # a rollout that is outside is of far less use than a vague one


def calibrated(result: Comparison, in_mild_ranges: Flags) -> Calibration:
    """The tightest estimate that covers the error in `COVERAGE` of the runs, or in all of a few.

    The quantile is that of split conformal prediction.
    """
    error = np.maximum(result.errors.worse, result.wrong_status)
    checked = np.isfinite(result.spread) & ~result.slipped
    if not checked.any():  # no run ended well, so nothing is vouched for
        return Calibration(mild_error=1.0, least_error=1.0)
    count, spread = int(checked.sum()), result.spread[checked]
    rank = min(math.ceil(COVERAGE * (count + 1)), count) - 1
    unexplained = error[checked] ** 2 - (SPREAD_FACTORS[:, None] * spread) ** 2
    usual = max(float(np.median(error[checked])), SMALLEST_ERROR)
    least = np.sqrt(np.maximum(np.sort(unexplained, axis=1)[:, rank], usual**2))
    bounds = np.hypot(least[:, None], SPREAD_FACTORS[:, None] * spread)
    best = np.where(bounds > LARGEST_ERROR, OUTSIDE_COST, bounds).mean(axis=1).argmin()
    mild = in_mild_ranges & result.gentle & result.finished
    return Calibration(
        mild_error=float(error[mild].max(initial=np.median(bounds[best]))),
        least_error=float(least[best]),
        spread_factor=float(SPREAD_FACTORS[best]),
        runs=count,
    )


def worst_held(result: Comparison, limits: Reals) -> Calibration:
    """For a model with no ensemble: the largest error within its envelope, for all scenarios."""
    held = held_by(limits, result.ranges) & result.finished & ~result.slipped
    worst = float(result.error[held].max(initial=SMALLEST_ERROR))
    return Calibration(mild_error=worst, runs=int(held.sum()))


def within_the_others(ranges: Reals) -> Flags:
    """(run,) whether it would have kept to an envelope that was made without it."""
    padded = np.sort(np.r_[ranges, np.zeros_like(ranges[:1])] * [-1, 1], axis=0)
    limits = widened(padded[-2] * [-1, 1])
    return held_by(limits, ranges)
