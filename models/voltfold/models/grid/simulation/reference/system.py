"""What a run needs of a model: a differential equation, and how to read its state."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.reference.networks import Networks


class Reading(NamedTuple):
    voltages: Tensor  # (batch, bus)
    residual_pu: Tensor  # (batch,) the largest power mismatch
    signals: Tensor  # (batch, signal)
    swing_cosine: Tensor  # (batch,)


class System(Protocol):
    """States `u` are (batch, state). No method mixes members, or raises if one is NaN."""

    grid: Grid
    units: UnitSet | None
    device: torch.device
    angle_count: int  # so many states come first that may grow without bound

    def rates(self, networks: Networks, u: Tensor) -> Tensor: ...

    def project(self, networks: Networks, u: Tensor, steps: int) -> Tensor:
        """Back onto the constraints by so many Newton steps; NaN where it is too far off."""

    def after_event(self, networks: Networks, u: Tensor) -> Tensor:
        """The state that `u` jumps to when these networks come into force."""

    def read(self, networks: Networks, u: Tensor) -> Reading: ...

    def outputs(self, networks: Networks, u: Tensor) -> Tensor:
        """(batch, unit, output) as in `Equations`."""


def largest(values: Tensor) -> Tensor:
    """(batch, n) to each member's largest magnitude, which is 0 if n is."""
    return torch.nn.functional.pad(values.abs(), (0, 1)).amax(dim=1)
