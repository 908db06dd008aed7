"""Bayesian linear regression on a playback's residuals, which are far from white noise.

What a model has wrong shows at the swing's own frequencies, and so does noise that has passed
through the unit. So each band of frequencies is weighed by the variance that the fit leaves there.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import softmax

from voltfold.grid_cases.arrays import Complexes, Indices, Reals

NARROWEST_BAND, BAND_RATIO = 8, 1.6  # in cosine modes
REWEIGHTINGS = 3
NOISE_GAIN = 4.0  # in variance: about the most that a band gets of the noise on the current
COHERENT_MODES = 16
LEAST_SHARE = 1e-3  # of the source's movement: no residual counts as smaller
STEP_STARTS, STEP_SHARE = 16, 0.005  # of a set-point step that nobody reported; of the rating
STEP_ODDS = 1.0  # before the window is seen
STEP_DEVIATIONS = 5.0  # from which a step counts as found


class Posterior(NamedTuple):
    mean: Reals
    covariance: Reals
    error_pu: float  # the RMS residual where it was linearised
    left_pu: float  # and at the mean
    step_share: float  # of the rating: the set-point step that was found, or 0
    cost: float  # minus twice the logarithm of the evidence, less a constant


def regress(
    slopes: Complexes,
    errors: Complexes,
    at: Reals,
    step_answer: Complexes,
    movement_pu: float,
    noise_pu: float,
) -> Posterior:
    """`errors` (row,) have `slopes` (row, coordinate) `at` a vector whose prior is standard normal.

    `step_answer` (row,) is what a step of the set point by the rating, at the start, adds to them.
    """
    count, size = slopes.shape
    delays, firsts, widths = _layout(count)
    steps = STEP_SHARE * np.append(step_answer, 0)[delays]
    table = np.column_stack([slopes @ at - errors, slopes, steps])
    modes = dct(np.stack([table.real, table.imag]), axis=1, norm="ortho").reshape(2 * count, -1)
    observed, design = modes[:, 0], modes[:, 1 : 1 + size]
    error_pu = float(np.sqrt(np.mean(np.abs(errors) ** 2)))
    floor = (LEAST_SHARE * movement_pu) ** 2
    variance = np.full(2 * count, error_pu**2 + floor)
    for _ in range(REWEIGHTINGS):
        weighted = design / variance[:, None]
        covariance = np.linalg.inv(design.T @ weighted + np.eye(size))
        gain = weighted @ covariance
        mean = observed @ gain
        left, used = observed - design @ mean, variance
        freedom = widths - np.add.reduceat((gain * design).sum(axis=1), firsts)
        variance = (np.add.reduceat(left**2, firsts) / freedom.clip(min=1) + floor).repeat(widths)

    cost = (np.log(used) + left**2 / used).sum() + mean @ mean - np.linalg.slogdet(covariance)[1]

    # A model's errors are not independent from mode to mode, as noise is: all may pull one way.
    systematic = (used - floor - NOISE_GAIN * noise_pu**2).clip(min=0)
    covariance += (gain.T * (COHERENT_MODES * systematic)) @ gain

    # A set point that has moved leaves little misfit, and shifts the damping by far more than the
    # noise does. So the fit is averaged with those that have one step more, by their evidence.
    steps = modes[:, 1 + size :]
    leaks = steps.T @ gain
    information = 1 + (steps * (steps - design @ leaks.T) / used[:, None]).sum(axis=0).clip(min=0)
    sizes = (left / used) @ steps / information
    log_odds = (sizes**2 * information - np.log(information)) / 2 + np.log(STEP_ODDS / STEP_STARTS)
    chances = softmax(np.append(log_odds, 0))[:-1]
    shift = (chances * sizes) @ leaks
    covariance += (leaks.T * chances * (sizes**2 + 1 / information)) @ leaks - np.outer(
        shift, shift
    )
    found = np.abs(sizes) * (sizes**2 * information > STEP_DEVIATIONS**2)
    left_pu = float(np.sqrt(left @ left / count))
    return Posterior(
        mean - shift, covariance, error_pu, left_pu, STEP_SHARE * found[chances.argmax()], cost
    )


@lru_cache(maxsize=64)
def _layout(count: int) -> tuple[Indices, Indices, Indices]:
    """For each row and step, the rows since that step, or -1; and each band's start and width."""
    delays = np.arange(count)[:, None] - np.arange(STEP_STARTS) * count // STEP_STARTS
    edges = [0]
    while (edge := max(edges[-1] + NARROWEST_BAND, int(edges[-1] * BAND_RATIO))) < 0.8 * count:
        edges.append(edge)
    firsts = np.r_[edges, np.add(edges, count)]
    return delays.clip(min=-1), firsts, np.diff(firsts, append=2 * count)
