"""How far the voltages stay above a recovery envelope."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.criteria import EnvelopePoint
from voltfold.models.grid.screening.metrics.curves import Curves
from voltfold.models.grid.screening.metrics.fault_dips import fault_periods
from voltfold.models.grid.screening.metrics.metric import Metric, named
from voltfold.models.grid.screening.metrics.peaks import largest, place_of_largest
from voltfold.models.grid.screening.metrics.samples import JUST_BEFORE_S, Samples

Spans = tuple[tuple[float, float], ...]  # from and until


def envelope_margin(
    curves: Curves,
    scenarios: Sequence[Scenario],
    buses: Sequence[str],
    points: Sequence[EnvelopePoint],
    error_pu: Reals,
) -> Metric:
    """The least of a voltage less the envelope, which starts anew as each fault clears."""
    samples, groups = curves.samples, defaultdict(list)
    for k, scenario in enumerate(scenarios):
        groups[_spans_s(scenario)].append(k)
    value, low, at_s = np.full((3, len(scenarios)), np.nan)
    element = np.zeros(len(scenarios), dtype=np.int64)
    for spans_s, members in groups.items():
        time_s, vm_pu = _corners_s(spans_s, points, samples), curves.vm_pu[members]
        # What a curve can hide between two samples.
        hidden_pu = np.nan_to_num(np.abs(samples.bends(vm_pu))) / 8
        lows_pu = np.concatenate([vm_pu - hidden_pu, samples.interpolated(vm_pu, time_s)], axis=2)
        vm_pu = np.concatenate([vm_pu, lows_pu[..., len(samples.time_s) :]], axis=2)
        time_s = np.r_[samples.time_s, time_s]
        floor_pu = _floor_pu(spans_s, points, time_s)
        below_pu = (floor_pu - vm_pu).reshape(len(members), -1)
        element[members], sample = np.divmod(place_of_largest(below_pu, axis=1), len(time_s))
        value[members], at_s[members] = -largest(below_pu, axis=1), time_s[sample]
        # Where the envelope rises after the run, only voltages that are above all of it are safe.
        last_pu = np.fmin.reduce(curves.vm_pu[members, :, -1], axis=1)
        later_pu = [p.vm_pu for p in points if spans_s[-1][0] + p.after_s > samples.time_s[-1]]
        low[members] = np.fmin(
            -largest(floor_pu - lows_pu, axis=(1, 2)), last_pu - max(later_pu, default=np.nan)
        )
    high = np.where(np.isnan(value), np.inf, value + error_pu)
    return Metric(value, low - error_pu, high, named(buses, element), at_s + 0 * value)


def envelope_pu(scenario: Scenario, points: Sequence[EnvelopePoint], time_s: Reals) -> Reals:
    """NaN where it asks for nothing."""
    return _floor_pu(_spans_s(scenario), points, time_s)


def _spans_s(scenario: Scenario) -> Spans:
    """From the first event, and from each clearing, until the next fault."""
    periods = fault_periods([event for event in scenario.events if isinstance(event, Fault)])
    first_s = round(min((event.at_s for event in scenario.events), default=0), TIME_DECIMALS)
    starts_s = first_s, *(until_s for _, until_s, _ in periods)
    return tuple(zip(starts_s, (*(from_s for from_s, *_ in periods), np.inf), strict=True))


def _corners_s(spans_s: Spans, points: Sequence[EnvelopePoint], samples: Samples) -> Reals:
    """Both sides of each, as the envelope may jump there."""
    corners_s = np.add.outer([from_s for from_s, _ in spans_s], [p.after_s for p in points])
    time_s = np.add.outer(corners_s, [-JUST_BEFORE_S, JUST_BEFORE_S]).ravel()
    return np.asarray(time_s[(time_s >= 0) & (time_s <= samples.time_s[-1])])


def _floor_pu(spans_s: Spans, points: Sequence[EnvelopePoint], time_s: Reals) -> Reals:
    """NaN before the first point, and during a fault."""
    floor_pu = np.full(len(time_s), np.nan)
    after_s, vm_pu = [p.after_s for p in points], [p.vm_pu for p in points]
    for from_s, until_s in spans_s:
        own = (from_s <= time_s) & (time_s < until_s)
        floor_pu[own] = np.interp(time_s[own] - from_s, after_s, vm_pu, left=np.nan)
    return floor_pu
