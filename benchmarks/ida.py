"""The baseline: a grid's differential-algebraic equations, solved by SUNDIALS IDA.

The unknowns are each source's magnitude, angle and frequency deviation, then the real and the
imaginary part of each load's voltage. The equations are written here anew and compiled by Numba,
with a sparse matrix. They cover the droop sources and constant-power loads of the built-in grids.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit
from sksundae.ida import IDA

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices import Droop, SaturatingDroop
from voltfold.grid_cases.grid import Grid

TOLERANCE = 1e-4
Residual = Callable[[float, Reals, Reals, Reals], None]


def solve(grid_name: str, time_s: Reals, starts: Complexes) -> Complexes:
    """(start, bus) to (start, time, bus). The first call in a process compiles."""
    grid, (solver, residual) = BUILTIN_GRIDS[grid_name](), _solver(grid_name)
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
def _solver(grid_name: str) -> tuple[IDA, Residual]:
    grid = BUILTIN_GRIDS[grid_name]()
    residual = _compiled_residual(grid)
    algebraic = 3 * len(grid.sources) + np.arange(2 * len(grid.load_rows))
    return IDA(residual, rtol=TOLERANCE, atol=TOLERANCE, algebraic_idx=algebraic), residual


def _compiled_residual(grid: Grid) -> Residual:
    """The grid's arrays are frozen into the code, which makes a call as cheap as it can be."""
    devices = [source.device for source in grid.sources]
    if {type(d) for d in devices} not in ({Droop}, {SaturatingDroop}) or any(
        d.x_pu for d in devices
    ):
        raise ValueError(f"The baseline has no equations for the sources of {grid.name}.")
    saturating, count = isinstance(devices[0], SaturatingDroop), len(devices)
    k_p, tau_p_s, k_q, tau_q_s = (
        np.array([getattr(device, name, np.nan) for device in devices], dtype=float)
        for name in ("k_p", "tau_p_s", "k_q", "tau_q_s")
    )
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
