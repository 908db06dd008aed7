"""A batch of networks as dense matrices, and their load equations."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.loads import SMALLEST_VM_PU
from voltfold.grid_cases.network.network import Network


@dataclass(frozen=True, eq=False)
class Networks:
    admittance: Tensor  # (batch, bus, bus)
    loads: Tensor  # (batch, 3, bus): conj of the parts at constant power, current and impedance
    break_pu: Tensor  # (batch, 1)
    at_zero_volts: Tensor  # (batch, bus)
    online: Tensor  # (batch, unit)
    setpoint_shift_pu: Tensor  # (batch, unit)

    @classmethod
    def of(
        cls, networks: Sequence[Network], device: torch.device, units: UnitSet | None = None
    ) -> Self:
        columns = zip(*(_member_arrays(network, units) for network in networks), strict=True)
        return cls(*(torch.tensor(np.array(column), device=device) for column in columns))

    def with_members(self, members: Tensor, new: "Networks") -> "Networks":
        pairs = ((getattr(self, f.name), getattr(new, f.name)) for f in fields(self))
        return Networks(*(old.index_copy(0, members, changed) for old, changed in pairs))

    @cached_property
    def _lowest_vm2(self) -> Tensor:
        return self.break_pu.clamp(min=SMALLEST_VM_PU) ** 2

    def outflow(self, v: Tensor) -> Tensor:
        """(batch, bus) the current into the network and the load, which a source must supply."""
        return self.load_admittance(v) * v + (self.admittance @ v[..., None])[..., 0]

    def load_admittance(self, v: Tensor) -> Tensor:
        """What each load presents at `v`."""
        per_vm = torch.maximum(_squared(v), self._lowest_vm2).rsqrt()
        power, current, impedance = self.loads.unbind(dim=1)
        return (power * per_vm + current) * per_vm + impedance

    def load_jacobian(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """a and b, both (batch, bus), with d(load's current) = a dv + b conj(dv)."""
        vm2 = _squared(v)
        per_vm = torch.maximum(vm2, self._lowest_vm2).rsqrt()
        power, current, impedance = self.loads.unbind(dim=1)
        power, current = power * per_vm.square(), current * per_vm
        falling = (power + 0.5 * current) * (vm2 > self._lowest_vm2)  # -|v|^2 dy/d|v|^2
        return power + current + impedance - falling, -falling * (v * per_vm).square()


def _member_arrays(network: Network, units: UnitSet | None) -> tuple[ArrayLike, ...]:
    """In the order of the fields."""
    loads, at_zero_volts = network.loads, network.at_zero_volts
    return (
        network.pattern.matrix(network.admittance_values).toarray(),
        np.conj([loads.power_pu, loads.current_pu, loads.impedance_pu]) * ~at_zero_volts,
        [float(loads.break_pu)],
        at_zero_volts,
        *(network.of_units(units) if units else ((), ())),
    )


def _squared(v: Tensor) -> Tensor:
    return v.real.square() + v.imag.square()


def real_form(values: Tensor) -> Tensor:
    """Real parts, then imaginary parts, along the last axis."""
    return torch.cat([values.real, values.imag], dim=-1)


def complex_form(values: Tensor) -> Tensor:
    half = values.shape[-1] // 2
    return torch.complex(values[..., :half], values[..., half:])
