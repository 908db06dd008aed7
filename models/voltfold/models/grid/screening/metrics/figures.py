"""Has the kernels reduce a batch's traces, where those lie, to a few series and numbers."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import Timeline
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.metrics.damping import ringing_windows
from voltfold.models.grid.screening.metrics.durations import recovery_band_pu
from voltfold.models.grid.screening.metrics.envelope import corners_s
from voltfold.models.grid.screening.metrics.kernels.entry import read_some_on_cpu
from voltfold.models.grid.screening.metrics.kernels.records import (
    PEAKS,
    Curves,
    Exemptions,
    Figures,
    Given,
    Largest,
    Peaks,
    Runs,
    Sites,
    Timing,
)
from voltfold.models.grid.screening.metrics.loading import FLOW_SAMPLES
from voltfold.models.grid.screening.metrics.samples import SAMPLES_KEPT, Samples
from voltfold.models.grid.screening.metrics.supplies import Supplies
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import Rollouts, plan_rollouts

Read = Callable[[Given, Figures], object]  # fills the figures


def read_on_cpu(given: Given, out: Figures) -> None:
    read_some_on_cpu(given, new_curves(given, 1), out, 0, len(out.busiest), 0)


def figures_of(
    rollouts: Rollouts,
    scenarios: Sequence[Scenario],
    samples: Samples,
    supplies: Supplies,
    limits: Limits,
    measures: Measures,
    error_share: Reals,
    read: Read = read_on_cpu,
) -> Figures:
    points = limits.recovery_envelope
    corners = tuple(corners_s(scenarios, points, samples).tolist()) if points else ()
    runs = Runs(
        rollouts.traces.voltages,
        rollouts.traces.units,
        np.ascontiguousarray(rollouts.start),
        np.ascontiguousarray(supplies.start_turn_degree(rollouts)),
        np.array([scenario.history is not None for scenario in scenarios], dtype=float),
        error_share,
    )
    given = Given(
        runs,
        _timing(samples, measures.rocof_window_s, corners),
        _sites(supplies, limits, measures),
        _exemptions(scenarios, rollouts.timelines, samples.time_s, supplies),
        supplies.rated_branches.at_the_end_of(rollouts.timelines),
    )
    read(given, figures := _new_figures(given, has_envelope=bool(points)))
    return figures


def curves_of(
    rollouts: Rollouts, scenario: Scenario, samples: Samples, supplies: Supplies
) -> tuple[Curves, Reals]:
    """Those of one scenario, without their first axis; and how far it has swung at each time."""
    kept = []

    def read(given: Given, out: Figures) -> None:
        kept.append(new_curves(given, 1))
        read_some_on_cpu(given, kept[0], out, 0, 1, 0)

    figures = figures_of(
        rollouts, [scenario], samples, supplies, Limits(), Measures(), np.zeros(1), read
    )
    return Curves._make(each[0] for each in kept[0]), figures.swing_degree[0]


def compile_figures(grid: Grid) -> None:
    """From blank traces, and so without waiting for the engine's own compilation."""
    engine, samples = CompiledEngine.simulator(grid), Samples.between((0.0,), 0.001, 0.001, 0.5)
    plan = plan_rollouts(engine, [Scenario()], samples.time_s, unit_outputs=True)
    traces, starts = engine.blank_traces(plan.batch), plan.starts
    traces.voltages.fill(0)
    traces.units.fill(0)
    known = plan.outcomes, starts.voltages, starts.correction_pu, starts.offset_mw
    blank = Rollouts(
        grid, grid.units, samples.time_s, plan.batch.timelines, *known, traces, plan=plan
    )
    curves_of(blank, Scenario(), samples, Supplies.of(grid, grid.units))


def new_curves(given: Given, count: int, empty: Callable[[Any], Any] = np.empty) -> Curves:
    times, sites = len(given.timing.time_s), given.sites
    buses, units = len(sites.bus_counts), len(sites.hz_per_rad_s)
    supplies = len(sites.equilibrium_degree)
    return Curves(
        vm_pu=empty((count, times, buses)),
        offset_hz=empty((count, times, units)),
        turn_degree=empty((count, times, supplies)),
        spread_degree=empty((count, times, len(sites.first_member) - 1)),
        derived=empty((count, max(times, len(given.timing.ringing.first)), units)),
        rows=empty((count, 2, max(buses, supplies))),
    )


def _new_figures(given: Given, *, has_envelope: bool) -> Figures:
    count, timing = len(given.runs.error_share), given.timing
    times, windows = len(timing.time_s), len(timing.ringing_windows)

    def reals(*shape: int) -> Reals:
        return np.empty((count, *shape))

    def largest(size: int) -> Largest:
        return Largest(reals(size), np.empty((count, size), dtype=np.int64))

    return Figures(
        peaks=Peaks(*largest(PEAKS), *(reals(PEAKS) for _ in Peaks._fields[2:])),
        moved_pu=reals(),
        moved_hz=reals(),
        turned_degree=reals(),
        swing_degree=reals(times),
        turn_at_widest_degree=reals(len(given.sites.equilibrium_degree)),
        outside_band_pu=largest(times),
        from_last_pu=largest(times),
        from_last_hz=largest(times),
        lowest_pu=largest(has_envelope * (times + len(timing.corners.first))),
        lowest_between_pu=largest(has_envelope * times),
        first_squares=reals(windows),
        second_squares=reals(windows),
        liveliest=largest(windows),
        loading_percent=reals(3),
        busiest=np.empty(count, dtype=np.int64),
    )


@lru_cache(SAMPLES_KEPT)
def _timing(samples: Samples, window_s: float, corners: tuple[float, ...]) -> Timing:
    time_s, last_change_s = samples.time_s, samples.changes_s[-1]
    earlier_s = np.round(time_s - window_s, TIME_DECIMALS)
    first_window = int(earlier_s.searchsorted(0))
    return Timing(
        time_s,
        samples.spacing_s,
        samples.inner.astype(np.int64),
        int(time_s.searchsorted(last_change_s)),
        float(window_s),
        samples.stencil(earlier_s[first_window:]),
        first_window,
        samples.stencil(np.asarray(corners)),
        samples.stencil(samples.ringing_s),
        ringing_windows(samples.ringing_s),
        samples.spread_evenly(FLOW_SAMPLES, last_change_s),
    )


def _sites(supplies: Supplies, limits: Limits, measures: Measures) -> Sites:
    grid, units, by_bus = supplies.grid, supplies.units, limits.at_buses(supplies.grid)
    return Sites(
        np.where(grid.is_internal, np.nan, 1.0),
        np.abs(grid.live_voltages),
        *recovery_band_pu(grid, measures),
        by_bus.get("vm_min_pu", np.zeros(grid.size)),
        by_bus.get("vm_max_pu", np.zeros(grid.size)),
        np.where(units.follows_grid | ~units.sharing.in_service, np.nan, 1 / (2 * np.pi)),
        supplies.equilibrium_degree,
        np.concatenate(supplies.islands),
        np.cumsum([0, *map(len, supplies.islands)]),
    )


def _exemptions(
    scenarios: Sequence[Scenario], timelines: Sequence[Timeline], time_s: Reals, supplies: Supplies
) -> Exemptions:
    first_span, spans_s, rows = [0], [], []
    distinct: dict[int, tuple[int, Reals]] = {}  # by id, as many scenarios share their faults' dips
    for scenario, timeline in zip(scenarios, timelines, strict=True):
        faults = [event for event in scenario.events if isinstance(event, Fault)]
        spans = *supplies.fault_dips.allowances(faults, timeline), *_while_dead(timeline)
        for from_s, until_s, allowed_pu in spans:
            spans_s.append((from_s, until_s))
            rows.append(distinct.setdefault(id(allowed_pu), (len(distinct), allowed_pu))[0])
        first_span.append(len(rows))
    samples = time_s.searchsorted(np.reshape(spans_s, (-1, 2)))
    return Exemptions(
        np.array(first_span),
        np.column_stack([samples, np.array(rows, dtype=np.int64)]),
        np.reshape([each for _, each in distinct.values()], (-1, supplies.grid.size)),
    )


def _while_dead(timeline: Timeline) -> Iterator[tuple[float, float, Reals]]:
    firsts = [next(same) for _, same in groupby(timeline.networks, lambda each: each.state.dead)]
    for network, following in pairwise([*firsts, None]):
        if network and network.state.dead:
            until_s = following.start_s if following else np.inf
            yield network.start_s, until_s, np.where(network.dead, np.inf, -1.0)
