"""When a power flow is as solved as floating point allows."""

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.grid import Grid

MISMATCH_PU = 1e-10


def attainable_mismatch_pu(grid: Grid) -> Reals:
    """(bus,) Files join buses by impedances down to 1e-10 pu, which magnify rounding as much."""
    return np.asarray(MISMATCH_PU + 8 * np.finfo(float).eps * abs(grid.admittance).sum(axis=1))
