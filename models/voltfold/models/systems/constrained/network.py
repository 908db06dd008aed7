"""The learned right-hand side f(u) of a constrained system."""

import torch
from torch import Tensor, nn

from voltfold.models.perceptron import Perceptron, spread_of
from voltfold.models.seeds import seeded_weights
from voltfold.models.systems.constrained.system import ConstrainedSystem


class LearnedRate(nn.Module):
    rate_spread: Tensor  # (size,) over the training runs: what errors are measured in

    def __init__(self, system: ConstrainedSystem, width: int, depth: int, seed: int = 0) -> None:
        super().__init__()
        self.system, self.width = system, width
        self._known = system.size // 2 if system.second_order else 0  # rates that are velocities
        features = system.features(system.sample_starts(1, torch.Generator().manual_seed(0)))
        outputs = (system.size - self._known) // features.shape[:-1].numel()
        with seeded_weights(seed):
            self.perceptron = Perceptron(features.shape[-1], outputs, width, depth)
        self.register_buffer("rate_spread", torch.ones(system.size))

    def standardise_on(self, states: Tensor, rates: Tensor) -> None:
        """Both are (sample, size)."""
        by_site = rates[:, self._known :].reshape(-1, len(self.perceptron.rate_spread))
        self.perceptron.standardise_on(self.system.features(states), by_site)
        self.rate_spread.copy_(spread_of(rates))

    def forward(self, u: Tensor) -> Tensor:
        learned: Tensor = self.perceptron(self.system.features(u)).flatten(1)
        return torch.cat([u[:, self._known :], learned], dim=1) if self._known else learned
