"""What the bus-local and the dense model have in common as projected equations."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.models.grid.simulation.engine import Batch
from voltfold.models.grid.simulation.reference.networks import Networks, complex_form, real_form


class Constraints(Protocol):
    """A batch's network equations. Nothing here waits for the device."""

    def tangent(self, u: Tensor, rate: Tensor) -> Tensor: ...

    def restore(self, u: Tensor, steps: int) -> Tensor:
        """Exactly so many Newton steps; the caller checks the result."""

    def power_mismatch(self, u: Tensor) -> Tensor:
        """(batch, bus) complex; zero where a bus has no load equation."""


class GridSystem(ABC):
    """The state ends with Re v, then Im v, of every bus but the slacks, which so cannot drift."""

    hidden_states = 0

    def __init__(self, grid: Grid, impedance: Tensor) -> None:
        self.grid, self.impedance, self.device = grid, impedance, impedance.device
        self.moving = self.tensor(np.setdiff1d(np.arange(grid.size), grid.slack_rows))
        self.sources, self.ratings = self.tensor(grid.source_rows), self.tensor(grid.ratings_pu)
        self.rest_voltage = self.tensor(grid.operating_point)
        self.rest_power = self.tensor(grid.source_power_pu)
        terminal = self.rest_voltage[self.sources]
        self.rest_emf = terminal + impedance * (self.rest_power / terminal).conj()
        self._rest_vm, self._rest_emf_size = terminal.abs(), self.rest_emf.abs()
        self.holds_bus = impedance == 0

    def tensor(self, values: object) -> Tensor:
        return torch.tensor(values, device=self.device)

    @property
    def impedance_pu(self) -> Complexes:
        return self.impedance.detach().cpu().numpy()

    def voltages(self, u: Tensor) -> Tensor:
        """(batch, state) to (batch, bus)."""
        moving = complex_form(u[:, u.shape[1] - 2 * len(self.moving) :])
        return self.rest_voltage.expand(len(u), -1).index_copy(1, self.moving, moving)

    def voltage_state(self, v: Tensor) -> Tensor:
        return real_form(v[:, self.moving])

    def outflow(self, networks: Networks, v: Tensor) -> Tensor:
        """(batch, bus) the current into the network and the load, which a source must supply."""
        return networks.load_admittance(v) * v + self.into_network(networks, v)

    def source_power(self, networks: Networks, v: Tensor) -> Tensor:
        return (v * self.outflow(networks, v).conj()).index_select(1, self.sources)

    def measured_signals(self, networks: Networks, v: Tensor, emf: Tensor, power: Tensor) -> Tensor:
        """(batch, source, 4): dp, dq, dv, de."""
        change = (power - self.rest_power - networks.setpoint_shift_pu) / self.ratings
        dv = v.index_select(1, self.sources).abs() - self._rest_vm
        return torch.stack([change.real, change.imag, dv, emf.abs() - self._rest_emf_size], dim=-1)

    def for_batch(self, batch: Batch) -> "GridSystem":
        """With the laws of the batch's own, if it has any."""
        return self

    def with_hidden_states(self, u: Tensor, hidden: Tensor) -> Tensor:
        """`hidden` is (batch, source, state)."""
        return u

    @abstractmethod
    def state(self, v: Tensor, emf: Tensor) -> Tensor:
        """With the hidden states at rest."""

    @abstractmethod
    def emf(self, u: Tensor) -> Tensor:
        """(batch, source). Linear in `u`, so it also turns a rate into the rate of e."""

    @abstractmethod
    def signals(self, networks: Networks, u: Tensor) -> Tensor:
        """(batch, source, signal); zero for a tripped source."""

    @abstractmethod
    def unconstrained_rates(self, networks: Networks, u: Tensor) -> Tensor: ...

    @abstractmethod
    def into_network(self, networks: Networks, v: Tensor) -> Tensor:
        """Y v, (batch, bus)."""

    @abstractmethod
    def constraints(self, networks: Networks) -> Constraints: ...

    @abstractmethod
    def after_switching(self, networks: Networks, u: Tensor) -> Tensor:
        """The state with its voltages solved for a changed network. May wait for the device."""

    @abstractmethod
    def working_bytes(self, pattern: Pattern) -> int:
        """About what a step takes for each scenario."""
