"""The paper's model: one network from all voltages to their rates, projected orthogonally."""

from collections.abc import Mapping
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.reference.networks import Networks, complex_form, real_form
from voltfold.models.grid.simulation.reference.system import Reading, largest
from voltfold.models.grid.simulation.traces import residual_floor_pu
from voltfold.models.perceptron import Perceptron
from voltfold.models.projection import Projection

MAX_BUSES = 500  # with dense matrices, a step's work grows with the cube of their number
# One Newton step leaves about the square of a step's error. With more than this, the step is too
# long for it, and is rejected.
STEP_MISMATCH_PU = 1e-6


class DenseNetwork(Perceptron):
    """From all voltages to their rates."""

    def __init__(self, size: int, width: int, depth: int) -> None:
        super().__init__(size, size, width, depth)

    @classmethod
    def of(cls, weights: Mapping[str, Reals]) -> Self:
        width, size = weights["layers.0.weight"].shape
        network = cls(size, width, depth=sum(name.endswith(".weight") for name in weights) - 1)
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network


class DenseSystem:
    """The constraints are the load buses' powers.

    The state is Re v, then Im v, of every bus but the slacks, which so cannot drift.
    """

    angle_count = 0
    units: UnitSet | None = None

    def __init__(self, grid: Grid, network: DenseNetwork) -> None:
        self.grid, self.network, self.device = grid, network, network.mean.device
        self.moving = self.tensor(np.setdiff1d(np.arange(grid.size), grid.slack_rows))
        self.equilibrium_voltage = self.tensor(grid.operating_point)
        self._sources, self._loads = self.tensor(grid.source_rows), self.tensor(grid.load_rows)
        self._ratings, self._equilibrium_power = map(
            self.tensor, (grid.ratings_pu, grid.source_power_pu)
        )
        self._own_column = self._loads[:, None] == self.moving
        self._too_far_pu = max(STEP_MISMATCH_PU, 1e3 * residual_floor_pu(grid))

    def tensor(self, values: object) -> Tensor:
        return torch.tensor(values, device=self.device)

    def voltages(self, u: Tensor) -> Tensor:
        """(batch, state) to (batch, bus)."""
        return self.equilibrium_voltage.expand(len(u), -1).index_copy(
            1, self.moving, complex_form(u)
        )

    def voltage_state(self, v: Tensor) -> Tensor:
        return real_form(v[:, self.moving])

    def projection(self, networks: Networks) -> Projection:
        return Projection(
            lambda u: real_form(self._power(networks, u)[:, self._loads]),
            partial(self._jacobian, networks),
        )

    def rates(self, networks: Networks, u: Tensor) -> Tensor:
        return self.projection(networks).tangent(u, self.network(u))

    def project(self, networks: Networks, u: Tensor, steps: int) -> Tensor:
        u = self.projection(networks).restore(u, steps)
        near = largest(self._power(networks, u)[:, self._loads]) < self._too_far_pu
        return torch.where(near[:, None], u, torch.nan)

    def after_event(self, networks: Networks, u: Tensor) -> Tensor:
        return self.project(networks, u, 1)

    def read(self, networks: Networks, u: Tensor) -> Reading:
        """The signals are dp, dq, dv and de, as of units that hold their buses."""
        v, power = self.voltages(u), self._power(networks, u)
        change = (power[:, self._sources] - self._equilibrium_power) / self._ratings
        dv = (v.abs() - self.equilibrium_voltage.abs())[:, self._sources]
        signals = torch.stack([change.real, change.imag, dv, dv], dim=-1).flatten(1)
        return Reading(v, largest(power[:, self._loads]), signals, u.new_ones(len(u)))

    def outputs(self, networks: Networks, u: Tensor) -> Tensor:
        power = self._power(networks, u)
        speed_rad_s = (self.voltages(self.rates(networks, u)) / self.voltages(u)).imag
        none = torch.full_like(speed_rad_s, torch.nan)  # of a rotor and a field
        return torch.stack([power.real, power.imag, speed_rad_s, none, none], -1)[:, self._sources]

    def _power(self, networks: Networks, u: Tensor) -> Tensor:
        """(batch, bus) that a source would have to supply."""
        v = self.voltages(u)
        return v * networks.outflow(v).conj()

    def _jacobian(self, networks: Networks, u: Tensor) -> Tensor:
        """Built for the load rows alone: whole matrices would cost more than the solve."""
        v, loads = self.voltages(u), self._loads
        a, b = networks.load_jacobian(v)
        by_v = self._own_column * (networks.outflow(v).conj() + v * b.conj())[:, loads, None]
        matrix = networks.admittance[:, loads][..., self.moving]
        by_conj_v = v[:, loads, None] * (matrix + self._own_column * a[:, loads, None]).conj()
        both = torch.cat([by_v + by_conj_v, 1j * (by_v - by_conj_v)], dim=-1)
        return torch.cat([both.real, both.imag], dim=-2)
