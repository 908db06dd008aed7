"""The kinds of inverter: a droop, and neural droops of growing size for what no physics covers."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from voltfold.grid_cases.devices.learned.neural_droop import (
    ANGLE_RATE,
    DE,
    DP,
    DQ,
    DV,
    MAGNITUDE_RATE,
    MEASURED_SIGNALS,
    VOLTAGE_RATES,
    W_RATE,
    W,
    output_weights_for,
)
from voltfold.grid_cases.devices.unit import GENERATOR
from voltfold.models.grid.training.fitting.kind import Part, Prior, Site, Values, positive, same

# The hidden states after w each start as a lag of one signal, by so many seconds.
LAGS = (W, 0.5), (DV, 0.5), (DQ, 0.05), (W, 3.0)
STATE_SIZE = 0.1  # about as far as the other states swing, as step control treats all alike

_LOOPS = {
    "k_p": positive(15, 3, 1e-5, 1e4),
    "tau_p_s": positive(0.5, 2, 5e-3, 1e4),
    "k_q": positive(0.05, 2, 1e-6, 1e4),
    "tau_q_s": positive(1, 2, 5e-3, 1e4),
}
_REACTANCE = {"x_share": positive(1, 0.7, 1e-2, 100)}  # of the one that the events show

DROOP = Part(
    GENERATOR,
    "droop",
    "droop inverter",
    _LOOPS | _REACTANCE,
    lambda c, site: same(*_LOOPS)(c, site) | {"x_pu": c.x_share * abs(site.impedance)},
)


def _neural_droop(states: int, c: SimpleNamespace, site: Site) -> Values:
    """The coordinates are for signals that swing by about 1, and rates as large as the droop's."""
    dp, dq, dv, w = site.swings
    sizes = np.array([dp, dq, dv, dv, w, *[STATE_SIZE] * len(LAGS)])[: MEASURED_SIGNALS + states]
    jacobian = np.zeros((len(c.k_p), VOLTAGE_RATES + states, len(sizes)))
    jacobian[:, MAGNITUDE_RATE, DQ], jacobian[:, MAGNITUDE_RATE, DE] = (
        -c.k_q / c.tau_q_s,
        -1 / c.tau_q_s,
    )
    if states:
        jacobian[:, W_RATE, DP], jacobian[:, W_RATE, W] = -c.k_p / c.tau_p_s, -1 / c.tau_p_s
        jacobian[:, ANGLE_RATE, W] = 1
    else:
        jacobian[:, ANGLE_RATE, DP] = -c.k_p
    for k, (signal, lag_s) in enumerate(LAGS[: max(states - 1, 0)], 1):
        followed = DE if signal == DV and not site.impedance else signal
        jacobian[:, W_RATE + k, followed] = STATE_SIZE / sizes[followed] / lag_s
        jacobian[:, W_RATE + k, W + k] = -1 / lag_s
    rates = (np.abs(jacobian) @ sizes)[..., None]
    per_size = 1 / sizes * (np.arange(len(sizes)) != DV if not site.impedance else 1)  # dv is de
    is_open = jacobian[0] == 0  # the droop's own terms are fitted as its parameters
    is_open[W_RATE + 1 :] = True
    by_neuron = rates * c.by_neuron
    if states == 1:  # these would only redefine w
        is_open[ANGLE_RATE, [DV, DE]], by_neuron[:, ANGLE_RATE] = False, 0
    hidden = np.concatenate([c.inputs * per_size, c.biases[..., None]], axis=-1)
    jacobian += rates * c.linear * per_size * is_open
    return {
        "r_pu": c.r_share * abs(site.impedance),
        "x_pu": c.x_share * abs(site.impedance),
        "hidden_weights": hidden,
        "output_weights": output_weights_for(jacobian, hidden, by_neuron),
    }


def _neural_part(states: int, neurons: int) -> Part:
    signals, rates = MEASURED_SIGNALS + states, VOLTAGE_RATES + states
    loops = {name: prior for name, prior in _LOOPS.items() if states or name != "tau_p_s"}
    weights = {
        "r_share": Prior(0, 0.1),
        "linear": Prior(0, 0.5, shape=(rates, signals)),
        "inputs": Prior(0, 3, shape=(neurons, signals)),
        "biases": Prior(0, 2, shape=(neurons,)),
        "by_neuron": Prior(0, 0.5, shape=(rates, neurons)),
    }
    inertia = {0: " without inertia", 1: ""}.get(states, f" with {states} hidden states")
    words = f"neural droop{inertia}, {neurons} neurons" if neurons else f"linear model{inertia}"
    return Part(
        GENERATOR,
        "neural_droop",
        words,
        loops | _REACTANCE | weights,
        partial(_neural_droop, states),
    )


# By hidden states and neurons.
NEURAL_DROOPS = {
    size: _neural_part(*size)
    for size in ((0, 0), (0, 4), (0, 8), (1, 0), (1, 6), (1, 12), (1, 18), (5, 0), (5, 6))
}
