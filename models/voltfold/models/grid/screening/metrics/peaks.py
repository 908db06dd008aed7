"""The extremes that the kernels found, and whether the samples resolve them."""

from typing import NamedTuple, Self

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.models.grid.screening.metrics.kernels.records import (
    CREST,
    NADIR,
    VM_MAX,
    VM_MIN,
    Peaks,
)

# A third difference of this share of the curves' range is a sine with about 11 samples a cycle.
ROUGH_SHARE = 0.1
SMALLEST_RANGE = 1e-4  # in the curves' unit; what moves less is in equilibrium


class Peak(NamedTuple):
    """Each (scenario,). The value is NaN where there is no sample."""

    value: Reals
    element: Indices
    at_s: Reals
    error: Reals  # of the interpolation

    @classmethod
    def of(cls, peaks: Peaks, which: int, sign: int = 1) -> Self:
        at = np.s_[:, which]
        return cls(sign * peaks.value[at], peaks.element[at], peaks.at_s[at], peaks.error[at])


def too_coarse_s(peaks: Peaks, noise_pu: Reals) -> Reals:
    """(scenario,) the least spacing at which the samples do not resolve a curve; else infinite.

    Ripples below the noise are none.
    """
    allowed = ROUGH_SHARE * np.maximum(peaks.span, SMALLEST_RANGE)
    allowed[:, [VM_MIN, VM_MAX]] += noise_pu[:, None]
    spacings_s = np.where(peaks.third > allowed, peaks.third_spacing_s, np.inf)
    return np.asarray(spacings_s[:, [VM_MIN, VM_MAX, NADIR, CREST]].min(axis=1))


def largest(values: Reals, axis: int | tuple[int, ...]) -> Reals:
    """NaN only where there is nothing else, and without a warning."""
    return np.asarray(np.fmax.reduce(values, axis=axis, initial=np.nan))


def place_of_largest(values: Reals, axis: int) -> Indices:
    if not values.shape[axis]:
        return np.zeros(np.delete(values.shape, axis), dtype=np.int64)
    return np.asarray(np.fmax(values, -np.inf).argmax(axis=axis))
