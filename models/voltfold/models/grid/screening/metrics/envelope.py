"""How far the voltages stay above a recovery envelope."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.criteria import EnvelopePoint
from voltfold.models.grid.screening.metrics.fault_dips import fault_periods
from voltfold.models.grid.screening.metrics.kernels.records import Figures
from voltfold.models.grid.screening.metrics.metric import Metric, named
from voltfold.models.grid.screening.metrics.peaks import largest, place_of_largest
from voltfold.models.grid.screening.metrics.samples import JUST_BEFORE_S, Samples

Spans = tuple[tuple[float, float], ...]  # from and until


def corners_s(
    scenarios: Sequence[Scenario], points: Sequence[EnvelopePoint], samples: Samples
) -> Reals:
    """Those of any of the scenarios' envelopes, in rising order."""
    each = [_corners_s(spans_s, points, samples) for spans_s in set(map(_spans_s, scenarios))]
    return np.unique(np.concatenate(each))


def envelope_margin(
    figures: Figures,
    samples: Samples,
    scenarios: Sequence[Scenario],
    buses: Sequence[str],
    points: Sequence[EnvelopePoint],
    error_pu: Reals,
) -> Metric:
    """The least of a voltage less the envelope, which starts anew as each fault clears."""
    groups, count = defaultdict(list), len(samples.time_s)
    for k, scenario in enumerate(scenarios):
        groups[_spans_s(scenario)].append(k)
    value, low, at_s = np.full((3, len(scenarios)), np.nan)
    element = np.zeros(len(scenarios), dtype=np.int64)
    time_s = np.r_[samples.time_s, corners_s(scenarios, points, samples)]
    for spans_s, members in groups.items():
        floor_pu, lowest_pu = _floor_pu(spans_s, points, time_s), -figures.lowest_pu.value[members]
        floor_pu[count:][~np.isin(time_s[count:], _corners_s(spans_s, points, samples))] = np.nan
        below_pu = floor_pu - lowest_pu
        sample = place_of_largest(below_pu, axis=1)
        element[members] = figures.lowest_pu.element[members, sample]
        value[members], at_s[members] = -largest(below_pu, axis=1), time_s[sample]
        below_pu[:, :count] = floor_pu[:count] + figures.lowest_between_pu.value[members]
        # Where the envelope rises after the run, only voltages that are above all of it are safe.
        later_pu = [p.vm_pu for p in points if spans_s[-1][0] + p.after_s > samples.time_s[-1]]
        low[members] = np.fmin(
            -largest(below_pu, axis=1), lowest_pu[:, count - 1] - max(later_pu, default=np.nan)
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
    time_s = np.add.outer([from_s for from_s, _ in spans_s], [p.after_s for p in points])
    time_s = np.add.outer(time_s, [-JUST_BEFORE_S, JUST_BEFORE_S]).ravel()
    return np.asarray(time_s[(time_s >= 0) & (time_s <= samples.time_s[-1])])


def _floor_pu(spans_s: Spans, points: Sequence[EnvelopePoint], time_s: Reals) -> Reals:
    """NaN before the first point, and during a fault."""
    floor_pu = np.full(len(time_s), np.nan)
    after_s, vm_pu = [p.after_s for p in points], [p.vm_pu for p in points]
    for from_s, until_s in spans_s:
        own = (from_s <= time_s) & (time_s < until_s)
        floor_pu[own] = np.interp(time_s[own] - from_s, after_s, vm_pu, left=np.nan)
    return floor_pu
