"""APHYNITY (Yin and others, 2021): the smallest correction that fits the trajectories."""

import torch
from torch import Tensor

from voltfold.models.descent import root_mean_square
from voltfold.models.hybrid.encoder import Encoder
from voltfold.models.hybrid.learner import Learner, Loss
from voltfold.models.hybrid.system import OBSERVED, HybridSystem, Windows


class Aphynity(Learner):
    """Minimises |F_a| + multiplier * misfit, and raises the multiplier by dual ascent."""

    multiplier: Tensor

    def __init__(
        self,
        system: HybridSystem,
        encoder: Encoder,
        multiplier: float = 10.0,
        ascent_rate: float = 10.0,
    ) -> None:
        super().__init__(system, encoder)
        self.ascent_rate = ascent_rate
        self.register_buffer("multiplier", torch.tensor(multiplier))

    def loss(self, windows: Windows, rng: torch.Generator) -> Loss:
        encoding = self.encode(windows)
        predicted = self.system.predict(windows, encoding.z_e, encoding.z_a)
        misfit = root_mean_square(predicted - windows[OBSERVED]).mean()
        size = root_mean_square(self.system.correction(windows, encoding.z_e, encoding.z_a)).mean()
        # Divided through, which has the same minimum and keeps the gradients' scale as it grows.
        return Loss(misfit + size / self.multiplier, misfit, encoding)

    def after_epoch(self, misfit: float) -> None:
        self.multiplier += self.ascent_rate * misfit
