"""A batch of rollouts as the curves that metrics are read from, each (scenario, element, time)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.devices.equations import ROTOR_ANGLE, SPEED
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.events import Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.metrics.fault_dips import FaultDips
from voltfold.models.grid.screening.metrics.loading import RatedBranches
from voltfold.models.grid.screening.metrics.samples import Samples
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


@dataclass(frozen=True, eq=False)
class Curves:
    """NaN after a stop, and for a unit that is out, or that only follows the grid's angle."""

    samples: Samples
    vm_pu: Reals  # by bus; NaN too where the bus is dead or internal, or where a fault excuses it
    offset_hz: Reals  # by unit: its rotor's or its inverter's frequency less the nominal one
    offset_before_hz: Reals  # (scenario, unit, 1) before t = 0
    turn_degree: Reals  # by supply: its own angle less that in equilibrium, never wrapped

    @classmethod
    def of(
        cls, rollouts: Rollouts, scenarios: Sequence[Scenario], samples: Samples, supplies: Supplies
    ) -> Self:
        vm_pu = np.abs(rollouts.voltages.transpose(0, 2, 1), order="C")
        for index, scenario in enumerate(scenarios):
            timeline, time_s = rollouts.timelines[index], samples.time_s
            if faults := [event for event in scenario.events if isinstance(event, Fault)]:
                start_pu = np.abs(rollouts.start[index])
                supplies.fault_dips.blank(vm_pu[index], start_pu, faults, timeline, time_s)
            _blank_dead_buses(vm_pu[index], timeline.networks, time_s)
        vm_pu[:, supplies.grid.is_internal] = np.nan
        speed = rollouts.traces.units[..., SPEED].transpose(0, 2, 1)
        offset_hz = np.divide(speed, 2 * np.pi, order="C")
        offset_hz[:, supplies.units.follows_grid | ~supplies.units.sharing.in_service] = np.nan
        was_moving = np.array([scenario.history is not None for scenario in scenarios])
        turn = 360 * samples.integrated(offset_hz) + supplies.start_turn_degree(rollouts)[..., None]
        slacks = np.zeros((len(scenarios), len(supplies.grid.slacks), len(samples.time_s)))
        slacks += 0 * rollouts.voltages[:, None, :, 0].real  # NaN after a stop
        return cls(
            samples,
            vm_pu,
            offset_hz,
            np.where(was_moving[:, None, None], offset_hz[..., :1], 0),
            np.concatenate([turn, slacks], axis=1),
        )


def _blank_dead_buses(vm_pu: Reals, networks: Sequence[Network], time_s: Reals) -> None:
    for k, network in enumerate(networks):
        if network.dead.any():
            until_s = networks[k + 1].start_s if k + 1 < len(networks) else np.inf
            vm_pu[network.dead, slice(*np.searchsorted(time_s, (network.start_s, until_s)))] = (
                np.nan
            )
