"""The grid's switching state between two events."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.loads import Loads
from voltfold.grid_cases.pattern import Pattern

# Taking a branch out by subtraction leaves rounding behind. An entry this far below the grid's own
# is no connection, and one this close to the grid's own is no change.
NEGLIGIBLE_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class Network:
    start_s: float
    pattern: Pattern
    admittance_values: Complexes  # on `pattern`, faults through an impedance included
    loads: Loads
    branch_pu: Complexes  # (branch, 4) what each branch adds to the matrix
    online: Flags  # (source,)
    setpoint_shift_pu: Reals  # (source,)
    shorted: Flags  # (bus,) under a bolted fault
    dead: Flags  # (bus,) cut off from every source and slack

    @classmethod
    def intact(cls, grid: Grid) -> "Network":
        return cls(
            start_s=0.0,
            pattern=grid.pattern,
            admittance_values=grid.admittance_values,
            loads=grid.loads,
            branch_pu=np.array([b.initial_pu for b in grid.branches], complex).reshape(-1, 4),
            online=np.ones(len(grid.sources), dtype=bool),
            setpoint_shift_pu=np.zeros(len(grid.sources)),
            shorted=np.zeros(grid.size, dtype=bool),
            dead=np.zeros(grid.size, dtype=bool),
        )

    @cached_property
    def admittance(self) -> csr_array:
        return self.pattern.matrix(self.admittance_values)

    @cached_property
    def at_zero_volts(self) -> Flags:
        return self.shorted | self.dead

    @cached_property
    def islands(self) -> Indices:
        """(bus,) a label that connected buses share."""
        links = self.pattern.matrix(self.admittance_values != 0).copy()
        links.eliminate_zeros()
        return np.asarray(connected_components(links, directed=False)[1])


def with_matrix(grid: Grid, intact: Network, matrix: coo_array) -> Network:
    """`intact` under another admittance matrix; `intact` itself if the matrix is the grid's own."""
    if matrix.shape != (grid.size, grid.size):
        raise InputError(
            "admittance", f"is {matrix.shape}, but the grid has {grid.size} rows and columns."
        )
    if not np.isfinite(matrix.data).all():
        raise InputError("admittance", "holds NaN or infinity.")
    used = matrix.data != 0
    rows, cols = matrix.row[used].astype(np.int64), matrix.col[used].astype(np.int64)
    pattern = grid.pattern.including(rows, cols)
    values = pattern.gather(rows, cols, matrix.data[used])
    own = pattern.gather(grid.pattern.rows, grid.pattern.cols, grid.admittance_values)
    if np.array_equal(values, own):
        return intact
    values[np.abs(values) < NEGLIGIBLE_SHARE * np.abs(own)] = 0
    return replace(intact, pattern=pattern, admittance_values=values)
