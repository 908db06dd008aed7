"""Grows a model in the form that machines and grid-forming inverters share.

On the *rotor* side, w follows active power, and a governor's states follow w alone. The *field*
side (|e|, the angle by which e leads the rotor, and an exciter's states) follows anything, but acts
on the rotor only through the network. A small error on the field side then cannot upset the balance
of power, which would add up, second by second, to a wrong angle.
"""

from enum import Enum

import numpy as np
import torch

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices import ANGLE_RATE, DE, DP, DQ, DV, W_RATE, W
from voltfold.models.grid.surrogate.local_weights import HOLDS_BUS, Weights
from voltfold.models.grid.training.growing import linear_only
from voltfold.models.grid.training.vectors import Vectors

LEAD_RATE = W_RATE + 1
# The hidden states after w. Each starts as a lag of one signal, by so many seconds; the lead angle
# starts with no input. Those that follow w are the governor's.
LAGS = ((None, 0.1), (W, 0.5), (DV, 0.5), (DQ, 0.05), (W, 3.0))
STATE_SIZE = 0.1  # about as far as the other states swing, as step control treats all alike
# What each unit starts out on, and how sharply it bends. Those on w belong to the rotor side. A
# governor at its limit has a kink at rest, and outages and load steps meet that at unlike scales.
UNITS = ((W, 1), (W, 4), (W, 16), (DP, 1), (DV, 1), (DQ, 1), (DP, 1), (DE, 1), (DV, 3))


class Freedom(Enum):
    """What a fit may change. A model that is still too small would bend the impedances to fit."""

    FORM = "within the machine form"
    IMPEDANCE = "with the impedances"
    ALL = "with all terms"


def with_machine_states(expert: Weights, signal_sizes: Reals) -> Weights:
    """The same behaviour, for an expert with w alone. `signal_sizes` is (source, signal)."""
    sources, rates, signals = expert["linear"].shape
    linear = np.pad(expert["linear"].numpy(), [(0, 0), (0, len(LAGS)), (0, len(LAGS))])
    holds_bus, each = expert[HOLDS_BUS].numpy() > 0, np.arange(sources)
    for k, (signal, lag_s) in enumerate(LAGS):
        linear[:, rates + k, signals + k] = -1 / lag_s
        if signal is None:
            linear[:, ANGLE_RATE, signals + k] = -1 / lag_s
        else:
            followed = np.where(holds_bus & (signal == DV), DE, signal)
            linear[each, rates + k, followed] = STATE_SIZE / signal_sizes[each, followed] / lag_s
    return expert | linear_only(linear)


def with_own_networks(weights: Weights, signal_sizes: Reals, rng: np.random.Generator) -> Weights:
    """The same behaviour, with a fresh network for each source."""
    sources, rates, signals = weights["linear"].shape
    units = len(UNITS)
    leading = [sharpness * np.eye(signals)[signal] for signal, sharpness in UNITS]
    directions = 0.2 * rng.standard_normal((sources, units, signals)) + leading
    arrays = {
        "gain": np.ones((sources, rates)),
        "input": directions * _links(rates)[1] / signal_sizes[:, None],
        "bias": rng.uniform(0.3, 0.7, (sources, units)) * rng.choice([-1, 1], (sources, units)),
        "code_input": np.zeros((sources, units, 0)),
        "output": np.zeros((sources, rates, units)),
    }
    return weights | {name: torch.tensor(array) for name, array in arrays.items()}


def directions(weights: Weights, freedom: Freedom) -> Reals:
    """(own parameter, direction): the moves that a fit may make in each source's parameters."""
    vectors, rates = Vectors(weights), weights["linear"].shape[1]
    size = vectors.of(weights)[0].shape[1]
    named = vectors.weights(torch.arange(size)[None], vectors.of(weights)[1])
    slot = {name: named[name][0].numpy() for name in ("expert", "impedance", "linear", "gain")}
    moves, free = np.eye(size), np.ones(size, dtype=bool)
    free[slot["gain"]], free[slot["impedance"]] = False, freedom is not Freedom.FORM
    if freedom is not Freedom.ALL:
        linear, inputs, outputs = _links(rates)
        free[slot["linear"]], tied = linear, [slot["linear"]]
        if weights["bias"].ndim > 1:
            free[named["input"][0]], free[named["output"][0]] = inputs, outputs
            tied.append(named["output"][0].numpy())
        if rates > LEAD_RATE:  # the angle of e is the rotor's plus the lead
            for rows in tied:
                moves[rows[ANGLE_RATE], rows[LEAD_RATE]] = 1
    return moves[:, free]


def _links(rates: int) -> tuple[Flags, Flags, Flags]:
    """Which linear terms, network inputs and network outputs the form has."""
    on_rotor = [True, *(signal == W for signal, _ in LAGS[: rates - LEAD_RATE])]
    rotor_rates = np.array([False, False, *on_rotor])
    # Without a governor, the rotor's units may bend the droop itself, as an inverter's limits do.
    rotor_signals = np.array([rates == LEAD_RATE, False, False, False, *on_rotor])
    field_signals = np.array([True] * (W + 1) + [not rotor for rotor in on_rotor[1:]])
    rotor_units = np.array([signal == W for signal, _ in UNITS])
    linear = np.where(rotor_rates[:, None], rotor_signals, field_signals)
    outputs = rotor_rates[:, None] == rotor_units
    linear[ANGLE_RATE] = outputs[ANGLE_RATE] = False
    return linear, np.where(rotor_units[:, None], rotor_signals, field_signals), outputs
