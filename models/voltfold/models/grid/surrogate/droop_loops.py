"""The droop parameters that a neural droop's weights stand for.

A loop that it learned as a droop alone, tau dx/dt = -x - k input, has both. The terms of any other
were fitted for one k, and nothing says how they would change with it; but the whole rate of the
speed scales with 1 / tau, and that of the angle of a unit without inertia scales with k.
"""

from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.devices.learned.neural_droop import (
    ANGLE_RATE,
    DE,
    DP,
    DQ,
    MAGNITUDE_RATE,
    W_RATE,
    NeuralDroop,
    W,
)

NEGLIGIBLE_SHARE = 0.01  # of the droop's terms, over the validated signals
SLOWEST_PER_S = 1e-4


class Scaling(NamedTuple):
    """A multiple m of a unit's `value` multiplies the numbers at `places` by m ** `power`."""

    value: float
    places: Indices
    power: int | Indices


def loop_scalings(droop: NeuralDroop, reach: Reals) -> dict[str, Scaling]:
    """`reach` is how far each signal was validated. Places are among the output weights."""
    weights, signals = np.array(droop.output_weights), len(reach)
    hidden = np.array(droop.hidden_weights).reshape(-1, signals + 1)
    neuron_slopes = hidden[:, :-1] * (1 + hidden[:, -1:] ** 2) ** -1.5
    slopes = weights[:, :signals] + weights[:, signals + 1 :] @ neuron_slopes
    places = np.arange(weights.size).reshape(weights.shape)
    # The constant is 1, and no neuron exceeds that.
    terms = np.abs(weights) * np.r_[reach, np.ones(weights.shape[1] - signals)]

    def only(rate: int, *inputs: int) -> bool:
        """Whether the rate follows from these signals alone, and linearly."""
        own = terms[rate, list(inputs)].sum()
        return bool(terms[rate].sum() - own < NEGLIGIBLE_SHARE * own)

    found, loops = {}, [("k_q", "tau_q_s", MAGNITUDE_RATE, DQ, DE)]
    if signals > W and only(ANGLE_RATE, W):
        loops.append(("k_p", "tau_p_s", W_RATE, DP, W))
    elif signals == W and slopes[ANGLE_RATE, DP] < 0:
        found["k_p"] = Scaling(-slopes[ANGLE_RATE, DP], places[ANGLE_RATE], 1)
    for gain, time_constant, rate, drive, state in loops:
        decay, is_plain = -slopes[rate, state], only(rate, drive, state)
        if decay > SLOWEST_PER_S and (is_plain or rate == W_RATE):
            found[time_constant] = Scaling(1 / decay, places[rate], -1)
        if decay > SLOWEST_PER_S and is_plain and slopes[rate, drive] < 0:
            found[gain] = Scaling(-slopes[rate, drive] / decay, places[rate, [drive]], 1)
    return found
