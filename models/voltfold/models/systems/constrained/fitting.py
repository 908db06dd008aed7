"""Fits a network to runs: to their rates at first, then to short segments of them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voltfold.models.descent import Schedule, descend, learning_rate, root_mean_square
from voltfold.models.ode.neural import Method
from voltfold.models.systems.constrained.network import LearnedRate
from voltfold.models.systems.plugin import Work

SEGMENT_STEPS = 4
BATCH = 128
SEGMENT_RATE_SHARE = 0.03


@dataclass(frozen=True, eq=False)
class Fitting:
    """Changes the network in place. Losses are means of RMS errors, which outliers cannot swamp."""

    network: LearnedRate
    runs: Tensor  # (run, time, size)
    seed: int
    batch_size: int = BATCH

    def fit_rates(self, method: Method, epochs: int, work: Work) -> None:
        """To central differences of fourth order: one network call a sample, where a segment
        takes four. On the constraints an SNDE is an NDE, so only a PNDE's projection matters."""
        network, system = self.network.to(work.device), self.network.system
        u = self.runs
        rates = (u[:, :-4] - u[:, 4:] + 8 * (u[:, 3:-1] - u[:, 1:-3])) / (12 * system.sample_s)
        pairs = torch.stack([u[:, 2:-2], rates], dim=2).flatten(0, 1).to(work.device, torch.float32)
        network.standardise_on(pairs[:, 0], pairs[:, 1])

        def loss_of(batch: Tensor) -> Tensor:
            states, rate = batch[:, 0], network(batch[:, 0])
            if method.name == "pnde":
                rate = system.projection(states).tangent(states, rate)
            return root_mean_square((rate - batch[:, 1]) / network.rate_spread).mean()

        schedule = self._schedule(epochs, 1.0)
        descend(network, pairs, loss_of, schedule, "fitting rates", work.progress, work.checkpoints)

    def fit_segments(self, method: Method, epochs: int, work: Work) -> None:
        """As the paper does throughout: each segment is predicted from its first point."""
        network, system = self.network.to(work.device), self.network.system
        segments = self.runs.unfold(1, SEGMENT_STEPS + 1, SEGMENT_STEPS).flatten(0, 1).mT
        scale = network.rate_spread * system.sample_s * SEGMENT_STEPS

        def loss_of(batch: Tensor) -> Tensor:
            start = batch[:, 0]
            predicted = method.fixed_steps(
                network, system.projection(start), start, system.sample_s, SEGMENT_STEPS
            )
            return root_mean_square((predicted - batch) / scale).mean()

        descend(
            network,
            segments.to(work.device, torch.float32),
            loss_of,
            self._schedule(epochs, SEGMENT_RATE_SHARE),
            "fitting segments",
            work.progress,
            work.checkpoints,
        )

    def _schedule(self, epochs: int, share: float) -> Schedule:
        rate = share * learning_rate(self.network.width)
        return Schedule(epochs, self.batch_size, rate, seed=self.seed)
