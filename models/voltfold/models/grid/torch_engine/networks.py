"""A batch of networks as dense tensors, and their load equations."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.loads import SMALLEST_VM_PU
from voltfold.grid_cases.network import Network


class Networks(NamedTuple):
    admittance: Tensor  # (batch, bus, bus)
    loads: Tensor  # (batch, 3, bus): the parts at constant power, current and impedance
    break_pu: Tensor  # (batch, 1)
    at_zero_volts: Tensor  # (batch, bus)
    online: Tensor  # (batch, source)
    setpoint_shift_pu: Tensor  # (batch, source)

    @classmethod
    def of(cls, networks: Sequence[Network], device: torch.device) -> Self:
        rows = [
            (
                n.admittance.toarray(),
                np.array([n.loads.power_pu, n.loads.current_pu, n.loads.impedance_pu])
                * ~n.at_zero_volts,
                [float(n.loads.break_pu)],
                n.at_zero_volts,
                n.online,
                n.setpoint_shift_pu,
            )
            for n in networks
        ]
        return cls._make(torch.tensor(np.array(c), device=device) for c in zip(*rows, strict=True))

    def with_members(self, members: Tensor, new: "Networks") -> "Networks":
        return Networks._make(a.index_copy(0, members, b) for a, b in zip(self, new, strict=True))

    def load_admittance(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """What each load presents at `v`, and its derivative by |v|^2."""
        vm2 = v.real**2 + v.imag**2
        lowest = self.break_pu.clamp(min=SMALLEST_VM_PU) ** 2
        per_vm = torch.maximum(vm2, lowest).rsqrt()
        power, current, impedance = self.loads.conj().unbind(dim=1)
        slope = -(power * per_vm + current / 2) * per_vm**3
        return (power * per_vm + current) * per_vm + impedance, slope * (vm2 > lowest)

    def outflow(self, v: Tensor) -> Tensor:
        """(batch, bus) the current into the network and the load, which a source must supply."""
        return (self.admittance @ v[..., None])[..., 0] + self.load_admittance(v)[0] * v

    def outflow_slopes(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """A (batch, bus, bus) and b (batch, bus) with d(outflow) = A dv + b conj(dv)."""
        admittance, slope = self.load_admittance(v)
        own = admittance + slope * (v.real**2 + v.imag**2)
        return self.admittance + torch.diag_embed(own), slope * v * v


def real_form(values: Tensor) -> Tensor:
    """Real parts, then imaginary parts, along the last axis."""
    return torch.cat([values.real, values.imag], dim=-1)


def complex_form(values: Tensor) -> Tensor:
    return torch.complex(*values.unflatten(-1, (2, values.shape[-1] // 2)).unbind(dim=-2))


def real_matrix(a: Tensor, b: Tensor) -> Tensor:
    """The real form of the map x -> a x + b conj(x)."""
    both = torch.cat([a + b, 1j * (a - b)], dim=-1)
    return torch.cat([both.real, both.imag], dim=-2)
