"""Trims runs, and moves each sample to the nearest point that meets the load equations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.analysis.manifold import Manifold
from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.checks.alignment import MAX_UNREST_PU
from voltfold.grid_cases.recordings.checks.frames import shifted
from voltfold.grid_cases.recordings.checks.repeats import first_event_s
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS
from voltfold.models.grid.training.playback.data import LOWEST_READABLE_PU
from voltfold.models.grid.training.playback.segments import samples_by_network
from voltfold.models.progress import Progress

CLOSEST_SAMPLES_S, LEAD_S = 0.015, 0.5
ROUNDING_PU = 2e-7  # noise below this is no more than that of single precision
SECONDS_IN_ALL, RUN_LENGTHS_S = 600.0, (3.0, 30.0)


def clean_runs(
    grid: Grid, runs: Sequence[Run], noise_pu: float, progress: Progress
) -> list[tuple[Run, bool]]:
    """Each with whether it starts in equilibrium."""
    return [
        (
            _cleaned(run.snapshot or grid, run) if noise_pu > ROUNDING_PU else run,
            starts_in_equilibrium(grid, run, noise_pu),
        )
        for run in progress.through(_trimmed(runs), "reading the runs")
    ]


def _trimmed(runs: Sequence[Run]) -> list[Run]:
    """Without a long wait for the first event, and short enough for a fit to be quick."""
    longest_s = np.clip(SECONDS_IN_ALL / len(runs), *RUN_LENGTHS_S)
    result = []
    for run in runs:
        event_s = first_event_s(run)
        first = max(int(np.searchsorted(run.time_s, event_s - LEAD_S)) - 1, 0)
        kept = slice(first, np.searchsorted(run.time_s, event_s + longest_s) + 1)
        time_s = (run.time_s[kept] - run.time_s[first]).round(TIME_DECIMALS)
        events = shifted(run.events, -float(run.time_s[first]), TIME_DECIMALS)
        result.append(replace(run.keeping(kept), time_s=time_s, events=events))
    return result


def _cleaned(grid: Grid, run: Run) -> Run:
    """Noise off the constraints would come back many times larger in the sources' currents."""
    kept, voltages = [], []
    # Measured powers need no load equations, which may then be wrong.
    running = Network.base_case(grid).online
    is_measured = run.powers_pu is not None and np.isfinite(run.powers_pu[:, running]).all()
    for network, samples in samples_by_network(grid, run):
        if not len(samples):
            continue
        kept.append(samples[_spaced(run.time_s[samples])])
        v = run.voltages[kept[-1]]
        voltages.append(v if is_measured or np.isnan(v).any() else _projected(grid, network, v))
    return replace(run.keeping(np.concatenate(kept)), voltages=np.concatenate(voltages))


def _projected(grid: Grid, network: Network, voltages: Complexes) -> Complexes:
    target = np.where(network.at_zero_volts, 0, voltages)
    target[:, grid.slack_rows] = grid.operating_point[grid.slack_rows]
    manifold, v = _manifold_along(grid, network, target), target.ravel()
    for _ in range(2):
        v = v + manifold.closest_move(v, target.ravel() - v, manifold.residual(v))
    return v.reshape(target.shape)


def _manifold_along(grid: Grid, network: Network, voltages: Complexes) -> Manifold:
    """One copy for each sample. A bus near 0 V is left out: its power equation says nothing."""
    readable = np.flatnonzero(np.abs(voltages).min(axis=0) > LOWEST_READABLE_PU)
    movable = np.setdiff1d(readable, grid.slack_rows)
    constrained = np.setdiff1d(movable, grid.source_rows[network.online])
    return Manifold(network.admittance, network.loads, constrained, movable).repeated(len(voltages))


def starts_in_equilibrium(grid: Grid, run: Run, noise_pu: float) -> bool:
    """If an event hides the first state, it is taken to be the operating point.

    So is a start in a small swing before an event, whose speeds no one frame tells.
    """
    if run.powers_pu is not None or any(event.at_s == 0 for event in run.events):
        return True
    offset_pu = np.abs(run.voltages[0] - (run.snapshot or grid).operating_point).max()
    return bool(offset_pu < (MAX_UNREST_PU if run.events else 0) + 1e-4 + 8 * noise_pu)


def _spaced(time_s: Reals) -> Indices:
    kept = [0]
    for index, now_s in enumerate(time_s):
        if now_s - time_s[kept[-1]] >= CLOSEST_SAMPLES_S:
            kept.append(index)
    return np.array(kept)
