"""The grid's switching state between two events, as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.base_case import BaseCase
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.grid_cases.network.switching_state import SwitchingState

T = TypeVar("T", bound=np.generic)

_BASE_CASES: "WeakKeyDictionary[Grid, Network]" = WeakKeyDictionary()


@dataclass(eq=False)
class Network:
    """An array is the grid's own where nothing in it has changed, so do not write to one.

    Otherwise it is made when read and not kept, as a batch may hold thousands of networks of a
    large grid. Code that runs for each scenario reads `state` instead.
    """

    start_s: float
    state: SwitchingState

    @classmethod
    def base_case(cls, grid: Grid) -> "Network":
        if grid not in _BASE_CASES:
            base = BaseCase(grid)
            state = SwitchingState(base, grid.pattern, grid.loads, base.forest.whole)
            if grid.has_units_out or not grid.operating_point.all():
                state = _without_units_out(grid, state)
            _BASE_CASES.setdefault(grid, cls(0.0, state))
        return _BASE_CASES[grid]

    @property
    def pattern(self) -> Pattern:
        return self.state.pattern

    @property
    def admittance_values(self) -> Complexes:
        """On `pattern`, faults through an impedance included."""
        base, pattern, entries = self.state.base, self.state.pattern, self.state.entries
        if not entries:
            return base.values
        values = base.values_on(pattern).copy()
        values[pattern.keys.searchsorted(list(entries))] = list(entries.values())
        return values

    @cached_property
    def admittance(self) -> csr_array:
        return self.pattern.matrix(self.admittance_values)

    @property
    def loads(self) -> Loads:
        loads, steps = self.state.loads, self.state.load_power_pu
        return replace(loads, power_pu=_edited(loads.power_pu, steps)) if steps else loads

    @property
    def branch_pu(self) -> Complexes:
        """(branch, 4) what each branch adds to the matrix."""
        return _edited(self.state.base.branch_pu, self.state.branch_pu)

    @property
    def online(self) -> Flags:
        """(source,)"""
        return _edited(self.state.base.online, dict.fromkeys(self.state.tripped, False))

    @property
    def whole(self) -> Flags:
        """(source,) online with all its units."""
        return _edited(self.online, dict.fromkeys(self.state.partly_tripped, False))

    @property
    def setpoint_shift_pu(self) -> Reals:
        """(source,)"""
        return _edited(self.state.base.no_shift_pu, self.state.setpoint_shift_pu)

    @property
    def shorted(self) -> Flags:
        """(bus,) under a bolted fault."""
        return _edited(self.state.base.no_bus, dict.fromkeys(self.state.shorted, True))

    @property
    def dead(self) -> Flags:
        """(bus,) cut off from every source and slack."""
        return _edited(self.state.base.no_bus, dict.fromkeys(self.state.dead_rows, True))

    @property
    def at_zero_volts(self) -> Flags:
        return self.shorted | self.dead

    @property
    def islands(self) -> Indices:
        """(bus,) a label that connected buses share, counting from 0."""
        bounds, labels = self.state.islands
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        islands = np.empty(self.state.base.size, dtype=np.int64)
        islands[self.state.base.forest.order] = np.repeat(
            [numbers[label] for label in labels], np.diff(bounds)
        )
        return islands

    def of_units(self, units: UnitSet) -> tuple[Flags, Reals]:
        """Each (unit,): whether it is online, and its set point's shift."""
        online, shift_pu = np.ones(len(units.units), dtype=bool), np.zeros(len(units.units))
        for unit, changed in self.state.changed_units(units).items():
            online[unit], shift_pu[unit] = changed
        return online, shift_pu

    def with_loads(self, loads: Loads) -> "Network":
        return Network(self.start_s, self.state._replace(loads=loads, load_power_pu={}))


def with_matrix(base: Network, matrix: coo_array) -> Network:
    """`base` under another admittance matrix; `base` itself if the matrix is the grid's own."""
    state = base.state.with_matrix(matrix)
    return base if state is base.state else Network(0.0, state)


def _without_units_out(grid: Grid, state: SwitchingState) -> SwitchingState:
    """A snapshot starts as if they had tripped."""
    tripped = frozenset(k for k, source in enumerate(grid.sources) if not source.in_service)
    plants = ((k, source) for k, source in enumerate(grid.sources) if len(source.unit_shares) > 1)
    units = frozenset((k, id) for k, source in plants for id in source.units_out)
    return state._replace(tripped=tripped, tripped_units=units).resupplied()


def _edited(shared: NDArray[T], edits: Mapping[int, Any]) -> NDArray[T]:
    if not edits:
        return shared
    own = shared.copy()
    own[list(edits)] = list(edits.values())
    return own
