"""A switching state, as its few differences from the base case."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.base_case import BaseCase, TwoPort
from voltfold.grid_cases.network.elements import UnitKey
from voltfold.grid_cases.network.islands import Islands, Link, Run
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.pattern import Pattern

# Taking a branch out by subtraction leaves rounding behind. An entry this far below the grid's own
# is no connection, unless it could be a branch beside one of almost no impedance.
NEGLIGIBLE_SHARE, WEAKEST_BRANCH_PU = 1e-6, 1e-2
LARGEST_ENTRY_PU = 1e15  # of its real and its imaginary part


def without_rounding(value: complex, was: complex) -> complex:
    return 0j if abs(value) < min(NEGLIGIBLE_SHARE * abs(was), WEAKEST_BRANCH_PU) else value


class SwitchingState(NamedTuple):
    """Its size follows what has changed, not the grid. States share parts, so none is changed."""

    base: BaseCase
    pattern: Pattern
    loads: Loads  # without the steps in `load_power_pu`
    islands: Islands
    entries: Mapping[int, complex] = {}  # by `Pattern.keys`; faults through an impedance included
    branch_pu: Mapping[int, TwoPort] = {}  # what a switched branch adds to the matrix
    load_power_pu: Mapping[int, complex] = {}  # by row
    setpoint_shift_pu: Mapping[int, float] = {}  # by source
    tripped: frozenset[int] = frozenset()  # sources
    # These two are only for units that share their source. Its shift is the sum of theirs.
    tripped_units: frozenset[UnitKey] = frozenset()
    unit_shift_pu: Mapping[UnitKey, float] = {}
    shorted: frozenset[int] = frozenset()  # rows under a bolted fault
    faulted: bool = False  # by any fault
    opened: frozenset[Link] = frozenset()
    added: frozenset[Link] = frozenset()
    dead: tuple[Run, ...] = ()  # cut off from every source and slack
    blocked: frozenset[int] = frozenset()  # DC lines; `load_power_pu` is without their power

    @property
    def dead_rows(self) -> list[int]:
        return self.base.forest.rows(self.dead) if self.dead else []

    @property
    def tripped_rows(self) -> list[int]:
        """Those that no longer supply their islands."""
        base, out = self.base, self.tripped_units
        sources = [k for k in self.tripped if not base.follows_grid[k]]
        if out:  # a plant may be left with inverters alone
            plants = self.partly_tripped & base.forming_units.keys()
            sources += [k for k in plants if base.forming_units[k] <= out]
        return [base.source_rows[k] for k in sources]

    @property
    def partly_tripped(self) -> set[int]:
        """Sources that have lost some of their units, but not all."""
        return {source for source, _ in self.tripped_units} - self.tripped

    def changed_units(self, units: UnitSet) -> dict[int, tuple[bool, float]]:
        """By index, those that events have reached: whether it is online, and its shift."""
        changed = {}
        for source in self.tripped.union(self.setpoint_shift_pu, self.partly_tripped):
            first, end = units.first_unit[source : source + 2].tolist()
            if end - first == 1:
                changed[first] = source not in self.tripped, self.setpoint_shift_pu.get(source, 0.0)
                continue
            for index in range(first, end):
                keys = [(source, id) for id in units.units[index].id.split()]
                shift_pu = sum(self.unit_shift_pu.get(key, 0.0) for key in keys)
                changed[index] = not self.tripped_units.issuperset(keys), shift_pu
        return changed

    def entry(self, key: int) -> complex:
        return self.entries[key] if key in self.entries else self.base.entries.get(key, 0j)

    def relinked(self, links: Iterable[Link]) -> "SwitchingState":
        """With its islands and dead buses up to date, after the entries at `links` have changed."""
        size, forest = self.base.size, self.base.forest
        opened, added = set(self.opened), set(self.added)
        for link in links:
            low, high = link
            linked = bool(self.entry(low * size + high) or self.entry(high * size + low))
            if link in forest.codes:
                (opened.discard if linked else opened.add)(link)
            else:
                (added.add if linked else added.discard)(link)
        if opened == self.opened and added == self.added:
            return self
        islands = forest.islands(opened, added)
        state = self._replace(opened=frozenset(opened), added=frozenset(added), islands=islands)
        return state if islands is self.islands else state.resupplied()

    def resupplied(self) -> "SwitchingState":
        """With its dead buses up to date."""
        dead = self.base.forest.unsupplied(self.islands, self.tripped_rows)
        return self._replace(dead=dead).with_dc_lines()

    def with_dc_lines(self) -> "SwitchingState":
        """With no power at either end of a DC line while one of them is dead or shorted."""
        if not (lines := self.base.dc_ends):
            return self
        at_zero = self.shorted.union(self.dead_rows)
        blocked = frozenset(
            index for index, ends in enumerate(lines) if any(row in at_zero for row, _ in ends)
        )
        power_pu = dict(self.load_power_pu)
        for index in sorted(blocked ^ self.blocked):
            for row, drawn_pu in lines[index]:
                change_pu = -drawn_pu if index in blocked else drawn_pu
                power_pu[row] = power_pu.get(row, self.loads.power_pu.item(row)) + change_pu
        return self._replace(blocked=blocked, load_power_pu=power_pu)

    def with_matrix(self, matrix: coo_array) -> "SwitchingState":
        """The base case under another matrix; itself if the matrix is the grid's own."""
        size, pattern, own = self.base.size, self.pattern, self.base.values
        if matrix.shape != (size, size):
            raise InputError(
                "admittance", f"is {matrix.shape}, but the grid has {size} rows and columns."
            )
        given, (rows, cols) = matrix.data, matrix.coords
        if not np.isfinite(given).all():
            raise InputError("admittance", "holds NaN or infinity.")
        if np.abs([given.real, given.imag]).max(initial=0) > LARGEST_ENTRY_PU:
            raise InputError(
                "admittance", f"has an entry above {LARGEST_ENTRY_PU:g}; give it in per unit."
            )
        keys = rows * np.int64(size) + cols
        # The last key, of the last diagonal entry, is the largest there can be.
        slots = pattern.keys.searchsorted(keys)
        if np.count_nonzero(pattern.keys[slots] != keys):
            used = given != 0
            given, keys = given[used], keys[used]
            pattern = pattern.including(keys // size, keys % size)
            slots = pattern.keys.searchsorted(keys)
            own = self.base.values_on(pattern)
        values = np.zeros(len(own), dtype=complex)
        np.add.at(values, slots, given)
        changed = (values != own).nonzero()[0]
        if not len(changed):
            return self
        entries, links = {}, set()
        for key, value, was in zip(
            *(each[changed].tolist() for each in (pattern.keys, values, own)), strict=True
        ):
            entries[key] = now = without_rounding(value, was)
            if not (now and was):
                row, col = divmod(key, size)
                if row != col:
                    links.add((row, col) if row < col else (col, row))
        return self._replace(pattern=pattern, entries=entries).relinked(links)
