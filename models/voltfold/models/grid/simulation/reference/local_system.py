"""The bus-local model as a projected equation in which moving a bus voltage costs nothing."""

from copy import copy
from typing import Self

import torch
from torch import Tensor

from voltfold.grid_cases.devices.learned.neural_droop import (
    ANGLE_RATE,
    MAGNITUDE_RATE,
    VOLTAGE_RATES,
)
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.models.grid.simulation.engine import Batch
from voltfold.models.grid.simulation.reference.constraints import LocalConstraints
from voltfold.models.grid.simulation.reference.networks import Networks, complex_form, real_form
from voltfold.models.grid.simulation.reference.rounds import Plan, plan_for
from voltfold.models.grid.simulation.reference.system import GridSystem

DeviceLaw = None

# Each round lets the loads' admittances follow the voltage so many times, then tries Newton.
RELAXING_STEPS = (4, 40, 160)
NEWTON_STEPS = 8
CONVERGED_STEP_PU = 1e-10


class LocalSystem(GridSystem):
    """The state is Re e, Im e, the hidden states, Re v, Im v."""

    def __init__(
        self, grid: Grid, impedance: Tensor, hidden_weights: Tensor, output_weights: Tensor
    ):
        super().__init__(grid, impedance)
        self.hidden_weights, self.output_weights = hidden_weights, output_weights
        self.hidden_states = output_weights.shape[1] - VOLTAGE_RATES
        self._count = len(grid.sources)
        self._own = self._count * output_weights.shape[1]

    @classmethod
    def of(cls, grid: Grid, law: DeviceLaw, device: torch.device) -> Self:
        arrays = law.impedance_pu, law.hidden_weights, law.output_weights
        return cls(grid, *(torch.tensor(array, device=device) for array in arrays))

    def for_batch(self, batch: Batch) -> GridSystem:
        if batch.own_numbers is None:
            return self
        system = copy(self)
        system.output_weights = self.tensor(batch.own_numbers).view(-1, *self.output_weights.shape)
        return system

    def with_hidden_states(self, u: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([u[:, : 2 * self._count], hidden.flatten(1), u[:, self._own :]], dim=1)

    def state(self, v: Tensor, emf: Tensor) -> Tensor:
        hidden = emf.real.new_zeros(len(emf), self._count * self.hidden_states)
        return torch.cat([real_form(emf), hidden, self.voltage_state(v)], dim=1)

    def emf(self, u: Tensor) -> Tensor:
        return complex_form(u[:, : 2 * self._count])

    def signals(self, networks: Networks, u: Tensor) -> Tensor:
        v = self.voltages(u)
        power = self.source_power(networks, v)
        hidden = u[:, 2 * self._count : self._own].reshape(len(u), self._count, self.hidden_states)
        measured = self.measured_signals(networks, v, self.emf(u), power)
        return torch.cat([measured, hidden], dim=-1) * networks.online[..., None]

    def unconstrained_rates(self, networks: Networks, u: Tensor) -> Tensor:
        inputs = torch.nn.functional.pad(self.signals(networks, u), (0, 1), value=1.0)
        units = activation(torch.einsum("sui,bsi->bsu", self.hidden_weights, inputs))
        whose = "bsrf" if self.output_weights.ndim == 4 else "srf"
        features = torch.cat([inputs, units], -1)
        rates = torch.einsum(f"{whose},bsf->bsr", self.output_weights, features)
        rates, emf = rates * networks.online[..., None], self.emf(u)
        turn = emf * torch.complex(rates[..., MAGNITUDE_RATE] / emf.abs(), rates[..., ANGLE_RATE])
        hidden = rates[..., VOLTAGE_RATES:].flatten(1)
        return torch.cat([real_form(turn), hidden, torch.zeros_like(u[:, self._own :])], dim=1)

    def into_network(self, networks: Networks, v: Tensor) -> Tensor:
        return networks.into_network(v)

    def constraints(self, networks: Networks) -> LocalConstraints:
        return LocalConstraints(self, networks, self._plan(networks.pattern))

    def after_switching(self, networks: Networks, u: Tensor) -> Tensor:
        """From the loads' admittances at rest, which leads to the upper solution."""
        constraints, at_rest = self.constraints(networks), self.rest_voltage.expand(len(u), -1)
        guess = found = torch.cat([u[:, : self._own], self.voltage_state(at_rest)], dim=1)
        solved = torch.zeros(len(u), dtype=torch.bool, device=self.device)
        for count in RELAXING_STEPS:
            for _ in range(count):
                guess = constraints.relaxed(guess)
            trial = constraints.restore(guess, NEWTON_STEPS)
            found = torch.where(solved[:, None], found, trial)
            solved |= (constraints.restore(trial, 1) - trial).abs().amax(dim=1) < CONVERGED_STEP_PU
            if solved.all():
                break
        return found

    def working_bytes(self, pattern: Pattern) -> int:
        """The solver's blocks, and some 40 copies of the state and a few of the units."""
        state, units = self._own + 2 * self.grid.size, self._count * self.hidden_weights.shape[1]
        return 32 * self._plan(pattern).blocks + 8 * (40 * state + 5 * units)

    def _plan(self, pattern: Pattern) -> Plan:
        return plan_for(pattern, tuple(self.grid.slack_rows.tolist()), self.device)
