"""The baseline: a grid's differential-algebraic equations, solved by SUNDIALS IDA.

The unknowns are each source's magnitude, angle and frequency deviation, then the real and the
imaginary part of each load's voltage. The equations are written here anew and compiled by Numba,
with a sparse matrix. They cover the droop sources and constant-power loads of the built-in grids.

By default IDA takes its own differences for a dense Jacobian. The sparse one is exact and compiled
too, and is factorised by SuperLU_MT, the sparse solver that scikit-sundae's wheel holds.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit
from scipy.sparse import csc_array
from sksundae.ida import IDA

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.inverters.saturating_droop import SaturatingDroop
from voltfold.grid_cases.network.grid import Grid

TOLERANCE = 1e-4
Residual = Callable[[float, Reals, Reals, Reals], None]
Jacobian = Callable[[float, Reals, Reals, Reals, float, Reals], None]


def solve(
    grid_name: str,
    time_s: Reals,
    starts: Complexes,
    tolerance: float = TOLERANCE,
    *,
    sparse: bool = False,
) -> Complexes:
    """(start, bus) to (start, time, bus). The first call in a process compiles."""
    grid, residual = BUILTIN_GRIDS[grid_name](), compiled_residual(grid_name)
    solver = _solver(grid_name, tolerance, sparse)
    count = len(grid.sources)
    voltages = np.tile(grid.operating_point, (len(starts), len(time_s), 1))
    for start, out in zip(starts, voltages, strict=True):
        sources, loads = start[grid.source_rows], start[grid.load_rows]
        y = np.concatenate([np.abs(sources), np.angle(sources), np.zeros(count), loads.view(float)])
        rates = np.zeros_like(y)
        residual(0.0, y, np.zeros_like(y), rates)
        rates[3 * count :] = 0
        result = solver.solve(time_s, y, rates)
        if not result.success:
            raise RuntimeError(f"IDA failed: {result.message}")
        out[:, grid.source_rows] = result.y[:, :count] * np.exp(1j * result.y[:, count : 2 * count])
        out[:, grid.load_rows] = result.y[:, 3 * count :].copy().view(complex)
    return voltages


@cache
def _solver(grid_name: str, tolerance: float, sparse: bool) -> IDA:
    grid = BUILTIN_GRIDS[grid_name]()
    options = {"algebraic_idx": 3 * len(grid.sources) + np.arange(2 * len(grid.load_rows))}
    if sparse:
        jacobian, pattern = compiled_jacobian(grid_name)
        options |= {"linsolver": "sparse", "jacfn": jacobian, "sparsity": pattern}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Custom sparse Jacobian approximation will be ignored")
        return IDA(compiled_residual(grid_name), rtol=tolerance, atol=tolerance, **options)


def _parameters(grid: Grid) -> tuple[bool, Reals, Reals, Reals, Reals]:
    """Whether the droops saturate; then k_p, tau_p_s, k_q and tau_q_s of each source."""
    devices = [source.device for source in grid.sources]
    if {type(d) for d in devices} not in ({Droop}, {SaturatingDroop}) or any(
        d.x_pu for d in devices
    ):
        raise ValueError(f"The baseline has no equations for the sources of {grid.name}.")
    return isinstance(devices[0], SaturatingDroop), *(
        np.array([getattr(device, name, np.nan) for device in devices], dtype=float)
        for name in ("k_p", "tau_p_s", "k_q", "tau_q_s")
    )


@cache
def compiled_residual(grid_name: str) -> Residual:
    """The grid's arrays are frozen into the code, which makes a call as cheap as it can be."""
    grid = BUILTIN_GRIDS[grid_name]()
    (saturating, k_p, tau_p_s, k_q, tau_q_s), count = _parameters(grid), len(grid.sources)
    rest, matrix, ratings = grid.operating_point, grid.admittance, grid.ratings_pu
    first, columns, entries = matrix.indptr, matrix.indices, matrix.data
    rest_power, rest_vm = rest * np.conj(matrix @ rest), np.abs(rest)
    source_rows, load_rows = grid.source_rows, grid.load_rows

    @njit(inline="always")
    def power_change(v: Complexes, row: int) -> complex:
        current = 0j
        for k in range(first[row], first[row + 1]):
            current += entries[k] * v[columns[k]]
        return v[row] * current.conjugate() - rest_power[row]

    @njit(fastmath=True)
    def residual(_time_s: float, y: Reals, rates: Reals, out: Reals) -> None:
        v = rest.copy()
        for k, row in enumerate(source_rows):
            v[row] = y[k] * complex(math.cos(y[count + k]), math.sin(y[count + k]))
        for k, row in enumerate(load_rows):
            v[row] = complex(y[3 * count + 2 * k], y[3 * count + 2 * k + 1])
        for k, row in enumerate(source_rows):
            change = power_change(v, row) / ratings[k]
            dp, dq, de, w = change.real, change.imag, y[k] - rest_vm[row], y[2 * count + k]
            if saturating:
                vm_rate = (-de - 0.1 * dq - 0.03 * dp) / 2
                pull = -w - 0.3 * w * math.tanh(w * w) - 1.5 * k_p[k] * math.tanh(dp / 1.5)
            else:
                vm_rate, pull = (-de - k_q[k] * dq) / tau_q_s[k], -w - k_p[k] * dp
            out[k] = vm_rate - rates[k]
            out[count + k] = w - rates[count + k]
            out[2 * count + k] = pull / tau_p_s[k] - rates[2 * count + k]
        for k, row in enumerate(load_rows):
            change = power_change(v, row)
            out[3 * count + 2 * k], out[3 * count + 2 * k + 1] = change.real, change.imag

    return residual


@cache
def compiled_jacobian(grid_name: str) -> tuple[Jacobian, csc_array]:
    """Fills the entries of the pattern with d(residual)/dy + cj d(residual)/d(rates)."""
    grid = BUILTIN_GRIDS[grid_name]()
    (saturating, k_p, tau_p_s, k_q, tau_q_s), count = _parameters(grid), len(grid.sources)
    rest, matrix, ratings = grid.operating_point, grid.admittance, grid.ratings_pu
    first, columns, entries = matrix.indptr, matrix.indices, matrix.data
    rest_p = (rest * np.conj(matrix @ rest)).real
    source_rows, load_rows = grid.source_rows, grid.load_rows
    unknowns, equations, pattern = _structure(grid)
    slots = pattern.toarray() - 1

    @njit(fastmath=True)
    def jacobian(
        _time_s: float, y: Reals, _rates: Reals, _out: Reals, cj: float, to: Reals
    ) -> None:
        v, dv = rest.copy(), np.empty((len(rest), 2), dtype=np.complex128)  # by the bus's unknowns
        for k, row in enumerate(source_rows):
            turn = complex(math.cos(y[count + k]), math.sin(y[count + k]))
            v[row], dv[row, 0], dv[row, 1] = y[k] * turn, turn, 1j * y[k] * turn
        for row in load_rows:
            v[row], dv[row, 0], dv[row, 1] = (
                complex(y[unknowns[row, 0]], y[unknowns[row, 1]]),
                1,
                1j,
            )
        for row in range(len(rest)):
            k, second = equations[row]
            if k < 0:
                continue
            current = 0j
            for entry in range(first[row], first[row + 1]):
                current += entries[entry] * v[columns[entry]]
            # The bus's two equations change by Re(weight * change of its power).
            first_weight, second_weight = 1 + 0j, -1j
            if k < count and saturating:
                dp = ((v[row] * current.conjugate()).real - rest_p[row]) / ratings[k]
                first_weight = (-0.03 + 0.1j) / 2 / ratings[k]
                second_weight = -k_p[k] / math.cosh(dp / 1.5) ** 2 / tau_p_s[k] / ratings[k] + 0j
            elif k < count:
                first_weight = 1j * k_q[k] / tau_q_s[k] / ratings[k]
                second_weight = -k_p[k] / tau_p_s[k] / ratings[k] + 0j
            for entry in range(first[row], first[row + 1]):
                other = columns[entry]
                for part in range(2 if unknowns[other, 0] >= 0 else 0):
                    power = v[row] * (entries[entry] * dv[other, part]).conjugate()
                    if other == row:
                        power += dv[row, part] * current.conjugate()
                    to[slots[k, unknowns[other, part]]] = (first_weight * power).real
                    to[slots[second, unknowns[other, part]]] = (second_weight * power).real
        for k in range(count):
            angle, speed, damping = count + k, 2 * count + k, 1.0
            if saturating:
                w2 = y[speed] ** 2
                damping += 0.3 * math.tanh(w2) + 0.6 * w2 * (1 - math.tanh(w2) ** 2)
            to[slots[k, k]] -= (0.5 if saturating else 1 / tau_q_s[k]) + cj
            to[slots[angle, angle]], to[slots[angle, speed]] = -cj, 1.0
            to[slots[speed, speed]] = -damping / tau_p_s[k] - cj

    return jacobian, pattern


def _structure(grid: Grid) -> tuple[Indices, Indices, csc_array]:
    """Each bus's two unknowns and two equations, -1 at a slack; the entries, numbered from 1."""
    count, loads = len(grid.sources), len(grid.load_rows)
    magnitude, angle, speed = np.arange(3 * count).reshape(3, count)
    unknowns = np.full((grid.size, 2), -1)
    unknowns[grid.load_rows] = 3 * count + np.arange(2 * loads).reshape(loads, 2)
    equations = unknowns.copy()
    unknowns[grid.source_rows] = np.c_[magnitude, angle]
    equations[grid.source_rows] = np.c_[magnitude, speed]
    filled = np.eye(3 * count + 2 * loads, dtype=bool)
    filled[angle, speed] = True
    for row, other in zip(*grid.admittance.tocoo().coords, strict=True):
        if row not in grid.slack_rows and other not in grid.slack_rows:
            filled[np.ix_(equations[row], unknowns[other])] = True
    pattern = csc_array(filled, dtype=np.int64)
    pattern.data[:] = np.arange(pattern.nnz) + 1
    return unknowns, equations, pattern
