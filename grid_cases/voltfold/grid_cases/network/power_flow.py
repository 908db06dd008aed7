"""Newton's power flow: solves the built-in grids, and takes an imported one to full precision."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.power_balance import generation_derivatives, generation_pu

MAX_ITERATIONS = 30
CONVERGED_STEP = 1e-10  # convergence is quadratic: after such a step only rounding is left


def solve_power_flow(grid: Grid, dispatch_pu: Reals | None = None) -> Grid:
    """The grid with its operating point solved, starting from the one that it has.

    Slacks keep their voltage. Sources keep their magnitude and supply the active power
    `dispatch_pu`; without a dispatch they keep their angle too, and only the loads are solved.
    """
    v = grid.operating_point.copy()
    target = np.zeros(grid.size)
    turning = loads = grid.load_rows
    if dispatch_pu is not None:
        target[grid.source_rows] = dispatch_pu
        turning = np.r_[loads, grid.source_rows]
    if not len(turning):
        return grid
    for _ in range(MAX_ITERATIONS):
        mismatch = generation_pu(grid.admittance, grid.loads, v) - target
        by_re, by_im = generation_derivatives(grid.admittance, grid.loads, v)
        re, im = sparse.diags_array(v.real), sparse.diags_array(v.imag)
        by_angle, by_log_vm = by_im @ re - by_re @ im, by_re @ re + by_im @ im
        both = sparse.hstack([by_angle[:, turning], by_log_vm[:, loads]], format="csr")
        jacobian = sparse.vstack([both[turning].real, both[loads].imag], format="csc")
        try:
            step = splu(jacobian).solve(-np.r_[mismatch[turning].real, mismatch[loads].imag])
        except RuntimeError:  # singular
            break
        step = np.clip(step, -1, 1)
        v[turning] *= np.exp(1j * step[: len(turning)])
        v[loads] *= np.exp(step[len(turning) :])
        if np.abs(step).max() < CONVERGED_STEP:
            return replace(grid, operating_point=v)
    raise InputError("grid", "the power flow does not converge; check the loads and the dispatch.")
