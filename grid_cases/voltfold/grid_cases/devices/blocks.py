"""The blocks of a control diagram. One with a state returns its output and that state's rate.

An optional time constant of 0 bypasses its block, whose state is then dropped.
"""

from voltfold.grid_cases.devices.expressions import (
    Number,
    absolute,
    clip,
    inverse_sqrt,
    is_zero,
    maximum,
    minimum,
    sqrt,
    where,
)

# A state meets its limit as a lag of this length would. Stopping it dead would make its rate jump,
# and an adaptive integrator would reject several steps at each jump.
LIMIT_APPROACH_S = 0.01
# Likewise, logic that switches at a voltage does so over this band, or it could chatter for good.
SWITCHING_BAND_PU = 0.005
NO_LIMIT = 1e6
BUS_FREQUENCY_S = 1 / 30  # PSS/E's usual filter on a bus's frequency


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
    return clip(output, low, high), rate if is_zero(lag_s) else held_within(state, rate, low, high)


def held_within(state: Number, rate: Number, low: Number, high: Number) -> Number:
    """The rate of an integrator with a non-windup limit."""
    return minimum(held_above(state, rate, low), (high - state) / LIMIT_APPROACH_S)


def held_above(state: Number, rate: Number, low: Number) -> Number:
    return maximum(rate, (low - state) / LIMIT_APPROACH_S)


def limited_pi(
    state: Number, error: Number, gain: Number, gain_per_s: Number, low: Number, high: Number
) -> tuple[Number, Number]:
    """Kp + Ki / s. As in IEEE 421.5, the integrator stops while the output is at a limit."""
    output = clip(state + gain * error, low, high)
    return output, held_within(output, gain_per_s * error, low, high)


def rate_limit(given: Number) -> Number:
    """Its size. Files give it with either sign, and 0 for none."""
    return where(absolute(given), absolute(given), NO_LIMIT)


def deadband(signal: Number, low: Number, high: Number) -> Number:
    """How far it is beyond a band around 0. One of no width passes on the slope at 0."""
    low, high = minimum(low, 0.0), maximum(high, 0.0)
    return where(low - signal, signal - low, where(high - signal, 0.0, signal - high))


def ramp(voltage: Number, start: Number, end: Number) -> Number:
    """0 up to `start`, and 1 from `end` on."""
    return clip((voltage - start) / maximum(end - start, SWITCHING_BAND_PU), 0.0, 1.0)


def past(excess_pu: Number) -> Number:
    """From 0 to 1: whether a voltage is past a threshold."""
    return clip(excess_pu / SWITCHING_BAND_PU, 0.0, 1.0)


def saturation(flux: Number, knee: Number, gain: Number) -> Number:
    """The extra magnetising current B (flux - A)^2 above the knee A: quadratic saturation."""
    beyond = maximum(flux - knee, 0.0)
    return gain * beyond * beyond


def saturation_through(e1: Number, s1: Number, e2: Number, s2: Number) -> tuple[Number, Number]:
    """A and B from two points of S(E) = B (E - A)^2 / E. A 0 among them means no saturation."""
    if any(map(is_zero, (e1, s1, e2, s2))):
        return 0.0, 0.0
    slope = (sqrt(e2 * s2) - sqrt(e1 * s1)) / (e2 - e1)
    return where(slope, e1 - sqrt(e1 * s1) / slope, 0.0), where(slope, slope * slope, 0.0)


def check_saturation(e1: float, s1: float, e2: float, s2: float) -> None:
    if e1 and s1 and e2 and s2 and (e2 * s2 - e1 * s1) * (e2 - e1) <= 0:
        raise ValueError(
            f"saturation must rise with the voltage, but is {s1:g} at {e1:g} and {s2:g} at {e2:g}"
        )


def soft_sign(z: Number) -> Number:
    """z / sqrt(1 + z^2), the bounded activation of the learned models."""
    return z * inverse_sqrt(z * z + 1.0)
