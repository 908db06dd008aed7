"""The shipped fleet model, and windows of the physical simulator with known parameters."""

from functools import cache

import numpy as np

from voltfold.grid_cases.analysis.manifold import ambient_forcing, random_forces
from voltfold.grid_cases.scenarios.scenario import Scenario, Window, sample_times
from voltfold.models.grid.estimation.training.trials import Plant, draw_trials, with_noise
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.model_file import read_model
from voltfold.service.registry.store import PRETRAINED

MODEL = read_model(PRETRAINED / "ieee14-fleet")
GRID = MODEL.grid
LOW_INERTIA = np.array([[7.0, 0.9], [8.5, 1.6], [6.2, 0.6], [7.7, 1.2]])
WINDOW_S = sample_times(2, 0.02)


def by_bus(values):
    return MODEL.tuning.by_bus(np.asarray(values))


def trials(count, seed, noise_pu, family, bounds=None, future_s=0.0):
    """By default over all validated ranges."""
    bounds = MODEL.estimator.bounds if bounds is None else bounds / MODEL.tuning.values[..., None]
    plant, options = (
        Plant.behind(MODEL, from_recordings=False),
        {"family": family, "future_s": future_s},
    )
    return list(draw_trials(plant, MODEL.tuning, bounds, count, (seed,), [noise_pu], **options))


@cache
def start(tau=0.1):
    return ambient_forcing(GRID, random_forces(GRID, 1, np.random.default_rng(7)), tau)[0]


def simulate(time_s, values=LOW_INERTIA, tau=0.1, grid=GRID, **fields):
    scenario = Scenario(start(tau), parameters=by_bus(values), **fields)
    return roll_out(CompiledEngine.simulator(grid), [scenario], time_s).voltages[0]


def measure(time_s=WINDOW_S, noise_pu=1e-4, **options):
    voltages = with_noise(simulate(time_s, **options), noise_pu, np.random.default_rng(0))
    return Window(time_s, voltages)


def relative_error(ours, true):
    """As a share of that of jumping to the operating point."""
    return np.linalg.norm(ours - true) / np.linalg.norm(true - GRID.operating_point)
