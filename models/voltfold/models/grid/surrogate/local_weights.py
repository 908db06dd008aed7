"""The bus-local hybrid model's parameters, and how they fold into a `DeviceLaw`.

A source's rates are an expert plus a correction. The expert is the droop (or swing) equation

    tau_p dw/dt = -w - k_p dp,   d(angle)/dt = w,   tau_q d|e|/dt = -de - k_q dq

or, with no hidden state, d(angle)/dt = -k_p dp. The correction has linear terms in the directions
that the expert leaves open, and a network. Either all sources share that, conditioned on each
one's code, or each has its own, as unlike machines with many hidden states need.
The network has neither value nor slope at the operating point: the grid stays at rest, and the
correction cannot mimic the expert's parameters.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import (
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
)
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.surrogate.device_law import DeviceLaw

Weights = dict[str, Tensor]
# With a first axis over sources. `code` and `gain` together are the paper's z_a.
OWN = (
    "expert",  # (4,) z_e as rates, which may be zero: k_p/tau_p, 1/tau_p, k_q/tau_q, 1/tau_q
    "linear",  # (rate, signal)
    "impedance",  # (2,) r and x per unit of rating
    "code",  # (code,) shifts the network's units
    "gain",  # (rate,) scales its outputs
)
# With a first axis over sources only if each has its own network.
NETWORK = (
    "input",  # (unit, signal)
    "bias",  # (unit,)
    "code_input",  # (unit, code)
    "output",  # (rate, unit)
)
HOLDS_BUS = "holds_bus"  # (source,) 1 where the impedance is exactly 0; not trained


def activation(z: Tensor) -> Tensor:
    return z * (1 + z * z).rsqrt()


def _structure(hidden_states: int) -> tuple[Tensor, Tensor, Tensor]:
    """Where each expert parameter goes, the fixed slopes, and where linear corrections may go."""
    shape = VOLTAGE_RATES + hidden_states, MEASURED_SIGNALS + hidden_states
    expert, fixed = np.zeros((4, *shape)), np.zeros(shape)
    expert[2, MAGNITUDE_RATE, DQ] = expert[3, MAGNITUDE_RATE, DE] = -1
    if hidden_states:
        expert[0, W_RATE, DP] = expert[1, W_RATE, W] = -1
        fixed[ANGLE_RATE, W] = 1
    else:
        expert[0, ANGLE_RATE, DP] = -1
    open_slopes = (expert.sum(axis=0) == 0) & (fixed == 0)
    if hidden_states == 1:  # these would only redefine w
        open_slopes[ANGLE_RATE, [DV, DE]] = False
    elif hidden_states:  # the angle follows w, and whatever the other states pass on of it
        open_slopes[ANGLE_RATE, W] = True
    return torch.tensor(expert), torch.tensor(fixed), torch.tensor(open_slopes)


def own_and_shared(weights: Mapping[str, Tensor]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return (OWN, NETWORK) if weights["bias"].ndim == 1 else (OWN + NETWORK, ())


def _distinct(signals: int, holds_bus: Tensor) -> Tensor:
    """0 for a signal that repeats another: with no impedance, dv is de."""
    return 1 - holds_bus * (torch.arange(signals) == DV)


def source_slopes(source: Weights, holds_bus: Tensor) -> Tensor:
    """(rate, signal) of one source, at the operating point."""
    rates, signals = source["linear"].shape
    placing, fixed, open_slopes = _structure(rates - VOLTAGE_RATES)
    linear = source["linear"] * open_slopes * _distinct(signals, holds_bus)
    expert: Tensor = torch.tensordot(source["expert"], placing, 1)
    return fixed + expert + linear


def fold_source(source: Weights, holds_bus: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One source's impedance (r, x), hidden weights and output weights."""
    inputs = source["input"] * _distinct(source["linear"].shape[1], holds_bus)
    bias = source["bias"] + source["code_input"] @ source["code"]
    outputs = source["gain"][:, None] * source["output"]
    at_rest = outputs @ activation(bias)
    slope_at_rest = outputs @ ((1 + bias**2)[:, None] ** -1.5 * inputs)
    slopes = source_slopes(source, holds_bus)
    return (
        source["impedance"] * (1 - holds_bus),
        torch.cat([inputs, bias[:, None]], dim=1),
        torch.cat([slopes - slope_at_rest, -at_rest[:, None], outputs], dim=1),
    )


def fold(grid: Grid, weights: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """All sources' impedance on the grid's base, hidden weights and output weights."""
    if not grid.sources:
        law = DeviceLaw.frozen(0)
        return (
            torch.tensor(law.impedance_pu),
            torch.tensor(law.hidden_weights),
            torch.tensor(law.output_weights),
        )
    own, shared = ({name: weights[name] for name in names} for names in own_and_shared(weights))
    fold_each = torch.vmap(lambda own, holds_bus: fold_source(own | shared, holds_bus))
    parts, hidden, output = fold_each(own, weights[HOLDS_BUS])
    return torch.complex(parts[:, 0], parts[:, 1]) / torch.tensor(grid.ratings_pu), hidden, output


def device_law(grid: Grid, weights: Mapping[str, Tensor]) -> DeviceLaw:
    return DeviceLaw(*(part.detach().numpy() for part in fold(grid, weights)))


def expert_parameters(weights: Mapping[str, Tensor]) -> dict[str, Reals]:
    """Each (source,), per unit of rating. A loop that a source lacks has a huge time constant."""
    power, damping, reactive, recovery = weights["expert"].numpy().T
    with np.errstate(divide="ignore", invalid="ignore"):
        named = {"k_p": power, "k_q": reactive / recovery, "tau_q_s": 1 / recovery}
        if weights["linear"].shape[1] > VOLTAGE_RATES:
            named |= {"k_p": power / damping, "tau_p_s": 1 / damping}
    r_pu, x_pu = (weights["impedance"] * (1 - weights[HOLDS_BUS][:, None])).numpy().T
    return named | {"r_pu": r_pu, "x_pu": x_pu}
