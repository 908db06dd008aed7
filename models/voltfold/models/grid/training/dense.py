"""Trains the paper's dense model as the paper does: on short segments, unconstrained at first."""

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.network import Network
from voltfold.grid_cases.recordings.runs import runs_digest
from voltfold.grid_cases.sampling import Sampler
from voltfold.grid_cases.scenario import sample_times
from voltfold.models.checkpoints import Checkpoints, resume, snapshot
from voltfold.models.fields import NDE, PNDE, integrate
from voltfold.models.grid.card import TrainingSettings
from voltfold.models.grid.local_weights import Weights
from voltfold.models.grid.torch_engine.dense_system import DenseNetwork, DenseSystem
from voltfold.models.grid.torch_engine.networks import Networks
from voltfold.models.grid.training.dataset import TRAINING, perturbed_starts, simulated_runs
from voltfold.models.progress import Progress

RUNS, SAMPLE_S, SEGMENT_STEPS, DEPTH = 100, 0.1, 4, 3
BATCH, LEARNING_RATE, WEIGHT_DECAY = 256, 1e-3, 1e-4
PROJECTED_SHARE = 0.1  # of the epochs, the last ones


def train_dense(
    grid: Grid,
    settings: TrainingSettings,
    progress: Progress,
    device: str,
    checkpoints: Checkpoints,
) -> tuple[Weights, str]:
    """The weights, and a digest of the data."""
    progress.report(0, "simulating training runs")
    sampler = Sampler(grid, (TRAINING, settings.seed))
    starts = perturbed_starts(sampler, settings.runs or RUNS)
    time_s = sample_times(round(settings.horizon_s, 1), SAMPLE_S)
    runs = [run for run in simulated_runs(grid, starts, time_s) if len(run.time_s) == len(time_s)]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        network = DenseNetwork(2 * (grid.size - len(grid.slacks)), settings.width, DEPTH).to(device)
    system = DenseSystem(grid, network)
    voltages = system.tensor(np.array([run.voltages for run in runs]))
    states = system.voltage_state(voltages.flatten(0, 1)).unflatten(0, voltages.shape[:2])
    network.mean.copy_(states.mean(dim=(0, 1)))
    network.spread.copy_(states.std(dim=(0, 1)).clamp(min=1e-4))
    network.rate_spread.copy_(states.diff(dim=1).std(dim=(0, 1)) / SAMPLE_S)
    segments = states.unfold(1, SEGMENT_STEPS + 1, SEGMENT_STEPS).flatten(0, 1).mT

    projection = system.projection(Networks.of([Network.intact(grid)], system.device))
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    for epoch in range(resume(checkpoints.load("dense"), network, optimiser), settings.epochs):
        share = epoch / settings.epochs
        projected = epoch + 1 > (1 - PROJECTED_SHARE) * settings.epochs
        field = PNDE(network, projection) if projected else NDE(network)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 + np.cos(np.pi * share)) / 2
        order = system.tensor(
            np.random.default_rng((settings.seed, epoch)).permutation(len(segments))
        )
        losses = [
            _step(field, segments[some], network.spread, optimiser) for some in order.split(BATCH)
        ]
        checkpoints.save("dense", snapshot(epoch + 1, network, optimiser))
        progress.report(
            share,
            "fitting with the projection" if projected else "fitting unconstrained",
            float(np.mean(losses)),
        )
    return {name: tensor.cpu() for name, tensor in network.state_dict().items()}, runs_digest(runs)


def _step(field: NDE, segments: Tensor, spread: Tensor, optimiser: torch.optim.Optimizer) -> float:
    time_s = SAMPLE_S * torch.arange(SEGMENT_STEPS + 1).to(segments)
    loss = (
        ((integrate(field, segments[:, 0], time_s, method="rk4") - segments) / spread) ** 2
    ).mean()
    optimiser.zero_grad()
    # Scale-free, as the squared errors of a slow grid would vanish under Adam's epsilon.
    loss.log().backward()
    optimiser.step()
    return loss.item()
