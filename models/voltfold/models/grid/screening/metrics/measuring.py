"""All metrics of a batch of rollouts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.criteria import POSSIBLE_SLIP_DEGREE, Limits, Measures
from voltfold.models.grid.screening.metrics.curves import Curves, Supplies
from voltfold.models.grid.screening.metrics.damping import damping
from voltfold.models.grid.screening.metrics.durations import recovery, settling
from voltfold.models.grid.screening.metrics.envelope import envelope_margin
from voltfold.models.grid.screening.metrics.margins import (
    CALIBRATED_PEAK_FACTOR,
    integration_error_share,
)
from voltfold.models.grid.screening.metrics.metric import Metric
from voltfold.models.grid.screening.metrics.peaks import (
    Peak,
    highest,
    largest,
    lowest,
    place_of_largest,
)
from voltfold.models.grid.screening.metrics.samples import Samples
from voltfold.models.grid.simulation.rollouts import Rollouts

SMALLEST_ERROR = 1e-7  # in pu, Hz or degrees
# An error in the angles shows in the magnitudes too, even where those hardly move.
PU_PER_RADIAN = 0.2
# Angles are integrals of sampled frequencies; this bounds the error as a share of their swing.
INTEGRATION_SHARE = 3e-3


class Measured(NamedTuple):
    metrics: dict[str, Metric]  # by the names in `KINDS`
    swing_degree: Reals  # (scenario,) the most that two connected supplies turned apart
    out_of_step_s: Reals  # (scenario,) when that first came to half a turn; else infinite
    rough: Flags  # (scenario,) its samples are too far apart


def measure(
    rollouts: Rollouts,
    scenarios: Sequence[Scenario],
    samples: Samples,
    supplies: Supplies,
    limits: Limits,
    measures: Measures,
    error_share: Reals,
    tolerance: float,
) -> Measured:
    """Each quantity may be off by its `error_share` of the furthest that it moved in that scenario.

    `tolerance` is the integrator's.
    """
    grid, curves = supplies.grid, Curves.of(rollouts, scenarios, samples, supplies)
    sources = supplies.unit_buses
    swings_degree = np.nan_to_num(largest(_spreads(curves.turn_degree, supplies), axis=1))
    swing_degree = swings_degree.max(axis=1)
    equilibrium = np.abs(grid.live_voltages)
    rise, fall = (
        largest(curves.vm_pu, axis=2) - equilibrium,
        equilibrium - np.fmin.reduce(curves.vm_pu, axis=2),
    )
    moved_pu = np.fmax(
        largest(np.fmax(rise, fall), axis=1), PU_PER_RADIAN * np.radians(swing_degree)
    )
    moved_hz = np.nan_to_num(largest(np.abs(curves.offset_hz), axis=(1, 2)))
    error_pu, error_hz = (error_share * moved + SMALLEST_ERROR for moved in (moved_pu, moved_hz))
    # The engines follow a voltage's real and imaginary parts, so a turn that all share blurs |v|.
    turned = np.radians(np.nan_to_num(largest(np.abs(curves.turn_degree), axis=(1, 2))))
    noise_pu = integration_error_share(tolerance) * np.minimum(turned, 1) / 2
    error_pu += noise_pu
    error_degree = (error_share + INTEGRATION_SHARE) * swing_degree + SMALLEST_ERROR

    by_bus = limits.at_buses(grid)
    dip = _nearest_to_limit(lowest, curves, noise_pu, by_bus.get("vm_min_pu"))
    swell = _nearest_to_limit(highest, curves, noise_pu, by_bus.get("vm_max_pu"))
    nadir, crest = lowest(curves.offset_hz, samples), highest(curves.offset_hz, samples)
    rocof, spread = _rocof(curves, measures.rocof_window_s), _widest_spread(curves, supplies)
    metrics = {
        "vm_min_pu": Metric.at_peak(dip, grid.bus_ids, error_pu),
        "vm_max_pu": Metric.at_peak(swell, grid.bus_ids, error_pu),
        "recovery_s": recovery(curves, grid, measures, error_pu),
        "frequency_min_hz": Metric.at_peak(nadir, sources, error_hz, grid.frequency_hz),
        "frequency_max_hz": Metric.at_peak(crest, sources, error_hz, grid.frequency_hz),
        "rocof_hz_per_s": Metric.at_peak(rocof, sources, 2 * error_hz / measures.rocof_window_s),
        "angle_spread_degree": Metric.at_peak(spread, supplies.buses, error_degree),
        "damping_percent": damping(curves, sources, error_hz),
        "settling_s": settling(curves, supplies, measures, error_pu, error_hz),
        "loading_percent": supplies.rated_branches.loading(
            rollouts, samples.changes_s[-1], error_share
        ),
    }
    if points := limits.recovery_envelope:
        margin = envelope_margin(curves, scenarios, grid.bus_ids, points, error_pu)
        metrics["envelope_margin_pu"] = margin
    rough = dip.rough | swell.rough | nadir.rough | crest.rough
    return Measured(metrics, swing_degree, _out_of_step_s(swings_degree, samples.time_s), rough)


def _nearest_to_limit(
    extreme: Callable[..., Peak], curves: Curves, noise_pu: Reals, limits_pu: Reals | None
) -> Peak:
    """Where the buses' limits differ, the extreme voltage is the one that comes nearest its own."""
    if limits_pu is None:
        return extreme(curves.vm_pu, curves.samples, noise_pu)
    peak = extreme(curves.vm_pu - limits_pu[:, None], curves.samples, noise_pu)
    return peak._replace(value=peak.value + limits_pu[peak.element])


def _out_of_step_s(swings_degree: Reals, time_s: Reals) -> Reals:
    found = np.full(len(swings_degree), np.inf)
    for k in np.flatnonzero((swings_degree > POSSIBLE_SLIP_DEGREE).any(axis=1)):
        furthest = np.maximum.accumulate(swings_degree[k])
        found[k] = np.interp(POSSIBLE_SLIP_DEGREE, furthest, time_s)
    return found


def _rocof(curves: Curves, window_s: float) -> Peak:
    """The largest mean rate over the window, of either sign. Its time is the window's end."""
    samples, offset_hz = curves.samples, curves.offset_hz
    earlier_s = np.round(samples.time_s - window_s, TIME_DECIMALS)
    earlier_hz = samples.interpolated(offset_hz, earlier_s.clip(min=0))
    earlier_hz[..., earlier_s < 0] = curves.offset_before_hz
    return highest(np.abs(offset_hz - earlier_hz) / window_s, samples)


def _widest_spread(curves: Curves, supplies: Supplies) -> Peak:
    """Its place is the end of the spread that has turned further from its equilibrium."""
    angles = curves.turn_degree + supplies.equilibrium_degree[:, None]
    peak = highest(_spreads(angles, supplies), curves.samples)
    each = np.arange(len(angles))
    sample = place_of_largest(-np.abs(curves.samples.time_s - peak.at_s[:, None]), axis=1)
    culprits = np.zeros_like(peak.element)
    for island, members in enumerate(supplies.islands):
        then, turned = (y[each, :, sample][:, members] for y in (angles, curves.turn_degree))
        lead, lag = place_of_largest(then, axis=1), place_of_largest(-then, axis=1)
        further = np.where(np.abs(turned[each, lead]) >= np.abs(turned[each, lag]), lead, lag)
        culprits = np.where(peak.element == island, members[further], culprits)
    # The same spread as the model has it, and then with each other fit's angles in equilibrium.
    shifts = np.column_stack([np.zeros(angles.shape[1]), *supplies.equilibrium_shifts_degree])
    spreads = _spreads(angles[each, :, sample, None] + shifts, supplies)[each, peak.element]
    equilibrium_error = np.nan_to_num(largest(np.abs(spreads - spreads[:, :1]), axis=1))
    return peak._replace(
        element=culprits, error=peak.error + CALIBRATED_PEAK_FACTOR * equilibrium_error
    )


def _spreads(angles: Reals, supplies: Supplies) -> Reals:
    """(scenario, island, time)."""
    parts = (angles[:, members] for members in supplies.islands)
    return np.stack([largest(p, axis=1) - np.fmin.reduce(p, axis=1) for p in parts], axis=1)
