"""The measured runs that a fleet learns from, and their form for the learner."""

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.estimation.calculus import STEP_S
from voltfold.models.grid.estimation.least_squares import as_windows
from voltfold.models.grid.estimation.settings import FleetSettings
from voltfold.models.grid.estimation.signals import local_signals
from voltfold.models.grid.estimation.training.population import RUNS_AT_ONCE, measured_windows
from voltfold.models.grid.training.simulated import TRAINING
from voltfold.models.hybrid.system import Windows, joined
from voltfold.models.progress import Progress

MOST_ROWS = 80_000  # sources times runs; each takes 5 kB


def check_runs(grid: Grid, runs: int) -> None:
    if runs * len(grid.sources) > MOST_ROWS:
        most = MOST_ROWS // len(grid.sources)
        raise InputError("runs", f"can be at most {most} on a grid with this many sources.")


def measured_runs(grid: Grid, settings: FleetSettings, runs: int, progress: Progress) -> Complexes:
    """In lots with a seed each, so that fewer runs are the first of more."""
    parts = []
    for first in range(0, runs, RUNS_AT_ONCE):
        progress.report(first / runs, "simulating training runs")
        rng = np.random.default_rng((TRAINING, settings.seed, 0, first))
        count = min(RUNS_AT_ONCE, settings.runs - first)
        parts.append(measured_windows(grid, settings.ranges, settings.noise_pu, count, rng))
    return np.concatenate(parts)[:runs]


def training_windows(grid: Grid, voltages: Complexes, noise_pu: float) -> Windows:
    """In single precision, which is ample beside the noise."""
    lots = np.array_split(voltages, -(-len(voltages) // RUNS_AT_ONCE))
    parts = (as_windows(local_signals(grid, grid.admittance, v, STEP_S), noise_pu) for v in lots)
    return joined([{name: values.float() for name, values in part.items()} for part in parts])
