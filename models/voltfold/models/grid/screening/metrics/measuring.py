"""All metrics of a batch of rollouts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.criteria import POSSIBLE_SLIP_DEGREE, Limits, Measures
from voltfold.models.grid.screening.metrics.damping import damping
from voltfold.models.grid.screening.metrics.durations import recovery, settling
from voltfold.models.grid.screening.metrics.envelope import envelope_margin
from voltfold.models.grid.screening.metrics.figures import Read, figures_of, read_on_cpu
from voltfold.models.grid.screening.metrics.kernels.records import (
    CREST,
    NADIR,
    ROCOF,
    SPREAD,
    VM_MAX,
    VM_MIN,
    Figures,
)
from voltfold.models.grid.screening.metrics.margins import (
    CALIBRATED_PEAK_FACTOR,
    integration_error_share,
)
from voltfold.models.grid.screening.metrics.metric import Metric
from voltfold.models.grid.screening.metrics.peaks import (
    Peak,
    largest,
    place_of_largest,
    too_coarse_s,
)
from voltfold.models.grid.screening.metrics.samples import Samples
from voltfold.models.grid.screening.metrics.supplies import Supplies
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
    too_coarse_s: Reals  # (scenario,) the least spacing that its curves outran; else infinite


def measure(
    rollouts: Rollouts,
    scenarios: Sequence[Scenario],
    samples: Samples,
    supplies: Supplies,
    limits: Limits,
    measures: Measures,
    error_share: Reals,
    tolerance: float,
    read: Read = read_on_cpu,
    *,
    only_limited: bool = False,
) -> Measured:
    """Each quantity may be off by its `error_share` of the furthest that it moved in that scenario.

    `tolerance` is the integrator's.
    """
    grid, sources = supplies.grid, supplies.unit_buses
    figures = figures_of(
        rollouts, scenarios, samples, supplies, limits, measures, error_share, read
    )
    swing_degree = figures.swing_degree.max(axis=1)
    moved_pu = np.fmax(figures.moved_pu, PU_PER_RADIAN * np.radians(swing_degree))
    error_pu, error_hz = (
        error_share * each + SMALLEST_ERROR for each in (moved_pu, figures.moved_hz)
    )
    # The engines follow a voltage's real and imaginary parts, so a turn that all share blurs |v|.
    turned = np.radians(figures.turned_degree)
    noise_pu = integration_error_share(tolerance) * np.minimum(turned, 1) / 2
    error_pu += noise_pu
    error_degree = (error_share + INTEGRATION_SHARE) * swing_degree + SMALLEST_ERROR

    peaks, by_bus = figures.peaks, limits.at_buses(grid)
    dip = _with_its_limit(Peak.of(peaks, VM_MIN, -1), by_bus.get("vm_min_pu"))
    swell = _with_its_limit(Peak.of(peaks, VM_MAX), by_bus.get("vm_max_pu"))
    nadir, crest, rocof = Peak.of(peaks, NADIR, -1), Peak.of(peaks, CREST), Peak.of(peaks, ROCOF)
    spread = _widest_spread(figures, supplies)
    end_s, rocof_error = samples.time_s[-1], 2 * error_hz / measures.rocof_window_s
    metrics = {
        "vm_min_pu": Metric.at_peak(dip, grid.bus_ids, error_pu),
        "vm_max_pu": Metric.at_peak(swell, grid.bus_ids, error_pu),
        "frequency_min_hz": Metric.at_peak(nadir, sources, error_hz, grid.frequency_hz),
        "frequency_max_hz": Metric.at_peak(crest, sources, error_hz, grid.frequency_hz),
        "rocof_hz_per_s": Metric.at_peak(rocof, sources, rocof_error),
        "angle_spread_degree": Metric.at_peak(spread, supplies.buses, error_degree),
    }
    slower: dict[str, Callable[[], Metric]] = {
        "recovery_s": partial(recovery, figures, samples, grid, error_pu),
        "damping_percent": partial(damping, figures, samples.ringing_s, sources, error_hz),
        "settling_s": partial(settling, figures, samples, supplies, measures, error_pu, error_hz),
        "loading_percent": partial(
            supplies.rated_branches.loading, figures, rollouts.timelines, end_s
        ),
    }
    wanted = limits.given if only_limited else slower
    metrics |= {name: find() for name, find in slower.items() if name in wanted}
    if points := limits.recovery_envelope:
        margin = envelope_margin(figures, samples, scenarios, grid.bus_ids, points, error_pu)
        metrics["envelope_margin_pu"] = margin
    out_of_step_s = _out_of_step_s(figures.swing_degree, samples.time_s)
    return Measured(metrics, swing_degree, out_of_step_s, too_coarse_s(peaks, noise_pu))


def _with_its_limit(peak: Peak, limits_pu: Reals | None) -> Peak:
    """Where the buses' limits differ, the extreme voltage is the one that comes nearest its own."""
    return peak if limits_pu is None else peak._replace(value=peak.value + limits_pu[peak.element])


def _out_of_step_s(swings_degree: Reals, time_s: Reals) -> Reals:
    found = np.full(len(swings_degree), np.inf)
    for k in np.flatnonzero((swings_degree > POSSIBLE_SLIP_DEGREE).any(axis=1)):
        furthest = np.maximum.accumulate(swings_degree[k])
        found[k] = np.interp(POSSIBLE_SLIP_DEGREE, furthest, time_s)
    return found


def _widest_spread(figures: Figures, supplies: Supplies) -> Peak:
    """Its place is the end of the spread that has turned further from its equilibrium."""
    peak, turns = Peak.of(figures.peaks, SPREAD), figures.turn_at_widest_degree
    culprits, equilibrium_error = np.zeros_like(peak.element), np.zeros_like(peak.error)
    # The same spread as the model has it, and then with each other fit's angles in equilibrium.
    shifts = np.column_stack([np.zeros(turns.shape[1]), *supplies.equilibrium_shifts_degree])
    for island in np.unique(peak.element).tolist():
        own, members = peak.element == island, supplies.islands[island]
        turned = turns[own][:, members]
        angles, each = turned + supplies.equilibrium_degree[members], np.arange(len(turned))
        lead, lag = place_of_largest(angles, axis=1), place_of_largest(-angles, axis=1)
        further = np.where(np.abs(turned[each, lead]) >= np.abs(turned[each, lag]), lead, lag)
        culprits[own], by_fit = members[further], angles[..., None] + shifts[members]
        spreads = largest(by_fit, axis=1) + largest(-by_fit, axis=1)
        equilibrium_error[own] = np.fmax(largest(np.abs(spreads - spreads[:, :1]), axis=1), 0)
    return peak._replace(
        element=culprits, error=peak.error + CALIBRATED_PEAK_FACTOR * equilibrium_error
    )
