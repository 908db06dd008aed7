"""The ranges of the sources' signals that a model's good runs vouch for."""

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.surrogate.card import BAD_ERROR
from voltfold.models.grid.training.comparison import Comparison

# A run vouches for the signals that it passed through if its error is below `GOOD_ERROR`.
GOOD_ERROR = 0.02
# The envelope holds no run that is worse. That is short of `BAD_ERROR`, as others lie between runs.
WORST_HELD_ERROR = BAD_ERROR / 2
MARGIN = 0.1  # of a range's width, on both sides
SMALLEST_MARGIN = 1e-3


def envelope_limits(result: Comparison, good_error: float) -> Reals:
    """(signal, 2): the box around the good runs, cut back until it holds no bad one."""
    good = result.ranges[result.finished & (result.error < good_error)]
    box = np.c_[good[..., 0].min(axis=0, initial=0), good[..., 1].max(axis=0, initial=0)]
    limits = widened(box, SMALLEST_MARGIN if len(good) else 1e-9)
    return cut_back(limits, result, max(good_error, WORST_HELD_ERROR))


def cut_back(limits: Reals, result: Comparison, worst_error: float) -> Reals:
    """Each run that is worse is cut off, at the one side that costs the fewest other runs."""
    outward = np.array([-1, 1])
    error, reaches = result.error, (result.ranges * outward).reshape(len(result.ranges), -1)
    sides, good = (limits * outward).ravel(), reaches[error <= worst_error]
    bad = np.flatnonzero((error > worst_error) & ~result.slipped)  # a slip is outside in any case
    for reach in reaches[bad[error[bad].argsort(kind="stable")]]:
        if (reach <= sides).all() and (reach > 0).any():
            good, cuts = good[(good <= sides).all(axis=1)], (1 - MARGIN) * reach
            lost = np.where(reach > 0, (good > cuts).sum(axis=0), np.inf)
            side = np.lexsort((-reach / sides, lost))[0]
            sides[side] = cuts[side]
    return np.asarray(sides.reshape(-1, 2) * outward)


def widened(limits: Reals, least: float = SMALLEST_MARGIN) -> Reals:
    return np.asarray(limits + (MARGIN * np.diff(limits) + least) * [-1, 1])
