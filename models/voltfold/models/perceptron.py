"""The network of the projection paper, for dense grid models and constrained systems."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class Perceptron(nn.Module):
    """GELU layers between standardised inputs and standardised rates, along the last axis."""

    mean: Tensor
    spread: Tensor
    rate_spread: Tensor

    def __init__(self, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        for name, size in {"mean": inputs, "spread": inputs, "rate_spread": outputs}.items():
            self.register_buffer(name, torch.ones(size))
        sizes = [inputs, *[width] * depth]
        hidden = [layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), nn.GELU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, outputs))

    def standardise_on(self, inputs: Tensor, rates: Tensor) -> None:
        """Both are (..., size). Inputs that barely move are not blown up to unit size."""
        inputs, rates = inputs.flatten(0, -2), rates.flatten(0, -2)
        self.mean.copy_(inputs.mean(dim=0))
        self.spread.copy_(spread_of(inputs))
        self.rate_spread.copy_(spread_of(rates))

    def forward(self, u: Tensor) -> Tensor:
        """In the weights' precision, whatever that of `u`."""
        rate: Tensor = self.layers(((u - self.mean) / self.spread).to(self.mean)) * self.rate_spread
        return rate.to(u)


def spread_of(values: Tensor) -> Tensor:
    """(..., size) to (size,): standard deviations, none far below the largest or zero."""
    spread = values.flatten(0, -2).std(dim=0)
    return spread.clamp(min=1e-3 * float(spread.max()) or 1.0)
