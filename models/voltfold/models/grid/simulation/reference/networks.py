"""A batch of networks on one pattern, and their load equations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from voltfold.grid_cases.network.loads import SMALLEST_VM_PU
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.models.grid.simulation.reference.sums import Sums

_BY_MEMBER = "admittance", "loads", "break_pu", "at_zero_volts", "online", "setpoint_shift_pu"


@dataclass(frozen=True, eq=False)
class Networks:
    pattern: Pattern
    rows: Tensor  # (entry,)
    cols: Tensor
    row_sums: Sums
    admittance: Tensor  # (batch, entry)
    loads: Tensor  # (batch, 3, bus): conj of the parts at constant power, current and impedance
    break_pu: Tensor  # (batch, 1)
    at_zero_volts: Tensor  # (batch, bus)
    online: Tensor  # (batch, source)
    setpoint_shift_pu: Tensor  # (batch, source)

    @classmethod
    def of(cls, networks: Sequence[Network], device: torch.device) -> Self:
        pattern = networks[0].pattern
        members = map(_member_arrays, networks)
        rows, cols = (torch.tensor(index, device=device) for index in (pattern.rows, pattern.cols))
        tensors = (torch.tensor(np.array(c), device=device) for c in zip(*members, strict=True))
        return cls(pattern, rows, cols, Sums.by(pattern.rows, pattern.size, device), *tensors)

    def with_members(self, members: Tensor, new: "Networks") -> "Networks":
        changed = {n: getattr(self, n).index_copy(0, members, getattr(new, n)) for n in _BY_MEMBER}
        return replace(self, **changed)

    @cached_property
    def full_matrix(self) -> Tensor:
        """(batch, bus, bus), for the dense model alone."""
        size = self.pattern.size
        full = self.admittance.new_zeros(len(self.admittance), size * size)
        full.index_copy_(1, self.rows * size + self.cols, self.admittance)
        return full.view(-1, size, size)

    @cached_property
    def _lowest_vm2(self) -> Tensor:
        return self.break_pu.clamp(min=SMALLEST_VM_PU) ** 2

    @cached_property
    def _by_entry(self) -> Tensor:
        return self.admittance.T.contiguous()

    def into_network(self, v: Tensor) -> Tensor:
        """Y v, (batch, bus)."""
        terms = self._by_entry * v.T.contiguous().index_select(0, self.cols)
        return torch.view_as_complex(self.row_sums.of(torch.view_as_real(terms))).T

    def load_admittance(self, v: Tensor) -> Tensor:
        """What each load presents at `v`."""
        per_vm = torch.maximum(_squared(v), self._lowest_vm2).rsqrt()
        power, current, impedance = self.loads.unbind(dim=1)
        return (power * per_vm + current) * per_vm + impedance

    def load_slopes(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """a and b, both (batch, bus), with d(load's current) = a dv + b conj(dv)."""
        vm2 = _squared(v)
        per_vm = torch.maximum(vm2, self._lowest_vm2).rsqrt()
        power, current, impedance = self.loads.unbind(dim=1)
        power, current = power * per_vm.square(), current * per_vm
        falling = (power + 0.5 * current) * (vm2 > self._lowest_vm2)  # -|v|^2 dy/d|v|^2
        return power + current + impedance - falling, -falling * (v * per_vm).square()


def _member_arrays(network: Network) -> tuple[ArrayLike, ...]:
    """In the order of `_BY_MEMBER`."""
    loads, at_zero_volts = network.loads, network.at_zero_volts
    return (
        network.admittance_values,
        np.conj([loads.power_pu, loads.current_pu, loads.impedance_pu]) * ~at_zero_volts,
        [float(loads.break_pu)],
        at_zero_volts,
        network.online,
        network.setpoint_shift_pu,
    )


def _squared(v: Tensor) -> Tensor:
    return v.real.square() + v.imag.square()


def real_form(values: Tensor) -> Tensor:
    """Real parts, then imaginary parts, along the last axis."""
    return torch.cat([values.real, values.imag], dim=-1)


def complex_form(values: Tensor) -> Tensor:
    half = values.shape[-1] // 2
    return torch.complex(values[..., :half], values[..., half:])
