"""What the learners need to know about a hybrid system."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

# Time windows of a system, along each tensor's first axis. `OBSERVED` is what the decoder
# must reproduce; the other keys are the system's own, such as measured inputs.
Windows = dict[str, Tensor]
OBSERVED = "observed"


class HybridSystem(nn.Module, ABC):
    """The decoder. z_e is (window, parameter), in physical units; z_a is (window, code)."""

    @abstractmethod
    def summary(self, windows: Windows) -> Tensor:
        """(window, feature): what the encoder reads. It must not depend on trained weights."""

    @abstractmethod
    def predict(self, windows: Windows, z_e: Tensor, z_a: Tensor | None) -> Tensor:
        """Shaped like what was observed. Without `z_a`, by the expert alone."""

    @abstractmethod
    def correction(self, windows: Windows, z_e: Tensor, z_a: Tensor) -> Tensor:
        """(window, ...): F_a at the observed states."""

    def expert_summary(self, windows: Windows, z_e: Tensor) -> Tensor:
        """What the encoder would read if the expert alone were right."""
        return self.summary(windows | {OBSERVED: self.predict(windows, z_e, None)})


@dataclass(frozen=True)
class Box:
    """A range for each part of z_e."""

    low: Sequence[float]
    high: Sequence[float]

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        low, high = torch.tensor(self.low), torch.tensor(self.high)
        return low + (high - low) * torch.rand(count, len(low), generator=rng)


def count_of(windows: Windows) -> int:
    return len(windows[OBSERVED])


def pick(windows: Windows, members: Tensor | slice) -> Windows:
    return {name: values[members] for name, values in windows.items()}


def joined(parts: Sequence[Windows]) -> Windows:
    """With the keys that the first has."""
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def normal_like(values: Tensor, rng: torch.Generator) -> Tensor:
    """Drawn on the CPU, so that a seed means the same on any device."""
    return torch.randn(values.shape, generator=rng).to(values)
