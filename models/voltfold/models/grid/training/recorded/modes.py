"""Residuals that keep a fit's modes stable, and slow enough to integrate quickly.

A slowly growing mode, or a very fast one, hardly shows in a few seconds of data.
"""

import numpy as np
from scipy import linalg

from voltfold.grid_cases.analysis.small_signal import linearise
from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import VOLTAGE_RATES
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.surrogate.device_law import DeviceLaw

SLOWEST_DECAY_PER_S, FASTEST_PER_S = 2e-3, 60.0
GROWTH_WEIGHT, SPEED_WEIGHT = 2.0, 5e-4  # against relative errors
TURNING_PER_S = 1e-7  # below this, the mode in which all angles turn alike


def mode_penalties(grid: Grid, law: DeviceLaw) -> tuple[Reals, Reals]:
    """One residual for each offending mode, and its (mode, source, rate, signal) slopes."""
    linear, sources = linearise(grid, law.impedance_pu, law.slopes), len(grid.sources)
    values, left, right = linalg.eig(linear.rates, left=True)
    growth = (values.real + SLOWEST_DECAY_PER_S) * (np.abs(values) > TURNING_PER_S)
    speed = np.abs(values) - FASTEST_PER_S
    bad = (growth > 0) | (speed > 0)
    values, left, right, grows = values[bad], left[:, bad], right[:, bad], growth[bad] > 0
    residuals = np.where(grows, GROWTH_WEIGHT * growth[bad], SPEED_WEIGHT * speed[bad])
    by_value = np.where(grows, GROWTH_WEIGHT, SPEED_WEIGHT * values.conj() / np.abs(values))
    shape = len(right) // sources, sources, len(values)
    pull = (left.conj() * by_value / (left.conj() * right).sum(axis=0)).reshape(shape)
    hidden = right.reshape(shape)[VOLTAGE_RATES:].swapaxes(0, 1)
    signals = np.concatenate([linear.signals(right), hidden], axis=1)
    return residuals, np.einsum("rsm,sjm->msrj", pull, signals).real
