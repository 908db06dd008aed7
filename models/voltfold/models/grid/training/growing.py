"""Starting points of fits: the bare expert, and larger models that behave like a smaller one."""

import numpy as np
import torch

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import (
    DE,
    DP,
    DQ,
    DV,
    MAGNITUDE_RATE,
    MEASURED_SIGNALS,
    VOLTAGE_RATES,
    W_RATE,
    W,
)
from voltfold.models.grid.local_weights import HOLDS_BUS, Weights

CODE_SIZE = 2
# A new hidden state starts as a lag of one signal, by so many seconds. These are the time scales of
# a machine's field and damper windings, its governor and its exciter, roughly in order of weight.
LAGS = (
    (DP, 0.5),
    (W, 1.0),
    (DV, 0.3),
    (DQ, 0.05),
    (DP, 0.04),
    (DV, 2.0),
    (W, 0.15),
    (DQ, 0.7),
    (W, 4.0),
    (DV, 0.06),
)
STATE_SIZE = 0.1  # about as far as the other states swing, as step control treats all alike


def first_guess(impedance: Reals, hidden_states: int) -> Weights:
    """A generic droop with no correction. `impedance` is (source, 2), with 0 for none."""
    sources, rates = len(impedance), VOLTAGE_RATES + hidden_states
    return _tensors(
        expert=np.tile([5.0, 1.0, 0.05, 0.5], (sources, 1)),
        impedance=impedance,
        **{HOLDS_BUS: (impedance == 0).all(axis=1).astype(float)},
    ) | _linear_only(np.zeros((sources, rates, MEASURED_SIGNALS + hidden_states)))


def with_more_states(weights: Weights, count: int, signal_sizes: Reals) -> Weights:
    """For a model with a frequency state and no network. `signal_sizes` is (source, signal)."""
    _, rates, signals = weights["linear"].shape
    linear = np.pad(weights["linear"].numpy(), [(0, 0), (0, count), (0, count)])
    holds_bus = weights[HOLDS_BUS].numpy() > 0
    for k, (signal, lag_s) in enumerate(LAGS[rates - W_RATE - 1 :][:count]):
        followed = np.where(holds_bus & (signal == DV), DE, signal)
        each = np.arange(len(linear))
        linear[each, rates + k, followed] = STATE_SIZE / signal_sizes[each, followed] / lag_s
        linear[:, rates + k, signals + k] = -1 / lag_s
    return weights | _linear_only(linear)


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


def with_own_networks(
    weights: Weights, units: int, signal_sizes: Reals, rng: np.random.Generator
) -> Weights:
    """`signal_sizes` is (source, signal)."""
    sources, rates, signals = weights["linear"].shape
    leading = np.eye(signals)[np.resize([DP, DQ, DV, min(W, signals - 1), DE], units)]
    directions = 0.5 * leading + 0.1 * rng.standard_normal((sources, units, signals))
    return weights | _tensors(
        gain=np.ones((sources, rates)),
        input=directions / signal_sizes[:, None],
        bias=rng.uniform(0.3, 0.7, (sources, units)) * rng.choice([-1, 1], (sources, units)),
        code_input=np.zeros((sources, units, 0)),
        output=np.zeros((sources, rates, units)),
    )


def _linear_only(linear: Reals) -> Weights:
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
