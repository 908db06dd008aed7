"""Migrates the weights of a bus-local model of format 1, whose sources are all neural droops."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.learned.neural_droop import (
    ANGLE_RATE,
    DE,
    DP,
    DQ,
    DV,
    MAGNITUDE_RATE,
    W_RATE,
    NeuralDroop,
    W,
    resting_weights,
)
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.surrogate.weights import Weights, weights_of

_NETWORK = "input", "bias", "code_input", "output"  # shared by the sources, or one for each


def migrated(grid: Grid, stored: Mapping[str, Tensor]) -> Weights:
    arrays = {name: tensor.numpy() for name, tensor in stored.items()}
    shared = _NETWORK if arrays["bias"].ndim == 1 else ()
    units = [
        Unit(
            source.bus,
            source.rating_pu,
            _droop({n: a if n in shared else a[k] for n, a in arrays.items()}),
        )
        for k, source in enumerate(grid.sources)
    ]
    return weights_of(grid.assemble(units))


def _droop(own: Mapping[str, Reals]) -> NeuralDroop:
    rates, signals = own["linear"].shape
    distinct = 1 - own["holds_bus"] * (np.arange(signals) == DV)  # with no impedance, dv is de
    slopes = own["linear"] * distinct
    power, damping, slopes[MAGNITUDE_RATE, DQ], slopes[MAGNITUDE_RATE, DE] = -own["expert"]
    if rates == W_RATE:
        slopes[ANGLE_RATE, DP] = power
    else:
        slopes[W_RATE, [DP, W]] = power, damping
        slopes[ANGLE_RATE, W] += 1
    if rates == W_RATE + 1:
        slopes[ANGLE_RATE, [DV, DE, W]] = 0, 0, 1
    hidden = np.c_[own["input"] * distinct, own["bias"] + own["code_input"] @ own["code"]]
    output = resting_weights(slopes, hidden, own["gain"][:, None] * own["output"])
    r_pu, x_pu = (own["impedance"] * (1 - own["holds_bus"])).tolist()
    return NeuralDroop(
        r_pu=r_pu, x_pu=x_pu, hidden_weights=hidden.tolist(), output_weights=output.tolist()
    )
