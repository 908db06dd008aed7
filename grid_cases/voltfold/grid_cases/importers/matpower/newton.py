"""Runs pandapower's Newton solver on a grid's own matrix, as its MATPOWER import alters taps."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.importers.matpower.columns import PQ, PV, REF
from voltfold.grid_cases.importers.messages import no_power_flow
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.rounding import beyond_rounding

MAX_ITERATIONS = 30
MISMATCH_PU = 1e-10
SUSPECT_BELOW_PU = 0.7  # the equations also have low-voltage roots, which a poor start can find
UNUSED_TABLES = ("bus_dc", "gen", "branch", "branch_dc", "tcsc", "svc", "ssc", "vsc", "source_dc")
WIDEST_TABLE = 32


def solved_voltages(
    grid: Grid, kinds: Indices, injection_pu: Complexes, shifts_rad: Reals
) -> Complexes:
    """The grid's operating point holds the set points and the first guess."""
    from pandapower.pypower.newtonpf import newtonpf

    ref, pv, pq = (np.flatnonzero(kinds == kind) for kind in (REF, PV, PQ))
    if len(ref) == grid.size:
        return grid.operating_point
    matrix = sparse.csr_matrix(grid.admittance, copy=True)
    options = {
        "tolerance_mva": MISMATCH_PU,  # per unit, despite its name
        "max_iteration": MAX_ITERATIONS,
        "algorithm": "nr",
        "numba": False,  # compiling takes longer than solving
        "voltage_depend_loads": False,
        "distributed_slack": False,
        "v_debug": False,
        "use_umfpack": False,
        "permc_spec": None,
    }
    tables = {name: np.zeros((0, WIDEST_TABLE)) for name in UNUSED_TABLES}
    tables["bus"] = np.zeros((grid.size, WIDEST_TABLE))
    solutions = []
    for start in _starts(grid, kinds, injection_pu, shifts_rad):
        case = {**tables, "baseMVA": grid.base_mva, "internal": {}}
        try:
            v, *_ = newtonpf(matrix, injection_pu, start, ref, pv, pq, case, options)
        except (ArithmeticError, RuntimeError, ValueError):  # a singular or overflowing step
            continue
        mismatch = v * np.conj(matrix @ v) - injection_pu
        mismatch[ref], mismatch[pv] = 0, mismatch[pv].real
        if beyond_rounding(grid, mismatch).max() <= 1:
            solutions.append(np.asarray(v))
            if np.abs(v).min() > SUSPECT_BELOW_PU:
                break
    if solutions:
        return max(solutions, key=lambda v: np.abs(v).min())
    load_pu = grid.loads.power_pu.real.sum()
    raise no_power_flow(
        (injection_pu.real.sum() + load_pu) * grid.base_mva,
        load_pu * grid.base_mva,
        "Check that the grid can carry its load and dispatch, that impedances are per unit and "
        "powers in MW, and that the file is not truncated before lines that convert them.",
    )


def _starts(
    grid: Grid, kinds: Indices, injection_pu: Complexes, shifts_rad: Reals
) -> Iterator[Complexes]:
    yield grid.operating_point.copy()
    # The file's voltages may be stale, or blind to its phase shifters.
    vm_pu = np.where(kinds == PQ, 1.0, np.abs(grid.operating_point))
    yield vm_pu * np.exp(1j * _linear_angles(grid, kinds, injection_pu.real, shifts_rad))


def _linear_angles(grid: Grid, kinds: Indices, injection_pu: Reals, shifts_rad: Reals) -> Reals:
    """A DC power flow: each branch carries |y| (angle_from - angle_to - shift)."""
    weight = np.abs([branch.admittance_pu[1] for branch in grid.branches])[grid.in_service]
    shift = shifts_rad[grid.in_service]
    ends = grid.branch_rows[grid.in_service]
    identity = sparse.eye_array(grid.size, format="csr")
    incidence = identity[ends[:, 0]] - identity[ends[:, 1]]
    laplacian = (incidence.T @ sparse.diags_array(weight) @ incidence).tocsr()
    free = np.flatnonzero(kinds != REF)
    angles = np.where(kinds == REF, np.angle(grid.operating_point), 0.0)
    power = injection_pu + incidence.T @ (weight * shift) - laplacian @ angles
    angles[free] = spsolve(laplacian[free][:, free], power[free])
    return angles
