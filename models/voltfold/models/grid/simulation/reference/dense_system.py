"""The paper's model: one network from all voltages to their rates, projected orthogonally."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.models.grid.simulation.reference.networks import Networks, complex_form, real_form
from voltfold.models.grid.simulation.reference.system import GridSystem
from voltfold.models.perceptron import Perceptron
from voltfold.models.projection import Projection

MAX_BUSES = 500  # its network and its projection are full matrices


class DenseNetwork(Perceptron):
    """From all voltages to their rates."""

    def __init__(self, size: int, width: int, depth: int) -> None:
        super().__init__(size, size, width, depth)

    @classmethod
    def of(cls, weights: Mapping[str, Tensor]) -> Self:
        width, size = weights["layers.0.weight"].shape
        network = cls(size, width, depth=sum(name.endswith(".weight") for name in weights) - 1)
        network.load_state_dict(weights)
        return network


@dataclass(frozen=True)
class PowerProjection(Projection):
    """Its residual is the load buses' powers."""

    def power_mismatch(self, u: Tensor) -> Tensor:
        return complex_form(self.residual(u))


class DenseSystem(GridSystem):
    """The state is the voltages alone; the constraints are the load buses' powers."""

    def __init__(self, grid: Grid, network: DenseNetwork) -> None:
        zeros = torch.zeros(len(grid.sources), dtype=torch.complex128, device=network.mean.device)
        super().__init__(grid, zeros)
        self.network, self._loads = network, self.tensor(grid.load_rows)
        self._sources_in_state = torch.searchsorted(self.moving, self.sources)
        self._own_column = self._loads[:, None] == self.moving

    def state(self, v: Tensor, emf: Tensor) -> Tensor:
        return self.voltage_state(v)

    def emf(self, u: Tensor) -> Tensor:
        index = self._sources_in_state
        return torch.complex(u[:, index], u[:, index + len(self.moving)])

    def signals(self, networks: Networks, u: Tensor) -> Tensor:
        v = self.voltages(u)
        return self.measured_signals(networks, v, self.emf(u), self.source_power(networks, v))

    def unconstrained_rates(self, networks: Networks, u: Tensor) -> Tensor:
        rate: Tensor = self.network(u)
        return rate

    def into_network(self, networks: Networks, v: Tensor) -> Tensor:
        return (networks.full_matrix @ v[..., None])[..., 0]

    def working_bytes(self, pattern: Pattern) -> int:
        return 256 * pattern.size**2

    def constraints(self, networks: Networks) -> PowerProjection:
        return self.projection(networks)

    def projection(self, networks: Networks) -> PowerProjection:
        return PowerProjection(
            lambda u: real_form(self.power_mismatch(networks, u)), partial(self._jacobian, networks)
        )

    def after_switching(self, networks: Networks, u: Tensor) -> Tensor:
        return self.projection(networks).restore(u, 1)  # the start; this model takes no events

    def power_mismatch(self, networks: Networks, u: Tensor) -> Tensor:
        v = self.voltages(u)
        return (v * self.outflow(networks, v).conj())[:, self._loads]

    def _jacobian(self, networks: Networks, u: Tensor) -> Tensor:
        """Built for the load rows alone: whole matrices would cost more than the solve."""
        v, loads = self.voltages(u), self._loads
        a, b = networks.load_slopes(v)
        by_v = self._own_column * (self.outflow(networks, v).conj() + v * b.conj())[:, loads, None]
        matrix = networks.full_matrix[:, loads][..., self.moving]
        by_conj_v = v[:, loads, None] * (matrix + self._own_column * a[:, loads, None]).conj()
        both = torch.cat([by_v + by_conj_v, 1j * (by_v - by_conj_v)], dim=-1)
        return torch.cat([both.real, both.imag], dim=-2)
