"""The hybrid variational autoencoder (Takeishi and Kalousis, 2021) and its three regularisers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from voltfold.models.descent import root_mean_square
from voltfold.models.hybrid.encoder import Encoder
from voltfold.models.hybrid.learner import Learner, Loss
from voltfold.models.hybrid.system import OBSERVED, Box, HybridSystem, Windows, count_of


@dataclass(frozen=True)
class Regularisers:
    """Their weights."""

    ppc: float = 0.01  # keeps the hybrid model close to the expert alone
    da1: float = 0.01  # teaches the cleaner what the expert alone would have shown
    da2: float = 1.0  # teaches the estimator to read z_e off the expert's own output


class Hvae(Learner):
    def __init__(
        self,
        system: HybridSystem,
        encoder: Encoder,
        box: Box,
        noise: Tensor,
        weights: Regularisers | None = None,
    ) -> None:
        """R_DA2 draws from `box`. `noise` is a first guess, in a shape that fits an observation."""
        super().__init__(system, encoder)
        self.box, self.weights = box, weights or Regularisers()
        self.log_noise = nn.Parameter(noise.log())

    def loss(self, windows: Windows, rng: torch.Generator) -> Loss:
        encoding, observed = self.encode(windows, rng), windows[OBSERVED]
        hybrid = self.system.predict(windows, encoding.z_e, encoding.z_a)
        expert = self.system.predict(windows, encoding.z_e, None)
        divergence = encoding.code.divergence() + encoding.latent.divergence()
        normalising = self.log_noise.expand(observed.shape[1:]).sum()
        negative_elbo = self._distance(hybrid, observed) + normalising + divergence
        ppc = self._distance(hybrid, expert) + divergence
        da1 = (encoding.cleaned - self.cleaning_target(windows, expert)).square().sum(dim=1)
        total = (
            negative_elbo
            + self.weights.ppc * ppc
            + self.weights.da1 * da1
            + self.weights.da2 * self.expert_reading_error(windows, rng)
        )
        return Loss(total.mean(), root_mean_square(hybrid - observed).mean(), encoding)

    @torch.no_grad()
    def cleaning_target(self, windows: Windows, expert: Tensor) -> Tensor:
        """(window, feature) for R_DA1, given what the expert alone predicts."""
        return self.encoder.standardised(self.system.summary(windows | {OBSERVED: expert}))

    def expert_reading_error(self, windows: Windows, rng: torch.Generator) -> Tensor:
        """(window,) R_DA2, in the units of the prior."""
        with torch.no_grad():
            z_e = self.box.draw(count_of(windows), rng).to(windows[OBSERVED])
            features = self.encoder.standardised(self.system.expert_summary(windows, z_e))
        error = self.encoder.latent_of(features).mean - self.encoder.prior.to_latent(z_e)
        return error.square().sum(dim=1)

    def _distance(self, a: Tensor, b: Tensor) -> Tensor:
        return ((a - b) / self.log_noise.exp()).square().flatten(1).sum(dim=1) / 2
