"""IEEE 421.5's rectifier regulation FEX, and the compound source that feeds a static exciter's."""

import math
from typing import Annotated

from pydantic import Field

from voltfold.grid_cases.devices.expressions import (
    Number,
    Phasor,
    is_zero,
    maximum,
    minimum,
    sqrt,
    where,
)
from voltfold.grid_cases.devices.model import (
    OPTIONAL,
    DeviceModel,
    Gain,
    OptionalGain,
    OptionalSigned,
    Signals,
)

ROOT_3 = math.sqrt(3)
# The load, as a share of the voltage, at which the first and the second mode of commutation end.
FIRST_MODE, SECOND_MODE = ROOT_3 / 4, 0.75
LEAST_SUPPLY_PU = 1e-3


def rectified(voltage: Number, load: Number) -> Number:
    """VE FEX, where the load is KC times the field current."""
    if is_zero(load):
        return voltage
    first = voltage - maximum(load, 0.0) / ROOT_3
    second = sqrt(maximum(0.75 * voltage * voltage - load * load, 0.0))
    third = maximum(ROOT_3 * (voltage - load), 0.0)
    heavy = where(load - SECOND_MODE * voltage, third, second)
    return where(load - FIRST_MODE * maximum(voltage, 0.0), heavy, first)


def unrectified(output: Number, load: Number) -> Number:
    """The voltage that `rectified` turns into this output."""
    if is_zero(load):
        return output
    first, third = output + maximum(load, 0.0) / ROOT_3, output / ROOT_3 + load
    second = sqrt((output * output + load * load) / 0.75)
    heavy = where(load - SECOND_MODE * third, third, second)
    return where(load - FIRST_MODE * maximum(first, 0.0), heavy, first)


class CompoundSource(DeviceModel):
    """VB, the most that a bridge fed from the terminal's voltage and current can give."""

    potential_gain: Gain = 6.0
    """KP."""
    potential_angle_degree: Annotated[float, Field(ge=-360, le=360), OPTIONAL] = 0.0
    current_gain: OptionalSigned = 0.0
    """KI."""
    source_x_pu: OptionalSigned = 0.0
    """XL."""
    commutation_pu: OptionalGain = 0.1
    """KC."""
    supply_max_pu: Annotated[float, Field(ge=LEAST_SUPPLY_PU, le=1e12)] = 8.0
    field_feedback_gain: OptionalGain = 1.0
    """KG, of the inner loop around the field voltage."""

    def bridge_supply(self, unit: Signals) -> Number:
        gain, angle_degree = Phasor(self.potential_gain, 0.0), self.potential_angle_degree
        if not is_zero(angle_degree):
            gain *= Phasor.at_angle(angle_degree * (math.pi / 180))
        by_current = (gain * self.source_x_pu + Phasor(self.current_gain, 0.0)) * Phasor(0.0, 1.0)
        voltage = (gain * unit.voltage + by_current * unit.current).magnitude
        supply = rectified(voltage, self.commutation_pu * unit.field_current)
        return minimum(maximum(supply, LEAST_SUPPLY_PU), self.supply_max_pu)
