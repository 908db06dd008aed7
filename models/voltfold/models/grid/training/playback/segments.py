"""Cuts a run at its events, and gives the sources' currents: as measured, or by the network."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals, or_zero
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines

# For a while after an event, fast transients need short steps, and every sample tells something.
FAST_S, FAST_STEP_S, STEP_S = 0.3, 0.0101, 0.0201


class Segment(NamedTuple):
    """A run between two events, in steps that start on its samples or between them."""

    network: Network
    knots_s: Reals  # (step + 1,)
    sampled: Flags  # (step,) it starts on a sample
    voltage: Complexes  # (source, step, 3) at the terminal: at each step's start, middle and end
    current: Complexes  # the same, into the grid. At a shorted bus it is unknown, and 0.
    recorded: Flags | bool = True  # (source,) the run tells those two; if not, they are 0


def samples_by_network(grid: Grid, run: Run) -> list[tuple[Network, Indices]]:
    """Up to any islanding."""
    end_s = float(run.time_s[-1])
    events = tuple(event for event in run.events if event.at_s <= end_s)
    timeline = build_timelines(run.snapshot or grid, [Scenario(events=events)], end_s)[0]
    last_s = timeline.islanding.at_s if timeline.islanding else np.inf
    edges = np.searchsorted(run.time_s, [*(n.start_s for n in timeline.networks), last_s])
    return [(n, np.arange(edges[k], edges[k + 1])) for k, n in enumerate(timeline.networks)]


def segments_of(grid: Grid, run: Run, degree: int) -> list[Segment]:
    """As far as each network has a sample. Splines of this degree fill in between the samples."""
    parts, segments, rows = samples_by_network(grid, run), [], grid.source_rows
    for k, (network, samples) in enumerate(parts):
        if not len(samples):
            break
        time_s, v = run.time_s[samples], run.voltages[samples]
        end_s = parts[k + 1][0].start_s if k + 1 < len(parts) else time_s[-1]
        if end_s <= network.start_s:
            break
        power = run.source_powers_pu(grid, network, samples)
        recorded = np.asarray(np.isfinite(power + v[:, rows]).all(axis=0))
        power, terminal = or_zero(power), or_zero(v[:, rows]) * ~network.at_zero_volts[rows]
        current = np.divide(power, terminal, out=np.zeros_like(power), where=terminal != 0).conj()
        segment = interpolated(network, time_s, end_s, terminal, current, degree)
        segments.append(segment._replace(recorded=recorded))
    return segments


def interpolated(
    network: Network,
    time_s: Reals,
    end_s: float,
    voltage: Complexes,
    current: Complexes,
    degree: int,
) -> Segment:
    """From the network's start, through its samples of the terminals, each (sample, source)."""
    knots_s = _knots(np.unique(np.r_[network.start_s, time_s, end_s]))
    spline = make_interp_spline(
        time_s, np.stack([voltage.T, current.T]), k=min(degree, len(time_s) - 1), axis=2
    )
    points = spline(np.c_[knots_s[:-1], (knots_s[:-1] + knots_s[1:]) / 2, knots_s[1:]])
    return Segment(network, knots_s, np.isin(knots_s[:-1], time_s), *points)


def _knots(times_s: Reals) -> Reals:
    """Long gaps are split evenly. Later, a sample is passed over where the steps allow that."""
    first_s, *later_s = times_s.tolist()
    kept = [first_s]
    for time_s, following_s in pairwise([*later_s, math.inf]):
        longest_s = FAST_STEP_S if kept[-1] - first_s < FAST_S else STEP_S
        if following_s - kept[-1] > longest_s:
            steps = math.ceil((time_s - kept[-1]) / longest_s)
            kept += (
                np.linspace(kept[-1], time_s, steps + 1)[1:].tolist()
                if steps > 1
                else [time_s] * steps
            )
    return np.array(kept)
