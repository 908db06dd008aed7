"""The bus-local model's network equations, and the projection onto them.

Moving a bus voltage costs nothing, as in `projection.FreeTail`, so projecting is one sparse solve
for the voltages. Each bus has one complex constraint: its currents add up to zero or, where an
ideal source or a short circuit holds it, its voltage is that source's or zero.
"""

import torch
from torch import Tensor

from voltfold.models.grid.simulation.reference.networks import Networks, real_form
from voltfold.models.grid.simulation.reference.rounds import Plan
from voltfold.models.grid.simulation.reference.sparse_solver import SparseSolver
from voltfold.models.grid.simulation.reference.system import GridSystem


class LocalConstraints:
    def __init__(self, system: GridSystem, networks: Networks, plan: Plan) -> None:
        self._system, self._networks = system, networks
        holding = networks.online & system.holds_bus
        self._held = networks.at_zero_volts | self._at_buses(holding)
        admittance = (
            networks.online * ~system.holds_bus / torch.where(system.holds_bus, 1, system.impedance)
        )
        self._shunt = self._at_buses(admittance)
        # Each e's factor in its bus's equation.
        self._gain = -(holding + admittance * ~self._held[:, system.sources])
        self._solver = SparseSolver(plan, networks.admittance * ~self._held[:, networks.rows])

    def tangent(self, u: Tensor, rate: Tensor) -> Tensor:
        """`rate` is zero in the voltages, which get the rates that follow from the sources'."""
        slopes = self._networks.load_slopes(self._system.voltages(u))
        return self._moved(rate, self._drive(rate), *slopes)

    def restore(self, u: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            v = self._system.voltages(u)
            u = self._moved(u, self._residual(u, v), *self._networks.load_slopes(v))
        return u

    def relaxed(self, u: Tensor) -> Tensor:
        """Solved with the admittances that the loads present at `u`."""
        v = self._system.voltages(u)
        admittance = self._networks.load_admittance(v)
        return self._moved(u, self._residual(u, v), admittance, torch.zeros_like(v))

    def power_mismatch(self, u: Tensor) -> Tensor:
        networks, v = self._networks, self._system.voltages(u)
        mismatch = v * self._residual(u, v).conj()
        # With no load break, a load at 0 V has no current but still wants its power.
        starved = (networks.break_pu == 0) & (v.abs() < 1e-9)
        mismatch = torch.where(starved, networks.loads[:, 0].conj(), mismatch)
        return torch.where(self._held, 0, mismatch).index_select(1, self._system.moving)

    def _at_buses(self, of_sources: Tensor) -> Tensor:
        buses = of_sources.new_zeros(len(of_sources), self._system.grid.size)
        return buses.index_copy_(1, self._system.sources, of_sources)

    def _drive(self, u: Tensor) -> Tensor:
        return self._at_buses(self._gain * self._system.emf(u))

    def _residual(self, u: Tensor, v: Tensor) -> Tensor:
        outflow = self._system.outflow(self._networks, v) + self._shunt * v
        return torch.where(self._held, v, outflow) + self._drive(u)

    def _moved(self, u: Tensor, residual: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """With the voltages changed to cancel `residual`, for loads with these slopes."""
        terms = residual, torch.where(self._held, 1, a + self._shunt), torch.where(self._held, 0, b)
        change = self._solver.cancelling(*torch.stack(terms).index_select(2, self._system.moving))
        return u + torch.nn.functional.pad(real_form(change), (u.shape[1] - 2 * change.shape[1], 0))
