"""The sums behind `errors_between`. NumPy would take as long over them as the rollouts do."""

import numpy as np
from numba import njit

from voltfold.grid_cases.arrays import Complexes, Flags, Reals
from voltfold.models.grid.simulation.kernel_cache import keep_on_disk

_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}  # sums as vectors


@njit(**_OPTIONS)  # type: ignore[untyped-decorator]
def _turn_back(v: Complexes, per_start: Complexes) -> complex:
    """Undoes `common_turn`."""
    total = 0j
    for bus in range(len(v)):
        total += v[bus] * per_start[bus]
    size = (total.real**2 + total.imag**2) ** 0.5
    return complex(total.real / size, -total.imag / size) if size else 1 + 0j


@njit(**_OPTIONS)  # type: ignore[untyped-decorator]
def _squared(a: complex) -> float:
    return a.real * a.real + a.imag * a.imag


@njit(nogil=True, **_OPTIONS)  # type: ignore[untyped-decorator]
def mean_squares(
    ours: Complexes, true: Complexes, starts: Complexes, counted: Flags, found: Reals
) -> None:
    """Fills `found` (rollout, figure), in the order of `Errors`."""
    per_start = np.empty(starts.shape[1], dtype=np.complex128)
    for k in range(len(ours)):
        scenario = k * len(true) // len(ours)
        start, numbers = starts[scenario], 0
        for bus in range(len(start)):
            per_start[bus] = start[bus].conjugate() * (1 / max(_squared(start[bus]), 1e-300))
        swing = swing_size = drift = drift_size = 0.0
        for sample in range(true.shape[1]):
            a, b = ours[k, sample], true[scenario, sample]
            if not (counted[scenario, sample] and np.isfinite(b[0])):
                continue
            a, numbers = a if np.isfinite(a[0]) else start, numbers + 2 * len(start)
            a_back, b_back = _turn_back(a, per_start), _turn_back(b, per_start)
            for bus in range(len(start)):
                swing += _squared(a[bus] * a_back - b[bus] * b_back)
                swing_size += _squared(b[bus] * b_back - start[bus])
                drift += _squared(a[bus] - b[bus])
                drift_size += _squared(b[bus] - start[bus])
        for figure, total in enumerate((swing, swing_size, drift, drift_size)):
            found[k, figure] = total / max(numbers, 1)


keep_on_disk(mean_squares, mean_squares.py_func)
