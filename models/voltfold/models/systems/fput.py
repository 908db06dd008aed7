"""The Fermi-Pasta-Ulam-Tsingou lattice: a ring of masses on weakly nonlinear springs."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from voltfold.models.systems.constrained.plugin import ConstrainedPlugin
from voltfold.models.systems.constrained.settings import ConstrainedSettings, Epochs, Runs, Width
from voltfold.models.systems.constrained.system import ConstrainedSystem

PULSE_WIDTHS = 0.1, 0.3  # as shares of the ring


class FputSettings(ConstrainedSettings):
    segments: Annotated[int, Field(ge=4, le=1024)] = 128
    stiffness: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """k, in N/m. Every mass is 1 kg."""
    alpha: Annotated[float, Field(ge=-1, le=1)] = 0.25
    """The springs' nonlinearity, in 1/m."""
    network: Literal["local", "dense"] = "local"
    """`local`: one small network for all masses, which sees each one's two springs. `dense`: the
    paper's, from the whole state to all accelerations."""
    epochs: Epochs = 20
    runs: Runs = 40
    width: Width = 16


class Fput(ConstrainedSystem):
    """x_j'' = k (d_j - d_{j-1}) (1 + alpha (d_j + d_{j-1})), with d_j = x_{j+1} - x_j."""

    second_order = True

    def __init__(self, settings: FputSettings) -> None:
        self.segments, self.stiffness = settings.segments, settings.stiffness
        self.alpha, self._local = settings.alpha, settings.network == "local"
        self.size = 2 * self.segments
        self.layout = f"the {self.segments} displacements in m, then their velocities in m/s"
        self.sample_s = 0.1 / self.stiffness**0.5
        self.run_s = self.horizon_s = 25 / self.stiffness**0.5

    def pulses(self, widths: Tensor) -> Tensor:
        """(batch,) to (batch, size): a Gaussian bump, at rest."""
        place = torch.arange(self.segments).to(widths) / self.segments
        x = torch.exp(-(((place - 0.5) / widths[:, None]) ** 2))
        return torch.cat([x, torch.zeros_like(x)], dim=1)

    def sample_starts(self, count: int, rng: torch.Generator) -> Tensor:
        widths = torch.empty(count, dtype=torch.float64).uniform_(*PULSE_WIDTHS, generator=rng)
        return self.pulses(widths)

    def rate(self, u: Tensor) -> Tensor:
        return torch.cat([u[:, self.segments :], self._force(u)], dim=1)

    def energy(self, u: Tensor) -> Tensor:
        """(batch,) in J. The paper's cubic term lacks its k, so it is conserved only for k = 1."""
        stretch = self._stretch(u)
        springs = self.stiffness * stretch**2 * (1 / 2 + self.alpha * stretch / 3)
        return (u[:, self.segments :] ** 2 / 2 + springs).sum(dim=1)

    def residual(self, u: Tensor, start: Tensor) -> Tensor:
        return (self.energy(u) - self.energy(start))[:, None]

    def jacobian(self, u: Tensor, start: Tensor) -> Tensor:
        return torch.cat([-self._force(u), u[:, self.segments :]], dim=1)[:, None]

    def features(self, u: Tensor) -> Tensor:
        if not self._local:
            return u
        right = self._stretch(u)
        left = right.roll(1, dims=1)
        return torch.stack([right - left, right + left], dim=2)

    def _stretch(self, u: Tensor) -> Tensor:
        x = u[:, : self.segments]
        return x.roll(-1, dims=1) - x

    def _force(self, u: Tensor) -> Tensor:
        stretch = self._stretch(u)
        tension = self.stiffness * stretch * (1 + self.alpha * stretch)
        return tension - tension.roll(1, dims=1)


plugin = ConstrainedPlugin(
    name="fput",
    description="The Fermi-Pasta-Ulam-Tsingou lattice, which conserves its energy.",
    api_version=1,
    build=Fput,
    options=FputSettings,
    learning_options=("network",),
)
