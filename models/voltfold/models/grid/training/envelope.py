"""The ranges of the sources' signals that a model's good runs vouch for."""

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.surrogate.card import BAD_ERROR
from voltfold.models.grid.training.comparison import Comparison

# A run vouches for the signals that it passed through if its relative error is below `GOOD_ERROR`.
# The envelope then shrinks until it holds next to no run that is badly wrong.
GOOD_ERROR, BAD_SHARE = 0.02, 0.002
MARGIN = 0.1  # of a range's width, on both sides
SMALLEST_MARGIN = 1e-3


def envelope_limits(result: Comparison, good_error: float) -> Reals:
    """(signal, 2): the box around the good runs, less the wildest if it holds bad ones."""
    error, ranges = result.relative_error, result.ranges
    good, bad = ranges[result.finished & (error < good_error)], ranges[error > BAD_ERROR]
    usual = np.median(good[:, :, 1] - good[:, :, 0], axis=0) if len(good) else 0
    wildness = ((good[:, :, 1] - good[:, :, 0]) / (usual + SMALLEST_MARGIN)).max(axis=1, initial=0)
    good = good[np.argsort(wildness)]
    while True:
        low, high = good[:, :, 0].min(axis=0, initial=0), good[:, :, 1].max(axis=0, initial=0)
        low, high = widened(np.c_[low, high], SMALLEST_MARGIN if len(good) else 1e-9).T
        held = ((bad[:, :, 0] >= low) & (bad[:, :, 1] <= high)).all(axis=1)
        if held.sum() <= BAD_SHARE * len(good) or not len(good):
            return np.stack([low, high], axis=-1)
        good = good[: int(0.97 * len(good))]


def widened(limits: Reals, least: float = SMALLEST_MARGIN) -> Reals:
    return np.asarray(limits + (MARGIN * np.diff(limits) + least) * [-1, 1])
