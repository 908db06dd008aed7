"""The blocks of a control diagram. One with a state returns its output and that state's rate.

An optional time constant of 0 bypasses its block, whose state is then dropped.
"""

from voltfold.grid_cases.devices.expressions import (
    Number,
    clip,
    inverse_sqrt,
    is_zero,
    maximum,
    minimum,
)

# A state meets its limit as a lag of this length would. Stopping it dead would make its rate jump,
# and an adaptive integrator would reject several steps at each jump.
LIMIT_APPROACH_S = 0.01


def lag(state: Number, signal: Number, lag_s: Number) -> tuple[Number, Number]:
    """1 / (1 + s T). In equilibrium the state is the signal."""
    return (signal, 0.0) if is_zero(lag_s) else (state, (signal - state) / lag_s)


def lead_lag(state: Number, signal: Number, lead_s: Number, lag_s: Number) -> tuple[Number, Number]:
    """(1 + s T_lead) / (1 + s T_lag). In equilibrium the state is the signal."""
    lagged, rate = lag(state, signal, lag_s)
    return lagged + lead_s * rate, rate


def washout(state: Number, signal: Number, gain_s: Number, lag_s: Number) -> tuple[Number, Number]:
    """s K / (1 + s T). In equilibrium the state is the signal."""
    _, rate = lag(state, signal, lag_s)
    return gain_s * rate, rate


def limited_lag(
    state: Number,
    signal: Number,
    lag_s: Number,
    low: Number,
    high: Number,
    fall_per_s: Number = 0.0,
    rise_per_s: Number = 0.0,
) -> tuple[Number, Number]:
    """A lag with a non-windup limit, and with limits on its rate unless they are 0."""
    output, rate = lag(state, signal, lag_s)
    rate = rate if is_zero(fall_per_s) else maximum(rate, -fall_per_s)
    rate = rate if is_zero(rise_per_s) else minimum(rate, rise_per_s)
    if not is_zero(lag_s):
        rate = clip(rate, (low - state) / LIMIT_APPROACH_S, (high - state) / LIMIT_APPROACH_S)
    return clip(output, low, high), rate


def saturation(flux: Number, knee: Number, gain: Number) -> Number:
    """The extra magnetising current B (flux - A)^2 above the knee A: quadratic saturation."""
    beyond = maximum(flux - knee, 0.0)
    return gain * beyond * beyond


def soft_sign(z: Number) -> Number:
    """z / sqrt(1 + z^2), the bounded activation of the learned models."""
    return z * inverse_sqrt(z * z + 1.0)
