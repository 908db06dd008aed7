"""A RAW file's power flow: the state that it stores if that is a solution, or else a new one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals, from_parts
from voltfold.grid_cases.importers.messages import about, no_power_flow
from voltfold.grid_cases.importers.psse.raw.branches import JUMPER_PU
from voltfold.grid_cases.network.elements import STAR
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.islands import connected
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.network.power_flow import (
    SUSPECT_BELOW_PU,
    Controls,
    linear_voltages,
    newton,
    upper_solution,
)

# PSS/E stops at a mismatch of 0.1 MW on each bus, which adds up over a large grid.
SOLVED_WITHIN_PU = 1e-3
# How far a converter's stored power may be from its set points, which neglect some losses.
CONVERTER_WITHIN, CONVERTER_WITHIN_PU = 0.05, 0.02
LIMIT_ROUNDS, LIMIT_MARGIN_PU = 20, 1e-6


class Supply(NamedTuple):
    """A generator in service, or a terminal of a fixed injection. Powers are into the grid."""

    row: int
    scheduled_pu: complex
    rating_pu: float
    q_min_pu: float
    q_max_pu: float
    regulated_row: int  # -1 for none
    set_point_pu: float
    reactive_share: float = 100.0
    is_converter: bool = False
    is_scheduled: bool = True
    is_line_commutated: bool = False


def solved(
    grid: Grid, supplies: Sequence[Supply], swing_rows: Indices, report: list[str]
) -> tuple[Complexes, Complexes, Loads]:
    """The voltages, each supply's power, and the loads. The grid has the file's voltages."""
    flow = _PowerFlow.of(grid, supplies, swing_rows)
    if (state := flow.as_stored()) is not None:
        report.append(
            f"The file's voltages are a solution, to {flow.moved_pu(state[0]).max():.0e} pu. Taps,"
            " switched shunts, voltage control and reactive limits are as solved there."
        )
        report += about(
            "Buses whose units are off their set point VS, from a limit or an edit after solving",
            flow.off_set_point(state[0]),
        )
        return *state, grid.loads
    if (state := flow.from_set_points(report)) is not None:
        moved_pu = flow.moved_pu(state[0])
        report.append(
            "The file's voltages are not a solution, so the power flow was solved from its set"
            " points, with taps and switched shunts where the file has them. That moved bus"
            f" {grid.bus_ids[moved_pu.argmax()]} by {moved_pu.max():.2g} pu."
        )
        return *state, grid.loads
    nominal_pu = grid.loads.consumption_pu(np.ones(grid.size))
    if (response := flow.short_circuited(nominal_pu, report)) is not None:
        return response
    raise no_power_flow(
        flow.scheduled_pu.real.sum() * grid.base_mva,
        nominal_pu.real.sum() * grid.base_mva,
        "Solve the case in the program that made it, and save it again.",
    )


@dataclass(frozen=True)
class _PowerFlow:
    grid: Grid
    swing_rows: Indices
    node: Indices  # (bus,) the same for buses that jumpers join, of which only one can be held
    start: Complexes
    # Each (supply,).
    row: Indices
    scheduled_pu: Complexes
    rating_pu: Reals
    q_min_pu: Reals
    q_max_pu: Reals
    regulated_row: Indices
    set_point_pu: Reals
    reactive_share: Reals
    is_converter: Flags
    is_scheduled: Flags
    is_line_commutated: Flags

    @classmethod
    def of(cls, grid: Grid, supplies: Sequence[Supply], swing_rows: Indices) -> "_PowerFlow":
        jumpers = [b.in_service and b.admittance_pu[1] == -1 / JUMPER_PU for b in grid.branches]
        node = connected(grid.size, grid.branch_rows[np.array(jumpers, dtype=bool)])
        # Writers often leave a star point's voltage at 1 pu, so it is taken from its windings.
        start, own = grid.operating_point.copy(), grid.admittance.diagonal()
        stars = _is_star(grid) & (own != 0)
        start[stars] -= (grid.admittance @ start)[stars] / own[stars]
        return cls(grid, swing_rows, node, start, *map(np.array, zip(*supplies, strict=True)))

    def moved_pu(self, v: Complexes) -> Reals:
        return np.where(_is_star(self.grid), 0, np.abs(v - self.grid.operating_point))

    def off_set_point(self, v: Complexes) -> list[str]:
        off_pu = np.abs(np.abs(v[self.regulated_row]) - self.set_point_pu)
        return self._ids(
            (off_pu > SOLVED_WITHIN_PU) & (self.regulated_row >= 0) & ~self.is_converter
        )

    def as_stored(self) -> tuple[Complexes, Complexes] | None:
        """Each generator holds its own bus at the stored voltage, whatever brought that about.

        A converter's record gives its power only roughly, so its bus keeps the stored angle too.
        """
        fixed = self._one_per_node(np.r_[self.swing_rows, self.row[self.is_converter]])
        regulating = ~self.is_converter & ~np.isin(self.node[self.row], self.node[fixed])
        controls = self._controls(fixed, regulating, self.row, self.rating_pu)
        v = newton(self.grid, self.start, self._by_bus(self.scheduled_pu), controls)
        if v is None or self.moved_pu(v).max() > SOLVED_WITHIN_PU:
            return None
        with_converter = np.isin(self.row, self.row[self.is_converter])
        takes = self.is_converter | ~with_converter
        power_pu = self._shared(v, self.scheduled_pu, takes, takes)
        allowed_pu = CONVERTER_WITHIN * np.abs(self.scheduled_pu.real) + CONVERTER_WITHIN_PU
        off = np.abs((power_pu - self.scheduled_pu).real) > allowed_pu
        return None if (off & self.is_converter & self.is_scheduled).any() else (v, power_pu)

    def from_set_points(self, report: list[str]) -> tuple[Complexes, Complexes] | None:
        for flow, concessions in self._attempts():
            if (state := flow._within_limits(report)) is not None:
                report += concessions
                return state
        return None

    def short_circuited(
        self, nominal_pu: Complexes, report: list[str]
    ) -> tuple[Complexes, Complexes, Loads] | None:
        """For a network whose own loops pull its voltages down, so that no dispatch can mend it."""
        generators, zero = ~self.is_converter, np.zeros_like(nominal_pu)
        fixed = self._one_per_node(self.row[generators])
        unloaded, v = (linear_voltages(self.grid, self.start, fixed, s) for s in (zero, nominal_pu))
        if unloaded is None or v is None or np.abs(unloaded).min() >= SUSPECT_BELOW_PU:
            return None
        unloaded_pu = np.abs(unloaded)
        report.insert(
            0,
            "This case has no power flow, and is unfit for studies: even without load, bus"
            f" {self.grid.bus_ids[unloaded_pu.argmin()]} is at {unloaded_pu.min():.2f} pu. Check"
            " the phase shifts, ratios and shunts in the loops there. To show the network, each"
            " generator keeps its stored voltage and angle instead of its dispatch, loads are"
            " impedances, and DC lines and FACTS carry nothing.",
        )
        loads = Loads(zero, zero, nominal_pu, break_pu=0.0)
        flow = replace(self, grid=replace(self.grid, loads=loads))
        return v, flow._shared(v, self.scheduled_pu * generators, generators, generators), loads

    def _attempts(self) -> Iterator[tuple["_PowerFlow", list[str]]]:
        """The file's set points, then what may be given up for a solution, and its report."""
        yield self, []
        remote = (self.regulated_row >= 0) & (self.regulated_row != self.row)
        local = replace(
            self,
            regulated_row=np.where(remote, self.row, self.regulated_row),
            set_point_pu=np.where(remote, np.abs(self.start[self.row]), self.set_point_pu),
        )
        held = about(
            "With no solution under remote control, buses held at their stored voltage",
            self._ids(remote),
        )
        if held:
            yield local, held
        blocked = about(
            "With no solution at their set points, line-commutated DC lines are blocked and carry"
            " nothing. Their buses",
            self._ids(self.is_line_commutated),
        )
        if blocked:
            yield (
                replace(local, scheduled_pu=self.scheduled_pu * ~self.is_line_commutated),
                held + blocked,
            )

    def _within_limits(self, report: list[str]) -> tuple[Complexes, Complexes] | None:
        """A bus whose supplies are at a reactive limit stops regulating, until it could again."""
        on_swing = np.isin(self.row, self.swing_rows) & ~self.is_converter
        regulates = self.regulated_row >= 0
        able = regulates & ~np.isin(self.node[self.regulated_row], self.node[self.swing_rows])
        able &= ~np.isin(self.node[self.row], self.node[self.swing_rows])
        q_pu = self.scheduled_pu.imag
        q_pu = np.where(regulates, np.clip(q_pu, self.q_min_pu, self.q_max_pu), q_pu)
        lowest_pu, highest_pu = (self._sum_at_bus(q * able) for q in (self.q_min_pu, self.q_max_pu))
        # It starts at a limit, 1 for the upper, if the file has it there.
        limit = np.sign(self.set_point_pu - np.abs(self.start[self.regulated_row])) * able
        beyond_pu = limit * (
            self._sum_at_bus(q_pu * able) - np.where(limit > 0, highest_pu, lowest_pu)
        )
        limit[beyond_pu < -LIMIT_MARGIN_PU] = 0
        v, first = self.start, None
        for _ in range(LIMIT_ROUNDS):
            regulating = able & (limit == 0)
            own_q_pu = np.select([limit > 0, limit < 0], [self.q_max_pu, self.q_min_pu], q_pu)
            own_pu = from_parts(self.scheduled_pu.real, own_q_pu)
            scheduled_pu = self._by_bus(np.where(regulating, own_pu.real, own_pu))
            weights = self.reactive_share / np.maximum(self._sum_at_bus(1.0 * regulating), 1)
            controls = self._controls(self.swing_rows, regulating, self.regulated_row, weights)
            start = self._at_set_points(v, regulating, on_swing)
            if (found := upper_solution(self.grid, start, scheduled_pu, controls)) is None:
                break
            v, power_pu = found, self._shared(found, own_pu, on_swing, on_swing | regulating)
            first = first or (v, power_pu)
            supplied_pu = self._sum_at_bus(power_pu.imag * able)
            above = np.abs(v[self.regulated_row]) - self.set_point_pu
            after = np.where(limit * above > LIMIT_MARGIN_PU, 0, limit)
            after[regulating & (supplied_pu > highest_pu + LIMIT_MARGIN_PU)] = 1
            after[regulating & (supplied_pu < lowest_pu - LIMIT_MARGIN_PU)] = -1
            if (after == limit).all():
                report += about("Buses at a reactive limit", self._ids(limit != 0))
                return v, power_pu
            limit = after
        if first:
            report.append("Reactive limits are not enforced, as no solution was found within them.")
        return first

    def _controls(
        self, fixed: Indices, regulating: Flags, regulated_row: Indices, weights: Reals
    ) -> Controls:
        """Those that regulate the same node share the task, and the first names its row."""
        targets = regulated_row[regulating]
        _, first, control = np.unique(self.node[targets], return_index=True, return_inverse=True)
        entries = weights[regulating], (self.row[regulating], control)
        return Controls(
            fixed, targets[first], sparse.csr_array(entries, (self.grid.size, len(first)))
        )

    def _at_set_points(self, v: Complexes, regulating: Flags, on_swing: Flags) -> Complexes:
        """Of several set points for a node, the first holds."""
        setting = np.r_[np.flatnonzero(on_swing), np.flatnonzero(regulating)]
        rows = np.where(on_swing, self.row, self.regulated_row)[setting]
        nodes, first = np.unique(self.node[rows], return_index=True)
        by_node = np.zeros(self.grid.size)
        by_node[nodes] = self.set_point_pu[setting[first]]
        vm_pu = np.where(by_node[self.node] > 0, by_node[self.node], np.abs(v))
        return np.asarray(vm_pu * np.exp(1j * np.angle(v)))

    def _shared(self, v: Complexes, own_pu: Complexes, takes_p: Flags, takes_q: Flags) -> Complexes:
        """Each supply's own power, and its part of the rest of what its bus generates at `v`."""
        generated_pu = generation_pu(self.grid.admittance, self.grid.loads, v)
        rest_pu = (generated_pu - self._by_bus(own_pu))[self.row]
        room_pu = np.where(
            rest_pu.imag > 0, self.q_max_pu - own_pu.imag, own_pu.imag - self.q_min_pu
        )
        # By rating, as far as the limits allow.
        room_pu = np.clip(room_pu, 0, np.maximum(self.rating_pu, np.abs(rest_pu.imag)))
        p_share = self._share_at_bus(takes_p * self.rating_pu)
        q_share = self._share_at_bus(takes_q * (room_pu + 1e-9 * self.rating_pu))
        return np.asarray(own_pu + rest_pu.real * p_share + 1j * rest_pu.imag * q_share)

    def _by_bus(self, values: np.ndarray) -> np.ndarray:
        sums = np.zeros(self.grid.size, dtype=values.dtype)
        np.add.at(sums, self.row, values)
        return sums

    def _sum_at_bus(self, values: Reals) -> Reals:
        """(supply,) over all supplies of its bus."""
        return np.asarray(self._by_bus(values)[self.row])

    def _share_at_bus(self, weights: Reals) -> Reals:
        return np.asarray(weights / np.where(weights > 0, self._sum_at_bus(weights), 1))

    def _one_per_node(self, rows: Indices) -> Indices:
        return rows[np.sort(np.unique(self.node[rows], return_index=True)[1])]

    def _ids(self, chosen: Flags) -> list[str]:
        return [self.grid.bus_ids[row] for row in np.unique(self.row[chosen])]


def _is_star(grid: Grid) -> Flags:
    return np.array([bus.endswith(STAR) for bus in grid.bus_ids])
