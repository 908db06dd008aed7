"""What the author of a constrained plugin writes."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from voltfold.models.projection import Metric, Projection, Weighted


class ConstrainedSystem(ABC):
    """du/dt = rate(u), with residual(u) = 0. States are (batch, size).

    Every method treats the members of a batch separately, and keeps their dtype and device.
    """

    size: int
    layout: str  # in words: what the state holds, in which order and units
    sample_s: float  # between samples of a training run; short enough to follow the motion
    run_s: float  # the length of a training run
    horizon_s: float  # of the held-out runs; for a chaotic system, within its predictability
    second_order: bool = False  # positions, then their velocities: only accelerations are learned
    metric: Metric = Weighted()  # of the projection

    @abstractmethod
    def sample_starts(self, count: int, rng: torch.Generator) -> Tensor:
        """(count, size) in float64, on the constraints."""

    @abstractmethod
    def rate(self, u: Tensor) -> Tensor:
        """The true dynamics. They make the runs and judge rollouts; no learner sees them."""

    @abstractmethod
    def residual(self, u: Tensor, start: Tensor) -> Tensor:
        """(batch, constraint): zero all along the true run from `start`."""

    def jacobian(self, u: Tensor, start: Tensor) -> Tensor:
        """(batch, constraint, size) of the residual. A formula is several times as fast."""
        return Projection(lambda states: self.residual(states, start)).jacobian_at(u)

    def features(self, u: Tensor) -> Tensor:
        """What the network sees: (batch, feature), or (batch, site, feature).

        All sites share one network, and each gives its own run of the learned rates, in order.
        """
        return u

    def projection(self, start: Tensor) -> Projection:
        return Projection(
            lambda u: self.residual(u, start), lambda u: self.jacobian(u, start), self.metric
        )
