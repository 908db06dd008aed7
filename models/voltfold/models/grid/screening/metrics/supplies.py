"""What the metrics need to know of one operating point."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.devices.equations import ROTOR_ANGLE
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.models.grid.screening.metrics.fault_dips import FaultDips
from voltfold.models.grid.screening.metrics.loading import RatedBranches
from voltfold.models.grid.simulation.rollouts import Rollouts


@dataclass(frozen=True, eq=False)
class Supplies:
    """At one operating point, the units and then the slacks: all that has an angle of its own."""

    grid: Grid  # or a snapshot of it
    units: UnitSet  # with its set points
    buses: tuple[str, ...]
    rows: Indices
    equilibrium_degree: Reals  # of a machine's rotor, and of an inverter's emf
    islands: list[Indices]  # those that are in service, and connected at the operating point
    # By which other fits differ. No voltage shows a rotor's initial angle: that follows from Xq,
    # which fits leave open.
    equilibrium_shifts_degree: tuple[Reals, ...] = ()

    @classmethod
    def of(cls, grid: Grid, units: UnitSet, other_fits: Sequence[UnitSet] = ()) -> Self:
        units, equilibrium = grid.with_set_points(units), grid.live_voltages
        rows = np.r_[grid.source_rows[units.source], grid.slack_rows]
        running = np.r_[units.sharing.in_service, np.ones(len(grid.slacks), dtype=bool)]
        labels = Network.base_case(grid).islands[rows]
        islands = [np.flatnonzero(running & (labels == k)) for k in np.unique(labels[running])]
        # Summed along branches, as a large grid may span more than a half turn.
        angles, links = np.zeros(grid.size), abs(grid.admittance) > 0
        for members in islands:
            order, parents = breadth_first_order(links, rows[members[0]], directed=False)
            turns = np.angle(equilibrium[order[1:]] / equilibrium[parents[order[1:]]])
            for row, turn in zip(order[1:].tolist(), turns.tolist(), strict=True):
                angles[row] = angles[parents[row]] + turn

        def degree(own: UnitSet) -> Reals:
            rotor_rad, emf = own.equilibrium_outputs[:, ROTOR_ANGLE], own.thevenin_emf()[own.source]
            inner = np.where(np.isnan(rotor_rad), emf, np.exp(1j * rotor_rad))
            ahead = np.angle(np.r_[inner, equilibrium[grid.slack_rows]] / equilibrium[rows])
            return np.asarray(np.degrees(angles[rows] + ahead))

        buses, ours = (*(unit.bus for unit in units.units), *grid.slacks), degree(units)
        shifts = tuple(degree(grid.with_set_points(fit)) - ours for fit in other_fits)
        return cls(grid, units, buses, rows, ours, islands, shifts)

    @property
    def unit_buses(self) -> tuple[str, ...]:
        return self.buses[: len(self.units.units)]

    @cached_property
    def fault_dips(self) -> FaultDips:
        return FaultDips(self.grid, self.units)

    @cached_property
    def rated_branches(self) -> RatedBranches:
        return RatedBranches.of(self.grid)

    @cached_property
    def equilibrium_spread_degree(self) -> float:
        return max(float(np.ptp(self.equilibrium_degree[members])) for members in self.islands)

    def start_turn_degree(self, rollouts: Rollouts) -> Reals:
        """(scenario, unit) how far from equilibrium each one starts. A rotor turns with its emf."""
        assert rollouts.plan is not None, "the screener gives each part its plan"
        turn = rollouts.plan.starts.emf / self.units.thevenin_emf()
        return np.nan_to_num(np.angle(turn, deg=True))[:, self.units.source]
