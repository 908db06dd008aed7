"""Starting points of fits: the bare expert, and the same with a network to be filled."""

import numpy as np
import torch

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import (
    DE,
    DP,
    DQ,
    MAGNITUDE_RATE,
    MEASURED_SIGNALS,
    VOLTAGE_RATES,
    W_RATE,
)
from voltfold.models.grid.surrogate.local_weights import HOLDS_BUS, Weights

CODE_SIZE = 2
A_DROOP = (5.0, 1.0, 0.05, 0.5)


def first_guess(
    impedance: Reals, hidden_states: int, expert: tuple[float, ...] = A_DROOP
) -> Weights:
    """The expert with no correction. `impedance` is (source, 2), with 0 for none."""
    sources, rates = len(impedance), VOLTAGE_RATES + hidden_states
    return _tensors(
        expert=np.tile(expert, (sources, 1)),
        impedance=impedance,
        **{HOLDS_BUS: (impedance == 0).all(axis=1).astype(float)},
    ) | linear_only(np.zeros((sources, rates, MEASURED_SIGNALS + hidden_states)))


def with_shared_network(
    weights: Weights, units: int, signal_sizes: Reals, rng: np.random.Generator
) -> Weights:
    """`signal_sizes` is (signal,)."""
    sources, rates, signals = weights["linear"].shape
    slopes = np.abs(weights["expert"].numpy())
    gain = np.ones((sources, rates))
    gain[:, MAGNITUDE_RATE] = slopes[:, 2] + slopes[:, 3]
    gain[:, min(W_RATE, rates - 1)] = slopes[:, 0]
    # Each unit starts out on one signal, as most device nonlinearities are limits on one.
    leading = np.eye(signals)[np.resize([DP, signals - 1, DQ, signals - 1, DP, DE], units)]
    directions = leading * rng.uniform(0.5, 1.5, (units, 1))
    return weights | _tensors(
        code=0.1 * rng.standard_normal((sources, CODE_SIZE)),
        gain=gain,
        input=(directions + 0.03 * rng.standard_normal((units, signals))) / signal_sizes,
        bias=rng.uniform(-1, 1, units),
        code_input=0.1 * rng.standard_normal((units, CODE_SIZE)),
        output=np.zeros((rates, units)),
    )


def linear_only(linear: Reals) -> Weights:
    sources, rates, signals = linear.shape
    return _tensors(
        linear=linear,
        code=np.zeros((sources, 0)),
        gain=np.zeros((sources, rates)),
        input=np.zeros((0, signals)),
        bias=np.zeros(0),
        code_input=np.zeros((0, 0)),
        output=np.zeros((rates, 0)),
    )


def _tensors(**arrays: Reals) -> Weights:
    return {name: torch.tensor(array) for name, array in arrays.items()}
