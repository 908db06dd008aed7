"""The highest point of smooth curves, between their samples too."""

from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.models.grid.screening.metrics.samples import Samples

# A third difference of this share of the curves' range is a sine with about 11 samples a cycle.
ROUGH_SHARE = 0.1
SMALLEST_RANGE = 1e-4  # in the curves' unit; what moves less is in equilibrium


class Peak(NamedTuple):
    """Each (scenario,). The value is NaN where there is no sample."""

    value: Reals
    element: Indices
    at_s: Reals
    error: Reals  # of the interpolation
    rough: Flags  # the samples are too far apart to be sure of it


def highest(curves: Reals, samples: Samples, noise: Reals | float = 0.0) -> Peak:
    """Of (scenario, element, time), in which NaN does not count. Ripples below `noise` are none."""
    count = len(curves)
    peak = Peak(
        np.full(count, np.nan),
        np.zeros(count, dtype=np.int64),
        np.full(count, np.nan),
        np.zeros(count),
        np.zeros(count, dtype=bool),
    )
    tops = largest(curves, axis=2)
    ranges = tops - np.fmin.reduce(curves, axis=2)
    # Between samples that resolve it, a curve rises by far less than a quarter of its range.
    scenario, element = np.nonzero(tops + ranges / 4 >= largest(tops, axis=1)[:, None])
    if not len(scenario):
        return peak
    values, at_s, thirds = _vertices(curves[scenario, element], samples)
    each = np.arange(len(values))
    sample = place_of_largest(values, axis=1)
    order = np.lexsort((-values[each, sample], scenario))
    best = order[np.r_[True, np.diff(scenario[order]) > 0]]
    won, sample = scenario[best], sample[best]
    peak.value[won], peak.at_s[won] = values[best, sample], at_s[best, sample]
    peak.element[won] = element[best]
    # A parabola is off by at most a 16th of the third difference, which is known only nearby.
    nearby = (sample[:, None] + np.arange(-1, 3)).clip(0, curves.shape[2])
    peak.error[won] = np.nan_to_num(largest(thirds[best[:, None], nearby], axis=1)) / 16
    allowed = ROUGH_SHARE * np.fmax(largest(ranges, axis=1), SMALLEST_RANGE) + noise
    peak.rough[scenario[largest(thirds, axis=1) > allowed[scenario]]] = True
    return peak


def lowest(curves: Reals, samples: Samples, noise: Reals | float = 0.0) -> Peak:
    peak = highest(-curves, samples, noise)
    return peak._replace(value=-peak.value)


def largest(values: Reals, axis: int | tuple[int, ...]) -> Reals:
    """NaN only where there is nothing else, and without a warning."""
    return np.asarray(np.fmax.reduce(values, axis=axis, initial=np.nan))


def place_of_largest(values: Reals, axis: int) -> Indices:
    if not values.shape[axis]:
        return np.zeros(np.delete(values.shape, axis), dtype=np.int64)
    return np.asarray(np.fmax(values, -np.inf).argmax(axis=axis))


def _vertices(curves: Reals, samples: Samples) -> tuple[Reals, Reals, Reals]:
    """Near each sample, the top of the parabola through it and its neighbours, and its time.

    Also the size of the third differences, (curve, time + 1): one on each side of a sample.
    """
    bends = samples.bends(curves)
    slopes = np.gradient(curves, axis=1)
    back, forth = np.full((2, len(samples.time_s)), 0.5)
    back[samples.firsts + 1] = forth[samples.lasts - 1] = 1  # the ends have no parabola
    arched = bends < -1e-300
    offsets = np.where(arched, np.clip(-slopes / np.where(arched, bends, -1), -back, forth), 0)
    values = curves + np.where(arched, offsets * (slopes + offsets * bends / 2), 0)
    thirds = np.abs(np.diff(bends, axis=1, prepend=np.nan, append=np.nan))
    return values, samples.time_s + offsets * samples.spacing_s, thirds
