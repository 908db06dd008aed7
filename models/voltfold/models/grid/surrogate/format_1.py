"""Migrates the weights of a bus-local model of format 1, whose sources are all neural droops."""

from collections.abc import Mapping

import numpy as np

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
    output_weights_for,
)
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.surrogate.weights import Weights, weights_of

_NETWORK = "input", "bias", "code_input", "output"  # shared by the sources, or one for each


def migrated(grid: Grid, arrays: Weights) -> Weights:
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
    jacobian = own["linear"] * distinct
    power, damping, jacobian[MAGNITUDE_RATE, DQ], jacobian[MAGNITUDE_RATE, DE] = -own["expert"]
    if rates == W_RATE:
        jacobian[ANGLE_RATE, DP] = power
    else:
        jacobian[W_RATE, [DP, W]] = power, damping
        jacobian[ANGLE_RATE, W] += 1
    if rates == W_RATE + 1:
        jacobian[ANGLE_RATE, [DV, DE, W]] = 0, 0, 1
    hidden = np.c_[own["input"] * distinct, own["bias"] + own["code_input"] @ own["code"]]
    output = output_weights_for(jacobian, hidden, own["gain"][:, None] * own["output"])
    r_pu, x_pu = (own["impedance"] * (1 - own["holds_bus"])).tolist()
    return NeuralDroop(
        r_pu=r_pu, x_pu=x_pu, hidden_weights=hidden.tolist(), output_weights=output.tolist()
    )
