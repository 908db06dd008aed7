"""How long voltages take to recover, and the grid to settle."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.screening.criteria import Measures
from voltfold.models.grid.screening.metrics.kernels.records import Figures, Largest
from voltfold.models.grid.screening.metrics.metric import Metric, named
from voltfold.models.grid.screening.metrics.samples import Samples
from voltfold.models.grid.screening.metrics.supplies import Supplies

PAST_EQUILIBRIUM_PU = 0.01
# Every run ends at its last values, so it has settled only if it was near them for a while.
QUIET_SHARE = 0.2


class _Return(NamedTuple):
    """Each (scenario,)."""

    took_s: Reals  # at least
    sample: Indices  # the last one outside
    at_s: Reals
    unfinished: Flags


def recovery_band_pu(grid: Grid, measures: Measures) -> tuple[Reals, Reals]:
    """Each bus's middle, and half its width."""
    equilibrium, (low, high) = np.abs(grid.live_voltages), measures.recovery_band_pu
    lows, highs = (
        np.minimum(low, equilibrium - PAST_EQUILIBRIUM_PU),
        np.maximum(high, equilibrium + PAST_EQUILIBRIUM_PU),
    )
    return (lows + highs) / 2, (highs - lows) / 2


def recovery(figures: Figures, samples: Samples, grid: Grid, error_pu: Reals) -> Metric:
    """The longest time from an event, or a fault's clearing, until all buses stay in the band.

    An event that finds a voltage still outside does not restart the clock, and nor does a fault.
    """
    return _duration(figures.outside_band_pu, grid.bus_ids, error_pu, samples, to_settle=False)


def settling(
    figures: Figures,
    samples: Samples,
    supplies: Supplies,
    measures: Measures,
    error_pu: Reals,
    error_hz: Reals,
) -> Metric:
    """From the last event until voltages and frequencies stay near their last values."""
    grid, band_pu, band_hz = supplies.grid, measures.settling_band_pu, measures.settling_band_hz
    (off_pu, bus), (off_hz, unit) = figures.from_last_pu, figures.from_last_hz
    bands = np.fmax(off_pu / band_pu, off_hz / band_hz)
    outside = Largest(bands - 1, np.where(bands == off_pu / band_pu, bus, grid.size + unit))
    error = 2 * np.fmax(error_pu / band_pu, error_hz / band_hz)
    return _duration(outside, (*grid.bus_ids, *supplies.unit_buses), error, samples, to_settle=True)


def _duration(
    outside: Largest, buses: Sequence[str], error: Reals, samples: Samples, *, to_settle: bool
) -> Metric:
    """`outside` is how far beyond its band the worst element is, in the unit of `error`."""
    worst, time_s = outside.value, samples.time_s
    quiet_s = QUIET_SHARE * (time_s[-1] - samples.changes_s[-1]) * to_settle
    # What a peak or a straight line between two samples can hide.
    slack = np.zeros_like(worst)
    slack[:, 1:-1] = np.fmax(np.abs(np.diff(worst, 2)) * samples.inner[1:-1], 0) / 8
    slack += error[:, None]
    each = _last_return(np.concatenate([worst, worst - slack, worst + slack]), samples, quiet_s)
    found, best, most = map(_Return._make, zip(*(v.reshape(3, -1) for v in each), strict=True))
    unmeasured = np.where(np.isnan(worst[:, -1]), np.nan, 0)  # it has stopped, or a fault is on
    return Metric(
        np.where(found.unfinished, np.nan, found.took_s) + unmeasured,
        best.took_s + unmeasured,
        np.where(most.unfinished, np.inf, most.took_s) + unmeasured,
        named(buses, outside.element[np.arange(len(worst)), found.sample]),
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
