"""A generic rotating exciter, after IEEE 421.5's DC1A and DC2A."""

from typing import Annotated, Literal

from pydantic import Field

from voltfold.grid_cases.devices.exciters.regulator import GenericRegulator
from voltfold.grid_cases.devices.exciters.rotating import RotatingExciter
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.model import (
    OPTIONAL,
    Gain,
    OptionalGain,
    Rates,
    Signals,
    States,
    TimeConstant,
)


class DcExciter(RotatingExciter, GenericRegulator):
    """TE dEfd/dt = VR - KE Efd - saturation, where VR is the regulator's output."""

    type: Literal["dc_exciter"] = "dc_exciter"
    feedback_s: TimeConstant = 1.0
    saturation_knee_pu: Gain = 2.0
    saturation_gain: OptionalGain = 0.0
    speed_voltage_share: Annotated[float, Field(ge=-1, le=2), OPTIONAL] = 0.0
    """1 if its voltage rises with the speed of the shaft that drives it."""

    def rates(self, x: States, unit: Signals) -> Rates:
        rates = super().rates(x, unit)
        unit.field_voltage *= 1.0 + self.speed_voltage_share * unit.speed_pu
        return rates

    @property
    def _saturation_curve(self) -> tuple[Number, Number]:
        return self.saturation_knee_pu, self.saturation_gain
