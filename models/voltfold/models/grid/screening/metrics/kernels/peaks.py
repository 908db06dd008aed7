"""The highest point of smooth curves, between their samples too."""

import math

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.models.grid.screening.metrics.kernels.curves import bend
from voltfold.models.grid.screening.metrics.kernels.jit import portable
from voltfold.models.grid.screening.metrics.kernels.records import Peaks


@portable
def fill_extremes(curves: Reals, times: int, centres: Reals, extremes: Reals) -> float:
    """Each curve's top, and minus its bottom. Gives the furthest that any is from its centre.

    No `centres` stand for 0.
    """
    tops, bottoms, furthest = extremes[0], extremes[1], 0.0
    for e in range(curves.shape[1]):
        tops[e] = bottoms[e] = -math.inf
    for t in range(times):
        for e in range(curves.shape[1]):
            value = curves[t, e]
            tops[e] = value if value > tops[e] else tops[e]
            bottoms[e] = -value if -value > bottoms[e] else bottoms[e]
    for e in range(curves.shape[1]):
        centre = centres[e] if len(centres) else 0.0
        furthest = max(furthest, max(tops[e] - centre, bottoms[e] + centre))
    return furthest


@portable
def note_peak(
    curves: Reals,
    sign: float,
    levels: Reals,
    only_in_reach: bool,
    extremes: Reals,
    time_s: Reals,
    spacing_s: Reals,
    inner: Indices,
    out: Peaks,
    k: int,
    peak: int,
) -> None:
    """Of `sign` times the curves, each less its level. No `levels` stand for 0.

    With `only_in_reach`, a third difference counts only if it is more than the way to the peak.
    """
    tops, top, span = extremes[0 if sign > 0 else 1], -math.inf, 0.0
    for e in range(curves.shape[1]):
        own = tops[e] - (sign * levels[e] if len(levels) else 0.0)
        if own > -math.inf:
            top, span = max(top, own), max(span, extremes[0, e] + extremes[1, e])
    best, element, sample, at_s, largest_third, rough_s = -math.inf, 0, 0, math.nan, 0.0, 0.0
    for e in range(curves.shape[1]):
        level = sign * levels[e] if len(levels) else 0.0
        # Between samples that resolve it, a curve rises by far less than a quarter of its span.
        if not tops[e] - level + (extremes[0, e] + extremes[1, e]) / 4 >= top > -math.inf:
            continue
        before = math.nan
        for t in range(len(time_s)):
            value, second = sign * curves[t, e] - level, sign * bend(curves, inner, t, e)
            third, before, offset = abs(second - before), second, 0.0
            if third > largest_third:
                for near in range(t - 2, t + 2):
                    if not only_in_reach or sign * curves[near, e] - level + third >= top:
                        largest_third, rough_s = third, spacing_s[t]
            if second < -1e-300:  # the top of the parabola through it and its neighbours
                slope = sign * (curves[t + 1, e] - curves[t - 1, e]) / 2
                # The ends of a piece have no parabola of their own.
                offset = min(max(-slope / second, inner[t - 1] / 2 - 1), 1 - inner[t + 1] / 2)
                value += offset * (slope + offset * second / 2)
            if value > best:
                best, element, sample, at_s = value, e, t, time_s[t] + offset * spacing_s[t]
    # A parabola is off by at most a 16th of the third difference, which is known only nearby.
    error = 0.0
    for t in range(max(sample - 1, 1), min(sample + 3, len(time_s)) if best > -math.inf else 0):
        third = abs(bend(curves, inner, t, element) - bend(curves, inner, t - 1, element))
        error = third / 16 if third / 16 > error else error
    out.value[k, peak] = best if best > -math.inf else math.nan
    out.element[k, peak], out.at_s[k, peak], out.error[k, peak] = element, at_s, error
    out.span[k, peak], out.third[k, peak] = span, largest_third
    out.third_spacing_s[k, peak] = rough_s
