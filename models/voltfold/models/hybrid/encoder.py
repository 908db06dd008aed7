"""From a window's summary to z_a, then to what the expert alone would have shown, then to z_e."""

from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from voltfold.models.hybrid.system import normal_like

FIRST_LOG_DEVIATION = -3.0  # a wide first posterior would drown the decoder's gradients in noise
LOG_DEVIATIONS = -9.0, 2.0


class Gaussian(NamedTuple):
    """Independent normal variables, each (window, variable). The prior is the standard one."""

    mean: Tensor
    log_deviation: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> Self:
        mean, log_deviation = outputs.chunk(2, dim=1)
        return cls(mean, (log_deviation + FIRST_LOG_DEVIATION).clamp(*LOG_DEVIATIONS))

    def sample(self, rng: torch.Generator | None) -> Tensor:
        """The mean, without a generator."""
        if rng is None:
            return self.mean
        return self.mean + self.log_deviation.exp() * normal_like(self.mean, rng)

    def divergence(self) -> Tensor:
        """(window,) KL from the prior."""
        square = self.mean**2 + (2 * self.log_deviation).exp()
        return ((square - 1) / 2 - self.log_deviation).sum(dim=1)

    def negative_log_likelihood(self, values: Tensor) -> Tensor:
        """(window,) -ln q(values), less a constant."""
        scaled = (values - self.mean) / self.log_deviation.exp()
        return (scaled**2 / 2 + self.log_deviation).sum(dim=1)


class Encoding(NamedTuple):
    code: Gaussian  # q(z_a)
    z_a: Tensor
    cleaned: Tensor  # the standardised summary, with F_a's effect taken out
    latent: Gaussian  # q(z_e), in the units of the prior
    z_e: Tensor


class Prior(nn.Module):
    """A rough idea of z_e: normal or, for parameters that are positive, normal in the logarithm."""

    centre: Tensor
    spread: Tensor

    def __init__(self, centre: Tensor, spread: Tensor, *, positive: bool = True) -> None:
        """With `positive`, the spread is that of the logarithm."""
        super().__init__()
        self.positive = positive
        self.register_buffer("centre", centre.clone())
        self.register_buffer("spread", spread.clone())

    def to_latent(self, z_e: Tensor) -> Tensor:
        return ((z_e / self.centre).log() if self.positive else z_e - self.centre) / self.spread

    def to_physical(self, latent: Tensor) -> Tensor:
        change = latent * self.spread
        return self.centre * change.clamp(-10, 10).exp() if self.positive else self.centre + change


def perceptron(*sizes: int) -> nn.Sequential:
    """Its output starts at zero."""
    hidden = [layer for a, b in pairwise(sizes[:-1]) for layer in (nn.Linear(a, b), nn.SiLU())]
    last = nn.Linear(sizes[-2], sizes[-1])
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*hidden, last)


class Encoder(nn.Module):
    """The three networks of the hybrid VAE. APHYNITY uses their means.

    If `anchored`, the summary begins with a direct estimate of z_e (of its logarithm, if positive),
    and the networks learn only what that estimate gets wrong.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        prior: Prior,
        features: int,
        networks: tuple[nn.Module, nn.Module, nn.Module],
        *,
        anchored: bool = False,
    ) -> None:
        """The networks: features to 2 codes; features and codes to features; features to 2 z_e."""
        super().__init__()
        self.prior, self.anchored = prior, anchored
        self.coder, self.cleaner, self.estimator = networks
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))

    @classmethod
    def of_perceptrons(
        cls, prior: Prior, features: int, codes: int, width: int, *, anchored: bool = False
    ) -> Self:
        networks = (
            perceptron(features, width, 2 * codes),
            perceptron(features + codes, width, width, features),
            perceptron(features, width, width, 2 * len(prior.centre)),
        )
        return cls(prior, features, networks, anchored=anchored)

    def standardise_on(self, summaries: Tensor) -> None:
        self.mean, deviation = summaries.mean(dim=0), summaries.std(dim=0)
        self.deviation = torch.where(deviation > 1e-12, deviation, 1)
        if self.anchored:
            prior, count = self.prior, len(self.prior.centre)
            self.mean[:count] = prior.centre.log() if prior.positive else prior.centre
            self.deviation[:count] = prior.spread

    def standardised(self, summary: Tensor) -> Tensor:
        return (summary - self.mean) / self.deviation

    def latent_of(self, cleaned: Tensor) -> Gaussian:
        latent = Gaussian.of(self.estimator(cleaned.asinh()))
        if not self.anchored:
            return latent
        return latent._replace(mean=latent.mean + cleaned[:, : latent.mean.shape[1]])

    def encode(self, summary: Tensor, rng: torch.Generator | None = None) -> Encoding:
        """With a generator, z_a and z_e are samples; without, means."""
        features = self.standardised(summary)
        tamed = features.asinh()  # a feature far out of range must not swamp the others
        code = Gaussian.of(self.coder(tamed))
        z_a = code.sample(rng)
        cleaned = features + self.cleaner(torch.cat([tamed, z_a], dim=1))
        latent = self.latent_of(cleaned)
        return Encoding(code, z_a, cleaned, latent, self.prior.to_physical(latent.sample(rng)))
