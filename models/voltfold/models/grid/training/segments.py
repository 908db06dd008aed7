"""Cuts a run at its events, and reads what the sources did off the voltages and the network."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines

LONGEST_STEP_S = 0.0201
LOWEST_READABLE_PU = 0.02  # near a short circuit, the voltages no longer tell a source's current


class Stretch(NamedTuple):
    """A run between two events, in steps that end on its samples."""

    network: Network
    knots_s: Reals  # (step + 1,)
    samples: Indices  # of the run
    voltage: Complexes  # (step, 3, source) at the terminal: at each step's start, middle and end
    power: Complexes  # (step, 3, source) into the grid, per unit of rating

    @property
    def readable(self) -> Reals:
        """(step, 3, source) 1 where the source is running and its current can be told, else NaN."""
        known = self.network.online & (np.abs(self.voltage) > LOWEST_READABLE_PU)
        return np.where(known, 1.0, np.nan)

    @property
    def current(self) -> Complexes:
        """(step, 3, source) per unit of rating; NaN where it is not readable."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.conj(self.power / self.voltage) * self.readable)

    def inputs(self, grid: Grid) -> Reals:
        """(step, 3, source, 3): dp, dq and dv."""
        network = self.network
        change = self.power - (grid.source_power_pu + network.setpoint_shift_pu) / grid.ratings_pu
        dv = np.abs(self.voltage) - np.abs(grid.operating_point[grid.source_rows])
        return np.where(network.online[:, None], np.stack([change.real, change.imag, dv], -1), 0)


def samples_by_network(grid: Grid, run: Run) -> list[tuple[Network, Indices]]:
    """Up to any islanding."""
    end_s = float(run.time_s[-1])
    events = tuple(event for event in run.events if event.at_s <= end_s)
    timeline = build_timelines(grid, [Scenario(events=events)], end_s)[0]
    last_s = timeline.islanding.at_s if timeline.islanding else np.inf
    edges = np.searchsorted(run.time_s, [*(n.start_s for n in timeline.networks), last_s])
    return [(n, np.arange(edges[k], edges[k + 1])) for k, n in enumerate(timeline.networks)]


def stretches_of(grid: Grid, run: Run, degree: int) -> list[Stretch]:
    """As far as each network has a sample. Splines of this degree fill in between the samples."""
    parts, stretches = samples_by_network(grid, run), []
    for k, (network, samples) in enumerate(parts):
        if not len(samples):
            break
        time_s, v = run.time_s[samples], run.voltages[samples]
        end_s = parts[k + 1][0].start_s if k + 1 < len(parts) else time_s[-1]
        knots_s = _refined(np.unique(np.r_[network.start_s, time_s, end_s]))
        if len(knots_s) < 2:
            break
        power = generation_pu(network.admittance, network.loads, v)[:, grid.source_rows]
        terminal = v[:, grid.source_rows]
        # In polar form, a grid that runs off its nominal frequency is as smooth as one at rest.
        angle = np.unwrap(np.angle(terminal), axis=0)
        measured = np.stack([np.abs(terminal) + 1j * angle, power / grid.ratings_pu])
        curve = make_interp_spline(time_s, measured, k=min(degree, len(samples) - 1), axis=1)
        polar, power = curve(np.c_[knots_s[:-1], (knots_s[:-1] + knots_s[1:]) / 2, knots_s[1:]])
        stretches.append(
            Stretch(network, knots_s, samples, polar.real * np.exp(1j * polar.imag), power)
        )
    return stretches


def sample_points(stretches: list[Stretch], time_s: Reals) -> tuple[Indices, Indices]:
    """For each sample, the step that it ends (-1 for the first) and its index among all points.

    A sample at an event's time ends a step of one stretch, but shows the next stretch's start.
    """
    steps, points, first = [], [], 0
    for stretch in stretches:
        knots = np.searchsorted(stretch.knots_s, time_s[stretch.samples])
        steps.append(first + knots - 1)
        points.append(3 * (first + knots) - (knots > 0))
        first += len(stretch.knots_s) - 1
    return np.concatenate(steps), np.concatenate(points)


def _refined(knots_s: Reals) -> Reals:
    """Long gaps are split evenly."""
    counts = np.r_[0, np.cumsum(np.ceil(np.diff(knots_s) / LONGEST_STEP_S))]
    return np.asarray(np.interp(np.arange(counts[-1] + 1), counts, knots_s))
