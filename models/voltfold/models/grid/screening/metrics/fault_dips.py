"""Which voltages a fault excuses: those that it pulls down itself, for as long as faults last."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import splu

from voltfold.grid_cases.analysis.short_circuit import short_circuit_matrix
from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.events import LONGEST_FAULT_S, TIME_DECIMALS, Fault
from voltfold.grid_cases.scenarios.timeline import Timeline

# Constant-power loads and the machines' answer deepen a dip beyond that of a short-circuit study.
DIP_FACTOR = 4.0
DIPS_KEPT = 16  # a study's faults at one bus come close together

_Faults = tuple[tuple[int, complex], ...]  # each one's row and impedance
_Solve = Callable[[Complexes], Complexes]


@dataclass(frozen=True, eq=False)
class FaultDips:
    grid: Grid
    units: UnitSet

    def allowances(
        self, faults: list[Fault], timeline: Timeline
    ) -> Iterator[tuple[float, float, Reals]]:
        """From when until when, and how far each bus may then move and be excused.

        A bus that moves much further than the faults account for has another cause, and counts.
        """
        left_s = LONGEST_FAULT_S
        for from_s, until_s, together in fault_periods(faults):
            until_s = min(until_s, round(from_s + left_s, TIME_DECIMALS))
            left_s -= until_s - from_s
            networks = [each for each in timeline.networks if from_s <= each.start_s < until_s]
            if allowed_pu := [self._allowed_pu(each, together, timeline) for each in networks]:
                yield from_s, until_s, reduce(np.maximum, allowed_pu)

    def _allowed_pu(self, network: Network, faults: list[Fault], timeline: Timeline) -> Reals:
        grid, state = self.grid, network.state
        active = tuple(
            (grid.bus_rows[fault.bus], complex(fault.r_pu, fault.x_pu))
            for fault in faults
            if round(fault.at_s, TIME_DECIMALS) <= network.start_s
            and network.start_s < round(fault.clear_s, TIME_DECIMALS)
        )
        base = Network.base_case(grid).state
        tripped = (state.tripped, state.tripped_units) != (base.tripped, base.tripped_units)
        if state.branch_pu or tripped or timeline.matrix_changed:
            return _allowed_pu(self._solver(network, active), grid.size, active)
        return self._in_the_base_case(active)

    @cached_property
    def _in_the_base_case(self) -> Callable[[_Faults], Reals]:
        solve = self._solver(Network.base_case(self.grid), ())
        return lru_cache(DIPS_KEPT)(partial(_allowed_pu, solve, self.grid.size))

    def _solver(self, network: Network, faults: _Faults) -> _Solve:
        """Without these faults. A bolted one is not in the matrix anyway."""
        faults_pu = np.zeros(self.grid.size, dtype=complex)
        for row, fault_pu in faults:
            faults_pu[row] += 1 / fault_pu if fault_pu else 0
        matrix = short_circuit_matrix(self.grid, self.units, network) - diags_array(faults_pu)
        solve: _Solve = splu(matrix.tocsc()).solve
        return solve


def _allowed_pu(solve: _Solve, buses: int, faults: _Faults) -> Reals:
    """(bus,) the dips are by the bus impedance matrix, Z_jf / (Z_ff + z), added up over faults."""
    dips_pu = np.zeros(buses)
    for row, impedance_pu in faults:
        column_pu = solve(np.eye(1, buses, row, dtype=complex)[0])
        dips_pu += np.abs(column_pu / (column_pu[row] + impedance_pu))
    return DIP_FACTOR * dips_pu


def fault_periods(faults: list[Fault]) -> list[tuple[float, float, list[Fault]]]:
    """From when until when at least one is on, and which ones, in the order of time."""
    periods: list[tuple[float, float, list[Fault]]] = []
    for fault in sorted(faults, key=lambda fault: fault.at_s):
        from_s, until_s = round(fault.at_s, TIME_DECIMALS), round(fault.clear_s, TIME_DECIMALS)
        if periods and from_s <= periods[-1][1]:
            from_s, earlier_until_s, others = periods.pop()
            periods.append((from_s, max(until_s, earlier_until_s), [*others, fault]))
        else:
            periods.append((from_s, until_s, [fault]))
    return periods
