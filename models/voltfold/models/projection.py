"""Projection onto the set g(u) = 0, for any constraint function and metric.

States are (batch, n), residuals (batch, m) and Jacobians (batch, m, n). A member whose Jacobian
loses rank comes back as NaN or infinity; it raises nothing and does not affect the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

StateFunction = Callable[[Tensor], Tensor]


class Metric(Protocol):
    def cheapest_move(self, jacobian: Tensor, change: Tensor) -> Tensor:
        """The shortest d, in this metric, with J d = change."""


@dataclass(frozen=True)
class Weighted:
    """Length is sqrt(d^T M d), for a positive definite M. Without M: the orthogonal projection."""

    matrix: Tensor | None = None  # (n, n)

    def cheapest_move(self, jacobian: Tensor, change: Tensor) -> Tensor:
        normals = jacobian.mT
        if self.matrix is not None:
            normals = torch.linalg.inv(self.matrix.to(normals)) @ normals
        return (normals @ solve_each(jacobian @ normals, change)[..., None])[..., 0]


@dataclass(frozen=True)
class FreeTail:
    """The limit in which moving the last m coordinates costs nothing.

    The others keep their rates and these are solved for, as in a differential-algebraic system.
    """

    def cheapest_move(self, jacobian: Tensor, change: Tensor) -> Tensor:
        kept = jacobian.shape[-1] - jacobian.shape[-2]
        return torch.nn.functional.pad(solve_each(jacobian[..., kept:], change), (kept, 0))


@dataclass(frozen=True)
class Projection:
    """`residual` must treat batch members separately. Without `jacobian`, autodiff supplies it."""

    residual: StateFunction
    jacobian: StateFunction | None = None
    metric: Metric = field(default_factory=Weighted)

    def jacobian_at(self, u: Tensor) -> Tensor:
        if self.jacobian is not None:
            return self.jacobian(u)
        # Members are independent, so the Jacobian of the batch's sum holds each one's own.
        summed: Tensor = torch.func.jacrev(lambda states: self.residual(states).sum(dim=0))(u)
        return summed.transpose(0, 1)

    def tangent(self, u: Tensor, rate: Tensor) -> Tensor:
        """The nearest rate that leaves the residual as it is."""
        jacobian = self.jacobian_at(u)
        return rate - self.metric.cheapest_move(jacobian, (jacobian @ rate[..., None])[..., 0])

    def offset(self, u: Tensor) -> Tensor:
        """How far `u` lies off the constraints, to first order."""
        return self.metric.cheapest_move(self.jacobian_at(u), self.residual(u))

    def restore(self, u: Tensor, steps: int = 3) -> Tensor:
        """Newton steps back onto the constraints. A tangent rate only preserves a residual."""
        for _ in range(steps):
            u = u - self.offset(u)
        return u


def solve_each(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Unlike `torch.linalg.solve`, one singular matrix does not fail the whole batch."""
    solution: Tensor = torch.linalg.solve_ex(matrices, vectors[..., None]).result
    return solution[..., 0]
