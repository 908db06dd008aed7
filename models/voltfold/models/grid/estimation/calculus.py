"""Linear operators on a window of `SAMPLES` even samples, with time counted in samples.

A window is compared with a model in integral form: angle = start + speed t + the double integral
of the modelled acceleration. `modes` see neither a constant nor a ramp, so the unknown start drops
out; and they are the shapes in which twice-integrated noise is uncorrelated.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline, make_lsq_spline

from voltfold.grid_cases.arrays import Reals

WINDOW_S, SAMPLES = 2.0, 101
STEP_S = WINDOW_S / (SAMPLES - 1)
MODES = 32  # up to about 8 Hz in a window of 2 s
DEGREE = 5
SMOOTH_PIECES = 45


class Calculus(NamedTuple):
    once: Reals  # (sample, sample) integrates from the first sample
    twice: Reals
    slope: Reals  # (sample, sample) differentiates, after smoothing
    modes: Reals  # (mode, sample) orthonormal
    gain: Reals  # (mode,) how `twice` scales white noise: about 1 / frequency^2
    in_phase: Reals  # (mode,) how it scales the mode itself: about -gain


def smooth_curve(times: Reals, values: Reals, pieces: int) -> BSpline:
    """The least-squares spline. Each piece gets an equal share of the samples."""
    inner = np.quantile(times, np.linspace(0, 1, pieces + 1))
    return make_lsq_spline(times, values, np.pad(inner, DEGREE, mode="edge"), DEGREE)


@cache
def calculus() -> Calculus:
    times, identity = np.arange(SAMPLES, dtype=float), np.eye(SAMPLES)
    curve = make_interp_spline(times, identity, DEGREE)
    once, twice = (curve.antiderivative(order)(times) for order in (1, 2))
    line = np.linalg.qr(np.c_[np.ones(SAMPLES), times])[0]
    shapes, gain, _ = np.linalg.svd(twice - line @ (line.T @ twice))
    modes = shapes.T[:MODES]
    slope = smooth_curve(times, identity, SMOOTH_PIECES).derivative()(times)
    return Calculus(once, twice, slope, modes, gain[:MODES], np.diag(modes @ twice @ modes.T))
