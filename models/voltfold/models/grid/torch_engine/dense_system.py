"""The paper's model: one network from all voltages to their rates, projected orthogonally."""

from collections.abc import Mapping
from functools import partial
from typing import Self

import torch
from torch import Tensor

from voltfold.grid_cases.grid import Grid
from voltfold.models.grid.torch_engine.networks import Networks, real_form, real_matrix
from voltfold.models.grid.torch_engine.system import GridSystem
from voltfold.models.perceptron import Perceptron
from voltfold.models.projection import Projection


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

    def projection(self, networks: Networks) -> Projection:
        return Projection(
            lambda u: real_form(self.power_mismatch(networks, u)), partial(self._jacobian, networks)
        )

    def after_switching(self, networks: Networks, u: Tensor) -> Tensor:
        return self.projection(networks).restore(u, 1)  # the start; this model takes no events

    def power_mismatch(self, networks: Networks, u: Tensor) -> Tensor:
        v = self.voltages(u)
        return (v * networks.outflow(v).conj())[:, self._loads]

    def _jacobian(self, networks: Networks, u: Tensor) -> Tensor:
        """Built for the load rows alone: whole matrices would cost more than the solve."""
        v, loads = self.voltages(u), self._loads
        admittance, slope = networks.load_admittance(v)
        by_own_v = slope * (v.real**2 + v.imag**2)
        by_v = networks.outflow(v).conj() + v.conj() * by_own_v.conj()
        own = self._own_column * (admittance + by_own_v)[:, loads, None]
        by_conj_v = (
            v[:, loads, None] * (networks.admittance[:, loads][..., self.moving] + own).conj()
        )
        return real_matrix(self._own_column * by_v[:, loads, None], by_conj_v)
