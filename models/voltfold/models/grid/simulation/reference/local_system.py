"""A bus-local model: the units' states are integrated, and the network is solved for their emfs."""

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.devices.equations import ALIGNING_PASSES
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.reference.network_equations import NetworkEquations
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.simulation.reference.system import Reading, largest
from voltfold.models.grid.simulation.reference.units import TorchUnits
from voltfold.models.grid.simulation.traces import LEAST_COHERENCE


class LocalSystem:
    """Of one batch. `grids`, `constants` and `equilibrium` have an entry for each member."""

    def __init__(
        self, grids: list[Grid], units: UnitSet, constants: Tensor, equilibrium: Tensor
    ) -> None:
        grid = grids[0]  # snapshots differ in no row or kind of bus
        self.grid, self.device, self.angle_count = grid, constants.device, units.angle_count
        self.units: UnitSet | None = units
        self._units = TorchUnits(units, constants)
        self._equilibrium_emf = self._units.emf(equilibrium) * self._tensor(~units.follows_grid)
        self._aligning_passes = ALIGNING_PASSES * bool(units.follows_grid.any())
        self._rows, self._holds_bus, self._admittance = (
            self._tensor(values)
            for values in (grid.source_rows[units.source], units.holds_bus, units.admittance_pu)
        )
        self._equilibrium_voltage = self._tensor(np.array([each.live_voltages for each in grids]))
        self._is_slack = self._tensor([kind == "slack" for kind in grid.bus_kinds])
        buses = torch.arange(grid.size, device=self.device)
        # A product with this sums over a bus's units, in one order; `index_add` has none on a GPU.
        self._at_bus = (self._rows[:, None] == buses).to(torch.complex128)

    def rates(self, networks: Networks, u: Tensor) -> Tensor:
        return self._units.rates_and_signals(u, self._solved(networks, u)[-1])[0]

    def project(self, networks: Networks, u: Tensor, steps: int) -> Tensor:
        return u  # the voltages are no part of the state

    def after_event(self, networks: Networks, u: Tensor) -> Tensor:
        for _ in range(self._aligning_passes):
            u = u + self._units.aligning(u, self._solved(networks, u)[-1])
        return u

    def read(self, networks: Networks, u: Tensor) -> Reading:
        emf, equations, v, terminals = self._solved(networks, u)
        signals = self._units.rates_and_signals(u, terminals)[1]
        turn = emf * self._equilibrium_emf.conj() * networks.online
        mean = 1 if self.grid.slacks else turn.sum(dim=1, keepdim=True)
        cosine = torch.cos(largest(torch.where(turn == 0, 1, turn / mean).angle()))
        if not self.grid.slacks:
            opposed = turn.sum(dim=1).abs() < LEAST_COHERENCE * turn.abs().sum(dim=1)
            cosine = torch.where(opposed, -1, cosine)
        return Reading(v, largest(equations.power_mismatch(v)), signals, cosine)

    def outputs(self, networks: Networks, u: Tensor) -> Tensor:
        return self._units.outputs(u, self._solved(networks, u)[-1])

    def _solved(
        self, networks: Networks, u: Tensor
    ) -> tuple[Tensor, NetworkEquations, Tensor, Tensor]:
        """The emfs, the network's equations for them, the voltages and the units' terminals."""
        emf, online = self._units.emf(u), networks.online
        admittance, holding = online * self._admittance, online & self._holds_bus
        is_holding = (holding.to(emf.dtype) @ self._at_bus) != 0
        equations = NetworkEquations(
            networks,
            shunt=admittance @ self._at_bus,
            injection=(admittance * emf) @ self._at_bus,
            is_held=networks.at_zero_volts | self._is_slack | is_holding,
            held_voltage=(holding * emf) @ self._at_bus
            + self._is_slack * self._equilibrium_voltage,
        )
        v = equations.solved(self._equilibrium_voltage)
        voltage, outflow = v[:, self._rows], networks.outflow(v)[:, self._rows]
        current = torch.where(self._holds_bus, outflow, (emf - voltage) * self._admittance)
        step = networks.setpoint_shift_pu
        rows = voltage.real, voltage.imag, current.real, current.imag, online.double(), step
        return emf, equations, v, torch.stack(rows)

    def _tensor(self, values: object) -> Tensor:
        return torch.tensor(values, device=self.device)
