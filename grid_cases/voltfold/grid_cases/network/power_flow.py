"""Newton's power flow, in polar form, with local or remote voltage control."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.power_balance import (
    generation_pu,
    generation_slopes,
    numbering,
    real_form,
)
from voltfold.grid_cases.network.rounding import beyond_rounding
from voltfold.grid_cases.sparse_lu import lu_factors

MAX_ITERATIONS = 30
CONVERGED_STEP = 1e-10  # convergence is quadratic: after such a step only rounding is left
SAME_JACOBIAN_STEP = 1e-6  # after a smaller one, the factors serve for one more
SUSPECT_BELOW_PU = 0.7  # the equations also have low-voltage roots, which a poor start can find


@dataclass(frozen=True)
class Controls:
    """What a power flow keeps as it is at the start."""

    fixed: Indices  # rows that keep their magnitude and angle, and supply whatever that takes
    held: Indices  # (control,) rows that keep their magnitude
    shares: sparse.csr_array  # (bus, control) of the reactive power that this takes

    @classmethod
    def local(cls, size: int, fixed: Indices, held: Indices) -> "Controls":
        return cls(fixed, held, sparse.eye_array(size, format="csr")[:, held])


def solve_power_flow(grid: Grid, dispatch_pu: Reals | None = None) -> Grid:
    """The grid with its operating point solved, starting from the one that it has.

    Slacks keep their voltage. Sources keep their magnitude and supply the active power
    `dispatch_pu`; without a dispatch they keep their angle too, and only the loads are solved.
    """
    scheduled_pu, sources = np.zeros(grid.size, dtype=complex), grid.source_rows
    if dispatch_pu is None:
        running = np.array([source.in_service for source in grid.sources], dtype=bool)
        dead = np.flatnonzero(grid.operating_point == 0)
        fixed = np.r_[grid.slack_rows, sources[running], dead]
        controls = Controls.local(grid.size, fixed, sources[:0])
    else:
        scheduled_pu[sources] = dispatch_pu
        controls = Controls.local(grid.size, grid.slack_rows, sources)
    if (v := newton(grid, grid.operating_point, scheduled_pu, controls)) is None:
        raise InputError(
            "grid", "the power flow does not converge; check the loads and the dispatch."
        )
    return grid.changed(operating_point=v)


def upper_solution(
    grid: Grid, start: Complexes, scheduled_pu: Complexes, controls: Controls
) -> Complexes | None:
    """As `newton`, from other starts if the first finds no solution or a suspiciously low one."""
    solutions = []
    for each in _starts(grid, start, scheduled_pu, controls):
        if (v := newton(grid, each, scheduled_pu, controls)) is not None:
            solutions.append(v)
            if np.abs(v).min() > SUSPECT_BELOW_PU:
                break
    return max(solutions, key=lambda v: np.abs(v).min(), default=None)


def newton(
    grid: Grid, start: Complexes, scheduled_pu: Complexes, controls: Controls
) -> Complexes | None:
    """The voltages at which each bus generates `scheduled_pu`, and what the controls add to it."""
    v, rows = start.copy(), np.setdiff1d(np.arange(grid.size), controls.fixed)
    free = np.setdiff1d(rows, controls.held)
    if not len(rows):
        return v
    supplied_pu, factors, last_step = np.zeros(len(controls.held)), None, np.inf
    for _ in range(MAX_ITERATIONS):
        mismatch = generation_pu(grid.admittance, grid.loads, v) - scheduled_pu
        mismatch -= 1j * (controls.shares @ supplied_pu)
        factors = factors or _factors(_jacobian(grid, v, controls, rows, free))
        if (step := _solved(factors, -np.r_[mismatch[rows].real, mismatch[rows].imag])) is None:
            break
        turn, rise, more_pu = np.split(step, [len(rows), len(rows) + len(free)])
        v[rows] *= np.exp(1j * np.clip(turn, -1, 1))
        v[free] *= np.exp(np.clip(rise, -1, 1))
        supplied_pu += more_pu
        # Beside a tiny impedance, rounding alone keeps the step from vanishing.
        size = np.abs(np.r_[turn, rise]).max()
        if size < CONVERGED_STEP or beyond_rounding(grid, mismatch)[rows].max() <= 1:
            return v
        if not size < SAME_JACOBIAN_STEP <= last_step:
            factors = None
        last_step = size
    return None


def _jacobian(
    grid: Grid, v: Complexes, controls: Controls, rows: Indices, free: Indices
) -> sparse.csc_array:
    """Of the power at `rows`: by their angles, the logarithms of `free` magnitudes and controls."""
    at, by, by_re, by_im = generation_slopes(grid.admittance, grid.loads, v)
    re, im, shares = v.real[by], v.imag[by], controls.shares.tocoo()
    of_row, of_free = numbering(rows, grid.size), numbering(free, grid.size, len(rows))
    first_control = len(rows) + len(free)
    jacobian = real_form(
        np.concatenate([by_im * re - by_re * im, by_re * re + by_im * im, -1j * shares.data]),
        of_row[np.concatenate([at, at, shares.row])],
        np.concatenate([of_row[by], of_free[by], first_control + shares.col]),
        (len(rows), first_control + shares.shape[1]),
    ).tocsc()
    jacobian.eliminate_zeros()
    return jacobian


def linear_voltages(
    grid: Grid, v: Complexes, kept: Indices, drawn_pu: Complexes
) -> Complexes | None:
    """With the rows `kept` at `v`, and as loads the impedances that draw `drawn_pu` at 1 pu."""
    free, v = np.setdiff1d(np.arange(grid.size), kept), v.copy()
    rows = (grid.admittance + sparse.diags_array(drawn_pu.conj())).tocsr()[free]
    if (solution := _solved(_factors(rows[:, free].tocsc()), -rows[:, kept] @ v[kept])) is None:
        return None
    v[free] = solution
    return v


def _factors(matrix: sparse.csc_array) -> SuperLU | None:
    try:
        return lu_factors(matrix) if np.isfinite(matrix.data).all() else None
    except RuntimeError:  # singular
        return None


def _solved(factors: SuperLU | None, right: np.ndarray) -> np.ndarray | None:
    if factors is None:
        return None
    solution: np.ndarray = factors.solve(right)
    return solution if np.isfinite(solution).all() else None


def _starts(
    grid: Grid, start: Complexes, scheduled_pu: Complexes, controls: Controls
) -> Iterator[Complexes]:
    yield start
    # A file's voltages may be stale, or blind to its phase shifters.
    vm_pu, kept = np.ones(grid.size), np.r_[controls.fixed, controls.held]
    vm_pu[kept] = np.abs(start[kept])
    drawn_pu = grid.loads.consumption_pu(vm_pu)
    angles = _linear_angles(grid, start, (scheduled_pu - drawn_pu).real, controls.fixed)
    if angles is not None:
        yield (flat := vm_pu * np.exp(1j * angles))
        # Flat magnitudes are far off across a tap with a tiny impedance.
        if (v := linear_voltages(grid, flat, kept, drawn_pu)) is not None:
            yield v


def _linear_angles(
    grid: Grid, start: Complexes, injection_pu: Reals, fixed: Indices
) -> Reals | None:
    """A DC power flow: each branch carries |y| (angle_from - angle_to - shift)."""
    two_ports = np.reshape([branch.admittance_pu for branch in grid.branches], (-1, 4))
    _, y_ft, y_tf, y_tt = two_ports[grid.in_service].T
    weight, shift = np.abs(y_ft), np.where(y_ft == y_tf, 0, np.angle(-y_ft * y_tt.conj()))
    ends = grid.branch_rows[grid.in_service]
    identity = sparse.eye_array(grid.size, format="csr")
    incidence = identity[ends[:, 0]] - identity[ends[:, 1]]
    laplacian = (incidence.T @ sparse.diags_array(weight) @ incidence).tocsr()
    free, angles = np.setdiff1d(np.arange(grid.size), fixed), np.zeros(grid.size)
    angles[fixed] = np.angle(start[fixed])
    power = injection_pu + incidence.T @ (weight * shift) - laplacian @ angles
    if (solution := _solved(_factors(laplacian[free][:, free].tocsc()), power[free])) is None:
        return None
    angles[free] = solution
    return angles
