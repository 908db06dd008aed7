"""A choice among the three neural differential equations."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from voltfold.models.fields import NDE, PNDE, SNDE, integrate
from voltfold.models.projection import Projection

MethodName = Literal["nde", "snde", "pnde"]


@dataclass(frozen=True)
class Method:
    name: MethodName
    gamma: float = 0.0  # of an SNDE, in 1/s

    def __str__(self) -> str:
        return f"SNDE {self.gamma:g}" if self.name == "snde" else self.name.upper()

    def field(self, network: nn.Module, projection: Projection) -> NDE:
        if self.name == "snde":
            return SNDE(network, projection, self.gamma)
        return PNDE(network, projection) if self.name == "pnde" else NDE(network)

    def fixed_steps(
        self, network: nn.Module, projection: Projection, start: Tensor, step_s: float, steps: int
    ) -> Tensor:
        """(batch, n) to (batch, steps + 1, n) by classical Runge-Kutta, for training.

        An SNDE's pull towards the constraints would need steps shorter than 2.8 / gamma. It is a
        plain decay, so it is applied exactly, after each step of the network alone.
        """
        time_s = step_s * torch.arange(steps + 1).to(start)
        if self.name != "snde":
            return integrate(self.field(network, projection), start, time_s, method="rk4")
        states, pull = [start], -math.expm1(-self.gamma * step_s)
        for _ in range(steps):
            free = integrate(NDE(network), states[-1], time_s[:2], method="rk4")[:, 1]
            states.append(free - pull * projection.offset(free))
        return torch.stack(states, dim=1)
