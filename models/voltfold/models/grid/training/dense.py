"""Trains the paper's dense model: unconstrained at first, then through the projection.

The paper fits segments of four steps. Where the sources have hidden states, those teach only that
a swing is as likely to go either way; whole runs teach the model to go to the swing's middle.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.runs import runs_digest
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import sample_times
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.descent import Schedule, descend, learning_rate
from voltfold.models.grid.simulation.reference.dense_system import DenseNetwork, DenseSystem
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.weights import Weights
from voltfold.models.grid.training.simulated import TRAINING, perturbed_starts, simulated_runs
from voltfold.models.ode.neural import Method
from voltfold.models.progress import NO_PROGRESS, Progress
from voltfold.models.seeds import seeded_weights

RUNS, LONGEST_STEP_S, DEPTH = 1000, 0.5, 3
# An epoch draws this many of the runs, so more of them cost only their simulation. A step through
# the projection costs about a hundred times as much as one without.
FREE_RUNS_PER_EPOCH, LAST_RUNS_PER_EPOCH, BATCHES_PER_EPOCH = 100, 10, 3
PROJECTED_SHARE = 0.1  # of the epochs, the last ones
LAST_RATE_SHARE = 0.003
UNSEEN_SPREAD_PU = 1e9


@dataclass(frozen=True, eq=False)
class DenseFit:
    grid: Grid
    network: DenseNetwork
    runs: Tensor  # (run, time, state)
    step_s: float
    settings: TrainingSettings
    data_digest: str

    @classmethod
    def prepared(
        cls, grid: Grid, settings: TrainingSettings, device: str, progress: Progress = NO_PROGRESS
    ) -> Self:
        """With fresh runs, and a network that starts as "nothing changes"."""
        starts = perturbed_starts(Sampler(grid, (TRAINING, settings.seed)), settings.runs or RUNS)
        step_s = settings.horizon_s / math.ceil(settings.horizon_s / LONGEST_STEP_S)
        time_s = sample_times(settings.horizon_s, step_s)
        begun = simulated_runs(grid, starts, time_s, progress)
        runs = [r for r in begun if len(r.time_s) == len(time_s)]
        if not runs:
            raise InputError("grid", "has no perturbed start that the simulator runs to the end.")
        with seeded_weights(settings.seed):
            network = DenseNetwork(2 * (grid.size - len(grid.slacks)), settings.width, DEPTH)
        for parameter in network.layers[-1].parameters():
            nn.init.zeros_(parameter)
        system = DenseSystem(grid, network.to(device))
        voltages = system.tensor(np.array([run.voltages for run in runs]))
        states = system.voltage_state(voltages.flatten(0, 1)).unflatten(0, voltages.shape[:2])
        network.standardise_on(states, states.diff(dim=1) / step_s)
        # The loads' voltages follow from the sources'. An unconstrained network that sees them
        # keeps a memory in their errors, which the projection would then take away.
        is_load = torch.isin(system.moving, system.tensor(grid.load_rows))
        network.spread[is_load.repeat(2)] = UNSEEN_SPREAD_PU
        return cls(grid, network, states, step_s, settings, runs_digest(runs))

    def with_network(self, network: DenseNetwork) -> Self:
        return replace(self, network=network)

    def fit(
        self,
        method: Method,
        epochs: int,
        progress: Progress,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
        *,
        last: bool,
    ) -> None:
        """In place. The `last` epochs only adjust a network that has been fitted already."""
        system = DenseSystem(self.grid, self.network)
        projection = system.projection(Networks.of([Network.base_case(self.grid)], system.device))

        def loss_of(runs: Tensor) -> Tensor:
            steps = runs.shape[1] - 1
            predicted = method.fixed_steps(self.network, projection, runs[:, 0], self.step_s, steps)
            return (predicted - runs).square().mean()

        count = min(len(self.runs), LAST_RUNS_PER_EPOCH if last else FREE_RUNS_PER_EPOCH)
        rate = learning_rate(self.settings.width) * (LAST_RATE_SHARE if last else 1)
        batch_size = count if last else math.ceil(count / BATCHES_PER_EPOCH)
        descend(
            self.network,
            self.runs if last else self.runs.float(),
            loss_of,
            Schedule(epochs, batch_size, rate, seed=self.settings.seed),
            "fitting with the constraints" if last else "fitting unconstrained",
            progress,
            checkpoints,
            per_epoch=count,
        )


def train_dense(
    grid: Grid,
    settings: TrainingSettings,
    progress: Progress,
    device: str,
    checkpoints: Checkpoints,
) -> tuple[Weights, str]:
    """The weights, and a digest of the data."""
    simulating, free, constrained = progress.shared(10, 72, 18)
    fit = DenseFit.prepared(grid, settings, device, simulating)
    projected = int(PROJECTED_SHARE * settings.epochs)
    fit.fit(Method("nde"), settings.epochs - projected, free, checkpoints, last=False)
    fit.fit(Method("pnde"), projected, constrained, checkpoints, last=True)
    return {name: t.cpu().numpy() for name, t in fit.network.state_dict().items()}, fit.data_digest
