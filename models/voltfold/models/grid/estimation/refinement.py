"""Fits the decoder's z_e to a window, allowing for what the decoder may have wrong.

The damping is a small term beside the power's, and is told by the slowest modes. So a slight error
in a bend, or a set point that has moved, shifts k_p and tau_p by far more than the noise does, and
leaves next to no misfit. Both are nuisance parameters of a Bayesian linear regression.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices.learned.neural_droop import DP, W
from voltfold.models.grid.estimation.calculus import MODES, SAMPLES, calculus
from voltfold.models.grid.estimation.least_squares import INPUTS, SMALLEST_RATE, SPACING_S, WEIGHTS
from voltfold.models.hybrid.system import OBSERVED, Windows

TO_LOG_PARAMETERS = np.array([[1.0, -1.0], [0.0, -1.0]])  # from ln a and ln b
# A bend's slope may be off by `SLOPE_ERROR` from these on, where training has few runs, and by far
# less near equilibrium. In pu of the rating and in rad/s.
FAR_SIGNALS, SLOPE_ERROR = np.array([4.0, 0.7]), 0.2
KNOTS = 2.0 ** np.arange(-3, 2.1, 0.5)  # where that error may change, as shares of `FAR_SIGNALS`
SCATTER_SHARE = 3e-4  # of the swing: what those ramps cannot follow, even with no noise
STEP_ODDS = 20.0  # before the window is seen. Generous, as a step that is overlooked costs most
STEP_PU = 0.005  # of the rating: the expected size of a set-point step that nobody reported
STEPS = np.arange(SAMPLES) >= np.arange(0, SAMPLES - 1, 5)[:, None]  # (start, sample)
# A step is reported if it is this many deviations large, and this share of the power's swing.
STEP_DEVIATIONS, STEP_SHARE = 5.0, 0.003


class Refinement(NamedTuple):
    log_rates: Reals  # (source, 2)
    deviation: Reals  # (source, parameter) relative
    stepped: Flags  # (source,) its set point is not the grid's


def refine_rates(
    windows: Windows, terms: Reals, lively: Flags, start: Reals, noise: float
) -> Refinement:
    """`terms` (piece, source, 2, mode) are the decoder's; only `lively` pieces are fitted.

    The encoder's ln z_e, `start`, serves as a weak prior, with a deviation of its own size.
    """
    rates, operators = np.exp(start), calculus()
    inputs, spacing_s, weights, observed = (
        windows[key].numpy().reshape(*lively.shape, *windows[key].shape[1:])
        for key in (INPUTS, SPACING_S, WEIGHTS, OBSERVED)
    )
    angle = observed[..., :MODES]
    scatter = np.hypot(noise, SCATTER_SHARE * angle.std(axis=2, keepdims=True))
    scale = -(spacing_s**2 * weights[..., :MODES] / scatter)[:, :, None]
    integral = (operators.modes @ operators.twice).T
    bends = [
        rates[:, k, None, None] * scale * (_bend_errors(inputs[..., signal], far) @ integral)
        for k, (signal, far) in enumerate(zip((DP, W), FAR_SIGNALS, strict=True))
    ]
    # Every coefficient is scaled to a prior of 0 +- 1.
    design = np.concatenate([terms * rates[..., None] / scatter[..., None], *bends], axis=2)
    counted = design * lively[..., None, None]
    residual = angle / scatter - design[:, :, :2].sum(axis=2)
    covariance = np.linalg.inv((counted @ counted.mT).sum(axis=0) + np.eye(design.shape[2]))
    mean = np.einsum("skl,pslm,psm->sk", covariance, counted, residual, optimize=True)
    residual -= np.einsum("sk,pskm->psm", mean, design)

    # The same fit with one step more, for each start in each piece: (piece, source, start).
    steps = STEP_PU * rates[:, :1, None] * scale * (STEPS @ integral)
    overlap = steps @ counted.mT
    leak = overlap @ covariance
    information = 1 + np.maximum((steps**2).sum(axis=3) - (leak * overlap).sum(axis=3), 0)
    size = (steps @ residual[..., None])[..., 0] / information
    swing_pu = inputs[..., DP].std(axis=2, keepdims=True)
    least = np.maximum(STEP_DEVIATIONS * information**-0.5, STEP_SHARE * swing_pu / STEP_PU)

    # Bayesian model averaging, over all of those and the fit with no step.
    log_odds = (size**2 * information - np.log(information)) / 2
    log_odds = log_odds.swapaxes(0, 1) + np.log(STEP_ODDS / size[:, 0].size)
    chance = softmax(np.c_[log_odds.reshape(len(rates), -1), np.zeros(len(rates))], axis=1)
    chance, leak = chance[:, :-1].reshape(log_odds.shape).swapaxes(0, 1), leak[..., :2]
    shift = np.einsum("psj,psjk->sk", chance * size, leak)
    spread = np.einsum("psj,psjk,psjl->skl", chance * (size**2 + 1 / information), leak, leak)
    covariance = covariance[:, :2, :2] + spread - shift[:, None] * shift[..., None]
    fitted = np.maximum(rates * (1 + mean[:, :2] - shift), SMALLEST_RATE / 10)
    slopes = TO_LOG_PARAMETERS * (rates / fitted)[:, None]
    return Refinement(
        np.log(fitted),
        np.sqrt(np.abs(np.einsum("sik,skl,sil->si", slopes, covariance, slopes))),
        (np.abs(size) > least).any(axis=(0, 2)),
    )


def _bend_errors(signal: Reals, far: float) -> Reals:
    """(..., knot, sample): a ramp from each knot outwards, on each side of equilibrium."""
    knots, slopes = far * KNOTS[:, None], SLOPE_ERROR * np.minimum(KNOTS[:, None], 1) ** 3
    sides = (np.maximum(sign * signal[..., None, :] - knots, 0) * slopes for sign in (1, -1))
    return np.concatenate(list(sides), axis=-2)
