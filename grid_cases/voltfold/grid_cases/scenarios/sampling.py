"""Seeded draws of the disturbances that engineers ordinarily ask about."""

from functools import cached_property

import numpy as np

from voltfold.grid_cases.analysis.manifold import ambient_forcing, random_forces
from voltfold.grid_cases.analysis.small_signal import Linearisation, linearise_devices
from voltfold.grid_cases.arrays import Complexes, Indices
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import (
    CloseBranch,
    Event,
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines

FAULT_DURATION_S = (0.05, 0.15)
# How far a start moves a source that stands behind an impedance.
START_MAGNITUDE_PU, START_ANGLE_RAD = 0.05, 0.15


class Sampler:
    """`size` scales a disturbance; 1 is an ordinary one. Times fall on hundredths of a second."""

    def __init__(self, grid: Grid, seed: int | tuple[int, ...]) -> None:
        self.grid, self.rng = grid, np.random.default_rng(seed)

    def time_s(self, earliest: float, latest: float) -> float:
        return round(float(self.rng.uniform(earliest, latest)), 2)

    def starts(self, count: int, size: float = 1.0) -> Complexes:
        """(count, bus) perturbed voltages: the paper's ambient forcing, where sources hold buses.

        Terminals behind impedances can be so closely tied that moving them one by one would drive
        absurd currents. There the sources are moved instead, and the terminals follow.
        """
        grid = self.grid
        if not grid.units.source_impedance_pu.any():
            return ambient_forcing(grid, random_forces(grid, count, self.rng), tau=0.2 * size)
        spread = np.repeat([START_MAGNITUDE_PU, START_ANGLE_RAD], len(grid.sources))
        moves = size * spread * self.rng.uniform(-1, 1, (count, len(spread)))
        magnitude_pu, turn_rad = np.split(moves, 2, axis=1)
        return self._moved(magnitude_pu / np.abs(grid.units.thevenin_emf()) + 1j * turn_rad)

    def turned(self, source: int, angle_rad: float) -> Complexes:
        """(bus,) a start with this one source turned against the others."""
        grid, own = self.grid, np.arange(len(self.grid.sources)) == source
        if grid.units.source_impedance_pu.any():
            return np.asarray(self._moved(1j * angle_rad * own[None])[0])
        voltages = grid.operating_point.copy()
        voltages[grid.source_rows[source]] *= np.exp(1j * angle_rad)
        return voltages

    def _moved(self, shares: Complexes) -> Complexes:
        """(count, bus) to first order, from the emfs' relative changes (count, source)."""
        changes = self._linear.voltages_for((self.grid.units.thevenin_emf() * shares).T)
        equilibrium = self.grid.operating_point
        return np.ascontiguousarray(equilibrium * np.exp(changes.T / self.grid.live_voltages))

    def fault(
        self, at_s: float, size: float = 1.0, near_source: int | None = None, row: int | None = None
    ) -> Fault:
        """Bolted half the time, and always `near_source`, unless an ideal source holds the bus."""
        grid = self.grid
        if near_source is not None:
            row = self._beside(near_source)
        elif row is None:
            row = int(self.rng.integers(grid.size))
        bolted = row not in self._held_rows and (near_source is not None or self.rng.random() < 0.5)
        # About as strong as the network at that bus, so that the voltage there sags part way.
        x_pu = 0.0 if bolted else 10 ** self.rng.uniform(0, 1.5) / self._self_admittance[row]
        clear_s = round(at_s + max(0.01, size * self.rng.uniform(*FAULT_DURATION_S)), 2)
        return Fault(at_s=at_s, clear_s=clear_s, bus=grid.bus_ids[row], x_pu=float(x_pu))

    def load_step(self, at_s: float, size: float = 1.0) -> LoadStep:
        """Up to the bus's own load or the grid's larger loads, up or down."""
        grid, loads = self.grid, np.abs(self.grid.loads.consumption_pu(np.ones(self.grid.size)))
        row = self.rng.integers(grid.size)
        typical_pu = np.quantile(loads[loads > 0], 0.9) if loads.any() else 0.1
        most_mva = size * max(loads[row], typical_pu) * grid.base_mva
        dp, dq = most_mva * self.rng.uniform(-1, 1, 2) * (1, 0.5)
        return LoadStep(at_s=at_s, bus=grid.bus_ids[row], dp_mw=float(dp), dq_mvar=float(dq))

    def setpoint_step(self, at_s: float, size: float = 1.0) -> SetpointStep:
        """Up to half the source's rating, up or down."""
        source = self.grid.sources[self.rng.integers(len(self.grid.sources))]
        dp_mw = size * self.rng.uniform(-0.5, 0.5) * source.rating_pu * self.grid.base_mva
        return SetpointStep(at_s=at_s, bus=source.bus, dp_mw=float(dp_mw))

    def source_trip(self, at_s: float) -> TripSource:
        source = self.grid.sources[self.rng.integers(len(self.grid.sources))]
        return TripSource(at_s=at_s, bus=source.bus)

    def switching(self, at_s: float, count: int = 1, row: int | None = None) -> tuple[Event, ...]:
        """Trips `count` branches (at `row`, if given) without islanding; closes any that are open.

        Empty if there seems to be no such choice.
        """
        grid = self.grid
        choices = np.flatnonzero((grid.branch_rows == row).any(axis=1) | (row is None))
        for _ in range(20 if len(choices) >= count else 0):
            picked = [grid.branches[i] for i in self.rng.choice(choices, count, replace=False)]
            events = tuple(
                (TripBranch if b.in_service else CloseBranch)(at_s=at_s, branch=b.id)
                for b in picked
            )
            if build_timelines(grid, [Scenario(events=events)], at_s)[0].first_split is None:
                return events
        return ()

    def branches_by_flow(self) -> list[int]:
        """Those in service, from the one that carries the most active power."""
        grid = self.grid
        v_from, v_to = grid.operating_point[grid.branch_rows.T]
        y_ff, y_ft = np.array([b.admittance_pu[:2] for b in grid.branches]).reshape(-1, 2).T
        flows_pu = np.abs((v_from * np.conj(y_ff * v_from + y_ft * v_to)).real)
        return [k for k in np.argsort(-flows_pu, kind="stable").tolist() if grid.in_service[k]]

    def cleared_by_trip(self, fault: Fault) -> tuple[Event, ...]:
        return fault, *self.switching(fault.clear_s, row=self.grid.bus_rows[fault.bus])

    def _beside(self, source: int) -> int:
        """The source's own bus or, if it holds that, the most closely tied bus that none holds."""
        row = int(self.grid.source_rows[source])
        if row not in self._held_rows:
            return row
        ties = np.abs(self.grid.admittance[[row]].toarray()[0])
        ties[self._held_rows] = 0
        return int(ties.argmax()) if ties.any() else row

    @cached_property
    def _held_rows(self) -> Indices:
        grid = self.grid
        return np.append(grid.slack_rows, grid.source_rows[grid.units.source_impedance_pu == 0])

    @cached_property
    def _self_admittance(self) -> list[float]:
        """Capped, as a very short branch says nothing of the supply behind it."""
        own = np.abs(self.grid.admittance.diagonal())
        return np.clip(own, 1e-6, max(1e-6, np.median(own))).tolist()  # type: ignore[no-any-return]

    @cached_property
    def _linear(self) -> Linearisation:
        return linearise_devices(self.grid)
