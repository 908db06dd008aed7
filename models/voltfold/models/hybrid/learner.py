"""An encoder and a decoder, with a loss that needs no labels."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voltfold.models.hybrid.encoder import Encoder, Encoding
from voltfold.models.hybrid.system import HybridSystem, Windows


class Loss(NamedTuple):
    total: Tensor
    misfit: Tensor  # the mean over the windows of the RMS error of what was observed
    encoding: Encoding


class Learner(nn.Module, ABC):
    """All that changes in training is in `state_dict`, so a checkpoint holds it."""

    def __init__(self, system: HybridSystem, encoder: Encoder) -> None:
        super().__init__()
        self.system, self.encoder = system, encoder

    @abstractmethod
    def loss(self, windows: Windows, rng: torch.Generator) -> Loss: ...

    def after_epoch(self, misfit: float) -> None:
        """Given the epoch's mean misfit."""

    def encode(self, windows: Windows, rng: torch.Generator | None = None) -> Encoding:
        return self.encoder.encode(self.system.summary(windows), rng)
