"""When the network equations are as solved as floating point allows."""

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.grid import Grid

LOWEST_FLOOR_PU = 5e-11
SOLVED_WITHIN_FLOORS = 8  # a power flow's last step adds the rounding of a whole row of the matrix


def residual_floors_pu(grid: Grid) -> Reals:
    """(bus,) Files join buses by impedances down to 1e-10 pu, which magnify rounding as much."""
    largest_pu = abs(grid.admittance).max(axis=1).toarray().ravel()
    return np.asarray(np.maximum(LOWEST_FLOOR_PU, 1e-15 * largest_pu))


def beyond_rounding(grid: Grid, mismatch_pu: Complexes) -> Reals:
    """(bus,) a power flow's mismatch, on a scale where up to 1 is nothing but rounding."""
    return np.asarray(np.abs(mismatch_pu) / (SOLVED_WITHIN_FLOORS * residual_floors_pu(grid)))
