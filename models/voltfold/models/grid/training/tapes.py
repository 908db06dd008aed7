"""What each source saw and did in the runs, worked out from bus voltages and the network."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.network import Network
from voltfold.grid_cases.power_balance import generation_pu
from voltfold.grid_cases.timeline import build_timelines
from voltfold.models.grid.training.dataset import Runs

CHECK_EVERY_S = 0.04  # the fit is compared with the data this often; more adds cost, not knowledge
LOWEST_READABLE_PU = 0.02  # near a short circuit, the voltages no longer tell a source's current
NO_IMPEDANCE_BELOW_PU = 2e-3


class Tapes(NamedTuple):
    """All runs end to end. Steps go from sample to sample, and are split at events."""

    run_steps: Indices  # (run + 1,) where each run's steps start
    run_checks: Indices  # (run + 1,) and its checks. The first of them is its starting state.
    step_s: Reals  # (step,)
    check_after: Indices  # (step,) the check at this step's end, or -1
    inputs: Reals  # (source, step, 3, 3): dp, dq, dv at the step's start, middle and end
    voltage: Complexes  # (source, check) at the terminal
    current: Complexes  # (source, check) per unit of rating; NaN where unknown or tripped
    rest: Complexes  # (source, 2) voltage and current at the operating point


class _Stretch(NamedTuple):
    """A run between two events."""

    knots_s: Reals
    inputs: Reals  # (step, source, 3, 3)
    samples: Indices
    at_samples: Complexes  # (sample, 2, source) voltage and current
    at_ends: Complexes  # (2, 2, source) the same at its start and its end


def record_tapes(grid: Grid, runs: Runs) -> tuple[Tapes, Reals]:
    """Also each source's impedance (r, x per unit of rating), as far as the events show it."""
    timelines = build_timelines(grid, runs.scenarios, float(runs.time_s[-1]))
    every = max(1, round(CHECK_EVERY_S / float(np.median(np.diff(runs.time_s)))))
    run_steps, run_checks, steps, after, inputs, checks, jumps = [0], [0], [], [], [], [], []
    for timeline, voltages in zip(timelines, runs.voltages, strict=True):
        stretches = _stretches(grid, timeline.networks, runs.time_s, voltages)
        if not stretches:
            continue
        samples = np.concatenate([s.samples for s in stretches])[::every]
        ends_s = np.concatenate([s.knots_s[1:] for s in stretches])
        check_after = np.full(len(ends_s), -1)
        check_after[np.searchsorted(ends_s, runs.time_s[samples[1:]])] = run_checks[-1] + np.arange(
            1, len(samples)
        )
        steps.append(np.diff(ends_s, prepend=runs.time_s[0]))
        after.append(check_after)
        inputs += [s.inputs.swapaxes(0, 1) for s in stretches]
        checks.append(np.concatenate([s.at_samples for s in stretches])[::every])
        jumps += [b.at_ends[0] - a.at_ends[1] for a, b in pairwise(stretches)]
        run_steps.append(run_steps[-1] + len(ends_s))
        run_checks.append(run_checks[-1] + len(samples))
    if not steps:
        raise InputError(
            "grid", "every training run stopped at once, so there is nothing to learn from."
        )
    voltage, current = np.ascontiguousarray(np.concatenate(checks).transpose(1, 2, 0))
    terminal = grid.operating_point[grid.source_rows]
    tapes = Tapes(
        run_steps=np.array(run_steps),
        run_checks=np.array(run_checks),
        step_s=np.concatenate(steps),
        check_after=np.concatenate(after),
        inputs=np.ascontiguousarray(np.concatenate(inputs, axis=1)),
        voltage=voltage,
        current=current,
        rest=np.c_[terminal, np.conj(grid.source_power_pu / terminal) / grid.ratings_pu],
    )
    return tapes, _impedance(np.array(jumps).reshape(-1, 2, len(grid.sources)))


def _stretches(
    grid: Grid, networks: tuple[Network, ...], time_s: Reals, voltages: Complexes
) -> list[_Stretch]:
    """As far as the run goes, and as long as each stretch has samples to interpolate between."""
    time_s = time_s[np.isfinite(voltages).all(axis=1)]
    ends_s = [network.start_s for network in networks[1:]] + [np.inf]
    stretches = []
    for network, end_s in zip(networks, ends_s, strict=True):
        samples = np.flatnonzero((time_s >= network.start_s) & (time_s < end_s))
        if len(samples) < 2:
            break
        knots_s = np.unique(np.r_[network.start_s, time_s[samples], min(end_s, time_s[-1])])
        v = voltages[samples]
        power = generation_pu(network.admittance, network.loads, v)[:, grid.source_rows]
        measured = np.stack([v[:, grid.source_rows], power], axis=1)
        curve = make_interp_spline(time_s[samples], measured, k=min(5, len(samples) - 1))
        v, power = np.moveaxis(
            curve(np.c_[knots_s[:-1], knots_s[:-1] + np.diff(knots_s) / 2, knots_s[1:]]),
            (2, 3),
            (0, 2),
        )
        rest_power = grid.source_power_pu + network.setpoint_shift_pu
        change = (power - rest_power[:, None]) / grid.ratings_pu[:, None]
        dv = np.abs(v) - np.abs(grid.operating_point[grid.source_rows, None])
        inputs = np.stack([change.real, change.imag, dv], axis=-1) * network.online[:, None, None]
        at_samples, at_ends = (
            _with_current(grid, network, m) for m in (measured, curve(knots_s[[0, -1]]))
        )
        stretches.append(_Stretch(knots_s, inputs, samples, at_samples, at_ends))
    return stretches


def _with_current(grid: Grid, network: Network, measured: Complexes) -> Complexes:
    """(time, 2, source): voltage and power to voltage and current."""
    v, power = measured[:, 0], measured[:, 1]
    known = network.online & (np.abs(v) > LOWEST_READABLE_PU)
    current = np.conj(power / np.where(known, v, 1)) / grid.ratings_pu
    return np.stack([v, np.where(known, current, np.nan)], axis=1)


def _impedance(jumps: Complexes) -> Reals:
    """e does not jump at an event, so the terminal voltage jumps by -z times the current's jump."""
    voltage, current = jumps[:, 0], np.nan_to_num(jumps[:, 1])
    z = -(voltage * current.conj()).sum(axis=0) / (1e-12 + (np.abs(current) ** 2).sum(axis=0))
    z[np.abs(z) < NO_IMPEDANCE_BELOW_PU] = 0
    return np.stack([z.real, z.imag], axis=1)
