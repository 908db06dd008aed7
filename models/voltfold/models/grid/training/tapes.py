"""What each source saw and did in the runs, laid out for playback."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.runs import Run
from voltfold.models.grid.training.stretches import sample_points, stretches_of

CHECK_EVERY_S = 0.04  # the fit is compared with the data this often; more adds cost, not knowledge
NO_IMPEDANCE_BELOW_PU = 2e-3
STIFF_TIE_BELOW_PU = 1e-2  # the impedance from a source's bus to its neighbours, by its rating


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


def record_tapes(grid: Grid, runs: Iterable[Run], degree: int) -> tuple[Tapes, Reals]:
    """Also each source's impedance (r, x per unit of rating), as far as the events show it."""
    terminal = grid.operating_point[grid.source_rows]
    rest = np.c_[terminal, np.conj(grid.source_power_pu / terminal) / grid.ratings_pu]
    run_steps, run_checks, steps, after, inputs, checks, jumps = [0], [0], [], [], [], [], []
    for run in runs:
        if not (stretches := stretches_of(grid, run, degree)):
            continue
        every = max(1, round(CHECK_EVERY_S / float(np.median(np.diff(run.time_s)))))
        ended, points = (indices[::every] for indices in sample_points(stretches, run.time_s))
        steps.append(np.concatenate([np.diff(s.knots_s) for s in stretches]))
        after.append(np.full(len(steps[-1]), -1))
        after[-1][ended[1:]] = run_checks[-1] + np.arange(1, len(ended))
        inputs += [s.inputs(grid).transpose(2, 0, 1, 3).copy() for s in stretches]
        seen = [
            np.stack([s.voltage, s.current], 2).reshape(-1, 2, len(grid.sources)) for s in stretches
        ]
        checks.append(np.concatenate(seen)[points])
        jumps += [b[0] - a[-1] for a, b in pairwise(seen)]
        if any(event.at_s == 0 for event in run.events):  # which hides the state at rest
            jumps.append(seen[0][0] - rest.T)
        run_steps.append(run_steps[-1] + len(steps[-1]))
        run_checks.append(run_checks[-1] + len(points))
    if not steps:
        raise InputError(
            "grid", "every training run stopped at once, so there is nothing to learn from."
        )
    voltage, current = np.ascontiguousarray(np.concatenate(checks).transpose(1, 2, 0))
    tapes = Tapes(
        run_steps=np.array(run_steps),
        run_checks=np.array(run_checks),
        step_s=np.concatenate(steps),
        check_after=np.concatenate(after),
        inputs=np.ascontiguousarray(np.concatenate(inputs, axis=1)),
        voltage=voltage,
        current=current,
        rest=rest,
    )
    ties_pu = np.abs(grid.admittance.diagonal()[grid.source_rows]) / grid.ratings_pu
    stiffly_tied = ties_pu > 1 / STIFF_TIE_BELOW_PU
    return tapes, _impedance(np.array(jumps).reshape(-1, 2, len(grid.sources)), stiffly_tied)


def _impedance(jumps: Complexes, stiffly_tied: Flags) -> Reals:
    """e does not jump at an event, so the terminal voltage jumps by -z times the current's jump.

    A median, because a jump out of a voltage collapse is poorly interpolated, and large. A source
    whose jumps tell nothing starts from the others' median: 0 would say that it holds its bus, and
    a fit never takes that back. Far from every event, the jumps are interpolation errors, which
    show the network's impedance; at a `stiffly_tied` bus, that passes for none.
    """
    parts, reached = np.zeros((jumps.shape[2], 2)), np.zeros(jumps.shape[2], dtype=bool)
    for source, (voltage, current) in enumerate(jumps.T):
        if (seen := np.abs(current) > 1e-6).any():
            reached[source] = True
            z, weights = -voltage[seen] / current[seen], np.abs(current[seen]).clip(max=0.3)
            parts[source] = np.quantile(
                np.c_[z.real, z.imag], 0.5, axis=0, weights=weights, method="inverted_cdf"
            )
    reached &= ~(stiffly_tied & (np.hypot(*parts.T) < NO_IMPEDANCE_BELOW_PU))
    if reached.any():
        parts[~reached] = np.median(parts[reached], axis=0)
    parts[np.hypot(*parts.T) < NO_IMPEDANCE_BELOW_PU] = 0
    return parts
