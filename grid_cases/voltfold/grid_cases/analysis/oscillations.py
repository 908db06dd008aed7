"""A linearised grid's oscillations, from all its eigenvalues, and how its units swing in each."""

import numpy as np
from scipy import linalg

from voltfold.grid_cases.analysis.small_signal import Linearisation
from voltfold.grid_cases.analysis.unstable_modes import mode_at
from voltfold.grid_cases.arrays import Complexes, Reals

LOWEST_HZ = 0.05
# Without governors the mode at 0 is a double one, which rounding splits by far more than a single.
GROWING_PER_S = 5e-3
# Grid-following inverters turn with their buses, so they count only in a mode of their own.
FOLLOWERS_OWN = 10.0


def damping_percent(values: Complexes) -> Reals:
    return np.asarray(-100 * values.real / np.abs(values))


def oscillations(linear: Linearisation) -> Complexes:
    """An eigenvalue of each pair, the least damped first. A slower one counts if it grows."""
    values = linalg.eigvals(linear.rates)
    slow = (values.imag >= 0) & (values.real > GROWING_PER_S)
    values = values[(values.imag > 2 * np.pi * LOWEST_HZ) | slow]
    return np.asarray(values[np.lexsort((-values.real, damping_percent(values)))])


def mode_shape(linear: Linearisation, value: complex) -> Complexes:
    """(unit,) each one's angle in that mode. The largest is 1."""
    grid, units = linear.grid, linear.units
    start = np.random.default_rng(0).standard_normal(linear.system.states).astype(complex)
    right, rows = mode_at(linear.system, value, start).right, grid.source_rows[units.source]
    # A unit that has no angle among its states goes by its terminal's.
    changes = linear.voltages(np.c_[right.real, right.imag])[rows]
    shape = (changes / grid.live_voltages[rows, None]).imag @ [1, 1j]
    for group in units.groups:
        for angle in np.flatnonzero(group.equations.angles)[:1]:
            shape[group.members] = right[group.states[angle]]
    shape *= units.sharing.in_service
    formed = np.abs(shape[~units.follows_grid]).max(initial=0)
    if np.abs(shape).max() < FOLLOWERS_OWN * formed:
        shape *= ~units.follows_grid
    return np.asarray(shape / (shape[np.abs(shape).argmax()] or 1))
