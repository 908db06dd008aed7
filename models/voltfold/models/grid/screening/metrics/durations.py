"""How long voltages take to recover, and the grid to settle."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.screening.criteria import Measures
from voltfold.models.grid.screening.metrics.curves import Curves, Supplies
from voltfold.models.grid.screening.metrics.metric import Metric, named
from voltfold.models.grid.screening.metrics.peaks import largest, place_of_largest
from voltfold.models.grid.screening.metrics.samples import Samples

PAST_EQUILIBRIUM_PU = 0.01
# Every run ends at its last values, so it has settled only if it was near them for a while.
QUIET_SHARE = 0.2


class _Return(NamedTuple):
    """Each (scenario,)."""

    took_s: Reals  # at least
    sample: Indices  # the last one outside
    at_s: Reals
    unfinished: Flags


def recovery(curves: Curves, grid: Grid, measures: Measures, error_pu: Reals) -> Metric:
    """The longest time from an event, or a fault's clearing, until all buses stay in the band.

    An event that finds a voltage still outside does not restart the clock.
    """
    equilibrium, (low, high) = np.abs(grid.live_voltages)[:, None], measures.recovery_band_pu
    lows, highs = (
        np.minimum(low, equilibrium - PAST_EQUILIBRIUM_PU),
        np.maximum(high, equilibrium + PAST_EQUILIBRIUM_PU),
    )
    outside = np.abs(curves.vm_pu - (lows + highs) / 2)
    outside -= (highs - lows) / 2
    # Nor does a fault: a bus that it finds outside stays so while it is excused.
    for first, end in pairwise([*curves.samples.firsts.tolist(), outside.shape[2]]):
        held = (outside[..., max(first - 1, 0)] > 0) & np.isnan(outside[..., first])
        if held.any():
            held &= np.isfinite(outside[..., end:]).any(axis=2)  # unless it died or the run stopped
            outside[held, first:end] = outside[held, first - 1, None]
    return _duration(outside, grid.bus_ids, error_pu, curves.samples, to_settle=False)


def settling(
    curves: Curves, supplies: Supplies, measures: Measures, error_pu: Reals, error_hz: Reals
) -> Metric:
    """From the last event until voltages and frequencies stay near their last values."""
    parts = (curves.vm_pu, measures.settling_band_pu), (curves.offset_hz, measures.settling_band_hz)
    outside = np.concatenate([(y - y[..., -1:]) * (1 / band) for y, band in parts], axis=1)
    np.abs(outside, out=outside)
    outside -= 1
    outside[..., curves.samples.time_s < curves.samples.changes_s[-1]] = np.nan
    error = 2 * np.fmax(error_pu / measures.settling_band_pu, error_hz / measures.settling_band_hz)
    buses = (*supplies.grid.bus_ids, *supplies.unit_buses)
    return _duration(outside, buses, error, curves.samples, to_settle=True)


def _duration(
    outside: Reals, buses: Sequence[str], error: Reals, samples: Samples, *, to_settle: bool
) -> Metric:
    """`outside` is (scenario, element, time): how far beyond its band, in the unit of `error`."""
    worst, time_s = largest(outside, axis=1), samples.time_s
    quiet_s = QUIET_SHARE * (time_s[-1] - samples.changes_s[-1]) * to_settle
    # What a peak or a straight line between two samples can hide.
    slack = error[:, None] + np.nan_to_num(np.abs(samples.bends(worst))) / 8
    found, best, most = (
        _last_return(worst + shift, samples, quiet_s) for shift in (0, -slack, slack)
    )
    unmeasured = np.where(np.isnan(worst[:, -1]), np.nan, 0)  # it has stopped, or a fault is on
    element = place_of_largest(outside[np.arange(len(worst)), :, found.sample], axis=1)
    return Metric(
        np.where(found.unfinished, np.nan, found.took_s) + unmeasured,
        best.took_s + unmeasured,
        np.where(most.unfinished, np.inf, most.took_s) + unmeasured,
        named(buses, element),
        np.where(found.took_s > 0, found.at_s, np.nan) + unmeasured,
    )


def _last_return(outside: Reals, samples: Samples, quiet_s: float) -> _Return:
    time_s, out = samples.time_s, outside > 0
    restarts = np.tile(samples.at_change, (len(outside), 1))
    restarts[:, 1:] &= ~out[:, :-1]
    since_s = np.maximum.accumulate(np.where(restarts, time_s, 0), axis=1)
    crossing = out[:, :-1] & (outside[:, 1:] <= 0)
    fall = np.where(crossing, outside[:, :-1] - outside[:, 1:], 1)
    until_s = np.tile(time_s, (len(outside), 1))
    until_s[:, :-1] += np.where(crossing, outside[:, :-1] / fall, 0) * np.diff(time_s)
    took_s = np.where(out, until_s - since_s, 0)
    each, sample = np.arange(len(outside)), took_s.argmax(axis=1)
    unfinished = np.asarray(out[:, time_s >= time_s[-1] - quiet_s].any(axis=1))
    return _Return(took_s[each, sample], sample, until_s[each, sample], unfinished)
