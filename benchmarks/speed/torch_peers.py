"""The two contenders that run on torch: our reference engine, and the paper's dense PNDE.

Each core gets a process with one thread, which beats sharing out such small operations.
"""

from functools import cache, partial
from pathlib import Path

import safetensors.numpy
import torch
from benchmarks.speed.harness.cache import Entry, training_code
from benchmarks.speed.harness.setup import TIME_S, Setup

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.checkpoints import NO_CHECKPOINTS
from voltfold.models.grid.simulation.reference.dense_system import DenseNetwork, DenseSystem
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.dense import train_dense
from voltfold.models.model_file import WEIGHTS, read_model
from voltfold.models.ode.neural import PNDE, integrate
from voltfold.models.progress import Progress
from voltfold.service.registry.store import PRETRAINED

DENSE_TOLERANCE = 1e-4  # as IDA's; its own error is far larger


@cache
def shipped(grid: str) -> Surrogate:
    return read_model(PRETRAINED / grid)


def by_torch_engine(grid: str, starts: Complexes) -> Complexes:
    torch.set_num_threads(1)
    return shipped(grid).roll_out(list(map(Scenario, starts)), TIME_S, engine="torch").voltages


def dense_settings(setup: Setup) -> TrainingSettings:
    runs, epochs = setup.size((300, 60), (10, 3))
    return TrainingSettings(architecture="dense", width=512, runs=runs, epochs=epochs)


def dense_entry(grid: str, setup: Setup) -> Entry:
    return Entry.of(setup.cache, f"dense-{grid}", dense_settings(setup), training_code())


def trained_dense(grid: str, setup: Setup) -> Path:
    entry = dense_entry(grid, setup)
    if setup.retrain or not entry.exists:
        entry.make(partial(_train, grid, dense_settings(setup)))
    return entry.folder


def _train(grid: str, settings: TrainingSettings, folder: Path) -> None:
    weights, _ = train_dense(BUILTIN_GRIDS[grid](), settings, Progress(), "cpu", NO_CHECKPOINTS)
    safetensors.numpy.save_file(weights, folder / WEIGHTS)


@torch.inference_mode()
def by_dense_pnde(grid: str, folder: Path, starts: Complexes) -> Complexes:
    """As the paper runs it: one batch through torchdiffeq's dopri5, and nothing solved back."""
    torch.set_num_threads(1)
    system, field = _dense(grid, folder)
    start, time_s = system.voltage_state(system.tensor(starts)), system.tensor(TIME_S)
    states = integrate(field, start, time_s, tolerance=DENSE_TOLERANCE)
    return system.voltages(states.flatten(0, 1)).unflatten(0, states.shape[:2]).numpy()


@cache
def _dense(grid: str, folder: Path) -> tuple[DenseSystem, PNDE]:
    """The network stays in float32, which halves its cost."""
    network = DenseNetwork.of(safetensors.numpy.load_file(folder / WEIGHTS))
    system = DenseSystem(BUILTIN_GRIDS[grid](), network)
    intact = Networks.of([Network.base_case(system.grid)], system.device)
    return system, PNDE(network, system.projection(intact))
