"""A droop inverter whose two loops are bent by small neural networks."""

from typing import Literal

from voltfold.grid_cases.devices.blocks import soft_sign
from voltfold.grid_cases.devices.expressions import Number, inverse_sqrt
from voltfold.grid_cases.devices.learned.layers import product
from voltfold.grid_cases.devices.model import (
    Gain,
    GridFormingInverter,
    Rates,
    Signals,
    States,
    TimeConstant,
)

Neurons = tuple[tuple[float, float, float], ...]  # each one's steepness, bias and output weight


class LearnedDroop(GridFormingInverter):
    """tau_p dw/dt = -k_p (dp + f(dp)) - (w + g(w)), and d|e|/dt is linear in dp, dq and de.

    The bends f and g have neither value nor slope at zero, so they cannot stand in for k_p or
    tau_p. They scale with the loop's rates, as a real limiter does, so they hold for any of those.
    """

    type: Literal["learned_droop"] = "learned_droop"
    k_p: Gain
    tau_p_s: TimeConstant
    power_bend: Neurons
    speed_bend: Neurons
    voltage_slopes: tuple[float, float, float]

    @property
    def impedance_pu(self) -> complex:
        return 0j

    def rates(self, x: States, unit: Signals) -> Rates:
        [rise] = product((self.voltage_slopes,), [unit.dp, unit.dq, unit.de])
        braking = self.k_p * _bent(unit.dp, self.power_bend) + _bent(x.speed_rad_s, self.speed_bend)
        return self.steered(unit, rise, x.speed_rad_s) | {"speed_rad_s": braking / -self.tau_p_s}


def _bent(signal: Number, neurons: Neurons) -> Number:
    total = signal
    for steepness, bias, weight in neurons:
        root = inverse_sqrt(1.0 + bias * bias)
        tangent = bias * root + signal * (steepness * root * root * root)
        total = total + weight * (soft_sign(steepness * signal + bias) - tangent)
    return total
