"""A generic rotating exciter, after IEEE 421.5's DC1A and DC2A."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from voltfold.grid_cases.devices.blocks import saturation
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.model import (
    OPTIONAL,
    Gain,
    OptionalGain,
    Rates,
    Signals,
    Signed,
    States,
    TimeConstant,
)
from voltfold.grid_cases.devices.regulator import VoltageRegulator


class DcExciter(VoltageRegulator):
    """TE dEfd/dt = VR - KE Efd - saturation, where VR is the regulator's output."""

    type: Literal["dc_exciter"] = "dc_exciter"
    feedback_gain_s: OptionalGain = 0.06
    exciter_s: TimeConstant = 0.5
    exciter_constant: Signed = 1.0
    """KE. It is near 0 for a self-excited exciter."""
    saturation_knee_pu: Gain = 2.0
    saturation_gain: OptionalGain = 0.0
    speed_voltage_share: Annotated[float, Field(ge=-1, le=2), OPTIONAL] = 0.0
    """1 if its voltage rises with the speed of the shaft that drives it."""

    states: ClassVar[dict[str, float]] = VoltageRegulator.states | {"field_voltage": 10.0}

    def initialise(self, unit: Signals) -> States:
        x = self.initialise_regulator(unit, self._excitation(unit.field_voltage))
        x.field_voltage = unit.field_voltage
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        unit.field_voltage = x.field_voltage * (1.0 + self.speed_voltage_share * unit.speed_pu)
        output, rates = self.regulate(x, unit, x.field_voltage)
        rise = (output - self._excitation(x.field_voltage)) / self.exciter_s
        return rates | {"field_voltage": rise}

    def _excitation(self, field_voltage: Number) -> Number:
        extra = saturation(field_voltage, self.saturation_knee_pu, self.saturation_gain)
        return self.exciter_constant * field_voltage + extra
