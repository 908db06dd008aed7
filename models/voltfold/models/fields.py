"""The three neural differential equations, and their integration by torchdiffeq."""

from typing import Literal

from torch import Tensor, nn
from torchdiffeq import odeint, odeint_adjoint

from voltfold.models.projection import Projection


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
