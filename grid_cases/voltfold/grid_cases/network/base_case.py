"""What all switching states of a grid share: its own arrays, and tables to look single items up."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Reals
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.network.elements import UnitKey
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.islands import Forest, Link
from voltfold.grid_cases.network.pattern import Pattern

TwoPort = tuple[complex, complex, complex, complex]  # as `Branch.admittance_pu`


class BaseCase:
    """Holds no reference to the grid, so that a cache of these does not keep grids alive."""

    def __init__(self, grid: Grid) -> None:
        self.size, self.pattern, self.values = grid.size, grid.pattern, grid.admittance_values
        self.source_rows: list[int] = grid.source_rows.tolist()
        self.online: Flags = np.ones(len(grid.sources), dtype=bool)
        self.no_shift_pu: Reals = np.zeros(len(grid.sources))
        self.no_bus: Flags = np.zeros(grid.size, dtype=bool)
        self.switched: dict[tuple[Hashable, ...], tuple[object, Any]] = {}  # see `switching`
        self.dc_ends = [
            [(grid.bus_rows[bus], drawn) for bus, drawn in zip(dc.buses, dc.drawn_pu, strict=True)]
            for dc in grid.dc_lines
        ]  # (DC line, 2) the row, and the power drawn there
        self._branches, self._branch_rows = grid.branches, grid.branch_rows
        # Grid-following inverters cannot energise an island: they stop, and it is dead.
        self.follows_grid: list[bool] = grid.follows_grid.tolist()
        self.forming_units: dict[int, set[UnitKey]] = {  # by source, for plants
            k: {(k, id) for id, unit in plant.units.items() if not unit.device.follows_grid}
            for k, source in enumerate(grid.sources)
            if isinstance(plant := source.device, Plant) and not plant.follows_grid
        }
        self._supply_rows = np.r_[grid.slack_rows, grid.source_rows[~grid.follows_grid]]

    def values_on(self, pattern: Pattern) -> Complexes:
        """The matrix on a pattern that includes its own."""
        if pattern is self.pattern:
            return self.values
        return pattern.gather(self.pattern.rows, self.pattern.cols, self.values)

    @cached_property
    def entries(self) -> dict[int, complex]:
        """The matrix, by `Pattern.keys`."""
        return dict(zip(self.pattern.keys.tolist(), self.values.tolist(), strict=True))

    @cached_property
    def branch_pu(self) -> Complexes:
        return np.array([branch.initial_pu for branch in self._branches], complex).reshape(-1, 4)

    @cached_property
    def ends(self) -> list[tuple[int, int]]:
        """(branch,) the rows from and to."""
        return [(start, end) for start, end in self._branch_rows.tolist()]

    @cached_property
    def parallel(self) -> dict[Link, list[int]]:
        """The branches on each link, open ones too."""
        branches = defaultdict(list)
        for index, (start, end) in enumerate(self.ends):
            branches[min(start, end), max(start, end)].append(index)
        return dict(branches)

    @cached_property
    def forest(self) -> Forest:
        rows, cols = self.pattern.rows, self.pattern.cols
        used = self.values != 0
        linked = (rows < cols) & (used | used[self.pattern.slots(cols, rows)])
        links = list(zip(rows[linked].tolist(), cols[linked].tolist(), strict=True))
        return Forest(self.size, links, self._supply_rows)
