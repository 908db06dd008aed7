"""A generic rotating exciter, after IEEE 421.5's DC1A and DC2A."""

from typing import Literal

from voltfold.grid_cases.devices.exciters.parts.regulator import GenericRegulator
from voltfold.grid_cases.devices.exciters.parts.rotating import RotatingExciter
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.model import (
    Gain,
    OptionalGain,
    TimeConstant,
)


class DcExciter(RotatingExciter, GenericRegulator):
    """TE dEfd/dt = VR - KE Efd - saturation, where VR is the regulator's output."""

    type: Literal["dc_exciter"] = "dc_exciter"
    feedback_s: TimeConstant = 1.0
    saturation_knee_pu: Gain = 2.0
    saturation_gain: OptionalGain = 0.0

    @property
    def _saturation_curve(self) -> tuple[Number, Number]:
        return self.saturation_knee_pu, self.saturation_gain
