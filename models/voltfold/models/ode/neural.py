"""The three neural differential equations, and their integration by torchdiffeq for training."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torchdiffeq import odeint, odeint_adjoint

from voltfold.models.projection import Projection

MethodName = Literal["nde", "snde", "pnde"]


class NDE(nn.Module):
    """du/dt = f(u): knows nothing of the constraints."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, t: Tensor, u: Tensor) -> Tensor:
        rate: Tensor = self.network(u)
        return rate


class SNDE(NDE):
    """du/dt = f(u) - gamma J^+ g(u): a violation decays at the rate gamma, but f feeds it."""

    def __init__(self, network: nn.Module, projection: Projection, gamma: float) -> None:
        super().__init__(network)
        self.projection, self.gamma = projection, gamma

    def forward(self, t: Tensor, u: Tensor) -> Tensor:
        return super().forward(t, u) - self.gamma * self.projection.offset(u)


class PNDE(NDE):
    """du/dt = f(u) projected onto the constraints' tangent space."""

    def __init__(self, network: nn.Module, projection: Projection) -> None:
        super().__init__(network)
        self.projection = projection

    def forward(self, t: Tensor, u: Tensor) -> Tensor:
        return self.projection.tangent(u, super().forward(t, u))


def integrate(
    field: NDE,
    start: Tensor,
    time_s: Tensor,
    *,
    method: Literal["dopri5", "rk4"] = "dopri5",
    tolerance: float = 1e-6,
    adjoint: bool = False,
) -> Tensor:
    """(batch, n) to (batch, time, n). `rk4` takes one step from each time to the next.

    Gradients flow through the steps or, with `adjoint`, by a backward solve in constant memory.
    The batch shares its step control, which suits training; serving uses `AdaptiveStepper`.
    """
    solver = odeint_adjoint if adjoint else odeint
    states: Tensor = solver(field, start, time_s, method=method, rtol=tolerance, atol=tolerance)
    return states.transpose(0, 1)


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
