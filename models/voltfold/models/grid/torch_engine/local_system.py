"""The bus-local model as a projected equation in which moving a bus voltage costs nothing."""

from copy import copy
from functools import partial
from typing import Self

import torch
from torch import Tensor

from voltfold.grid_cases.devices import ANGLE_RATE, MAGNITUDE_RATE, VOLTAGE_RATES
from voltfold.grid_cases.grid import Grid
from voltfold.models.grid.device_law import DeviceLaw
from voltfold.models.grid.engine import Batch
from voltfold.models.grid.local_weights import activation
from voltfold.models.grid.torch_engine.networks import (
    Networks,
    complex_form,
    real_form,
    real_matrix,
)
from voltfold.models.grid.torch_engine.system import GridSystem
from voltfold.models.projection import FreeTail, Projection, solve_each

# Each round lets the loads' admittances follow the voltage so many times, then tries Newton.
RELAXING_STEPS = (4, 40, 160)
NEWTON_STEPS = 8


class LocalSystem(GridSystem):
    """The state is Re e, Im e, the hidden states, Re v, Im v.

    Each bus has one complex constraint: its currents add up to zero or, where an ideal source or
    a short circuit holds it, its voltage is that source's or zero.
    """

    def __init__(
        self, grid: Grid, impedance: Tensor, hidden_weights: Tensor, output_weights: Tensor
    ):
        super().__init__(grid, impedance)
        self.hidden_weights, self.output_weights = hidden_weights, output_weights
        self.hidden_states = output_weights.shape[1] - VOLTAGE_RATES
        self._count = len(grid.sources)
        self._own = self._count * output_weights.shape[1]
        self._admittance = ~self.holds_bus / torch.where(self.holds_bus, 1, impedance)
        identity = torch.eye(grid.size, dtype=torch.complex128, device=self.device)
        self._identity, self._at_bus = identity, identity[self.sources]  # (source, bus)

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

    def projection(self, networks: Networks) -> Projection:
        rows = self._rows(networks)
        return Projection(
            partial(self._residual, networks, rows),
            partial(self._jacobian, networks, rows),
            FreeTail(),
        )

    def after_switching(self, networks: Networks, u: Tensor) -> Tensor:
        """From the loads' admittances at rest, which leads to the upper solution."""
        projection, at_rest = self.projection(networks), self.rest_voltage.expand(len(u), -1)
        guess = found = torch.cat([u[:, : self._own], self.voltage_state(at_rest)], dim=1)
        solved = torch.zeros(len(u), dtype=torch.bool, device=self.device)
        for count in RELAXING_STEPS:
            for _ in range(count):
                guess = self._relaxed(networks, guess)
            trial = projection.restore(guess, NEWTON_STEPS)
            found = torch.where(solved[:, None], found, trial)
            solved |= projection.offset(trial).abs().amax(dim=1) < 1e-10
            if solved.all():
                break
        return found

    def power_mismatch(self, networks: Networks, u: Tensor) -> Tensor:
        rows, v = self._rows(networks), self.voltages(u)
        held, mismatch = rows[0], v * self._mismatch(networks, rows, u).conj()
        # With no load break, a load at 0 V has no current but still wants its power.
        starved = (networks.break_pu == 0) & (v.abs() < 1e-9)
        mismatch = torch.where(starved, networks.loads[:, 0], mismatch)
        return torch.where(held, 0, mismatch)[:, self.moving]

    def _rows(self, networks: Networks) -> tuple[Tensor, Tensor, Tensor]:
        """Which buses are held, each bus's 1/z, and each e's factor in its bus's equation."""
        holding = networks.online & self.holds_bus
        held = networks.at_zero_volts.index_copy(
            1, self.sources, networks.at_zero_volts[:, self.sources] | holding
        )
        admittance = networks.online * self._admittance
        return held, admittance @ self._at_bus, holding + admittance * ~held[:, self.sources]

    def _mismatch(self, networks: Networks, rows: tuple[Tensor, ...], u: Tensor) -> Tensor:
        (held, shunt, gain), v = rows, self.voltages(u)
        return (
            torch.where(held, v, networks.outflow(v) + shunt * v)
            - (gain * self.emf(u)) @ self._at_bus
        )

    def _residual(self, networks: Networks, rows: tuple[Tensor, ...], u: Tensor) -> Tensor:
        return real_form(self._mismatch(networks, rows, u)[:, self.moving])

    def _by_voltage(self, rows: tuple[Tensor, ...], matrix: Tensor) -> Tensor:
        held, shunt, _ = rows
        matrix = torch.where(held[..., None], self._identity, matrix + torch.diag_embed(shunt))
        return matrix[:, self.moving][:, :, self.moving]

    def _jacobian(self, networks: Networks, rows: tuple[Tensor, ...], u: Tensor) -> Tensor:
        held, _, gain = rows
        a, b = networks.outflow_slopes(self.voltages(u))
        by_v = real_matrix(self._by_voltage(rows, a), torch.diag_embed((b * ~held)[:, self.moving]))
        by_emf = -self._at_bus.T[self.moving] * gain[:, None]
        by_hidden = by_v.new_zeros(*by_v.shape[:2], self._own - 2 * self._count)
        return torch.cat([real_matrix(by_emf, torch.zeros_like(by_emf)), by_hidden, by_v], dim=-1)

    def _relaxed(self, networks: Networks, u: Tensor) -> Tensor:
        rows = self._rows(networks)
        loads, _ = networks.load_admittance(self.voltages(u))
        matrix = self._by_voltage(rows, networks.admittance + torch.diag_embed(loads))
        change = solve_each(matrix, self._mismatch(networks, rows, u)[:, self.moving])
        return u - torch.nn.functional.pad(real_form(change), (self._own, 0))
