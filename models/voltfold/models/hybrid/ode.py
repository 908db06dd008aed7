"""A hybrid system that is an ordinary differential equation, observed in full at even times."""

from abc import abstractmethod

import torch
from torch import Tensor

from voltfold.models.hybrid.system import OBSERVED, HybridSystem, Windows


class HybridOde(HybridSystem):
    """Observations are (window, time, state...), from t = 0. The encoder reads the first few."""

    def __init__(self, sample_s: float, encoded_samples: int, steps_per_sample: int = 1) -> None:
        super().__init__()
        self.sample_s, self.encoded_samples = sample_s, encoded_samples
        self.steps_per_sample = steps_per_sample

    @abstractmethod
    def expert(self, time_s: float, y: Tensor, z_e: Tensor) -> Tensor:
        """F_e, shaped like y: (window, state...)."""

    @abstractmethod
    def learned(self, time_s: float, y: Tensor, z_e: Tensor, z_a: Tensor) -> Tensor:
        """F_a, likewise."""

    def summary(self, windows: Windows) -> Tensor:
        return windows[OBSERVED][:, : self.encoded_samples].flatten(1)

    def predict(self, windows: Windows, z_e: Tensor, z_a: Tensor | None) -> Tensor:
        observed = windows[OBSERVED]
        return self.integrate(observed[:, 0], observed.shape[1], z_e, z_a)

    def correction(self, windows: Windows, z_e: Tensor, z_a: Tensor) -> Tensor:
        states = enumerate(windows[OBSERVED].unbind(dim=1))
        return torch.stack([self.learned(k * self.sample_s, y, z_e, z_a) for k, y in states], dim=1)

    def integrate(self, start: Tensor, samples: int, z_e: Tensor, z_a: Tensor | None) -> Tensor:
        """Classical Runge-Kutta at a fixed step, so that no window affects another."""

        def rate(time_s: float, y: Tensor) -> Tensor:
            known = self.expert(time_s, y, z_e)
            return known if z_a is None else known + self.learned(time_s, y, z_e, z_a)

        h, y, states = self.sample_s / self.steps_per_sample, start, [start]
        for step in range((samples - 1) * self.steps_per_sample):
            k1 = rate(step * h, y)
            k2 = rate((step + 0.5) * h, y + h / 2 * k1)
            k3 = rate((step + 0.5) * h, y + h / 2 * k2)
            k4 = rate((step + 1) * h, y + h * k3)
            y = y + h / 6 * (k1 + 2 * (k2 + k3) + k4)
            states.append(y)
        return torch.stack(states[:: self.steps_per_sample], dim=1)
