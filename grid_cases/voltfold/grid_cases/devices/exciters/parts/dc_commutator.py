"""PSS/E's conventions for its DC exciters."""

from typing import Annotated

from voltfold.grid_cases.devices.blocks import NO_LIMIT
from voltfold.grid_cases.devices.exciters.parts.rotating import (
    SATURATION_POINTS,
    StandardRotatingExciter,
)
from voltfold.grid_cases.devices.expressions import Number, is_zero, maximum, where
from voltfold.grid_cases.devices.model import OPTIONAL, UNUSED, Bound, OptionalSigned, Signals

SELF_EXCITED_SHARE = 0.1  # of VRmax: the regulator's output once the field rheostat is set

DC_RECORD = {
    "TR": "transducer_s",
    "KA": "avr_gain",
    "TA": "amplifier_s",
    "TB": "lag_s",
    "TC": "lead_s",
    "VRMAX": "output_max_pu",
    "VRMIN": "output_min_pu",
    "KE": "exciter_constant",
    "TE": "exciter_s",
    "KF": "feedback_gain_s",
    "TF1": "feedback_s",
    "Switch": UNUSED,
    **SATURATION_POINTS,
}


class DcCommutatorExciter(StandardRotatingExciter):
    output_max_pu: Annotated[Bound, OPTIONAL] = 6.0
    """0 is no upper limit, and with it a lower one of 0 is none either."""
    exciter_constant: OptionalSigned = 1.0
    """KE. With 0 it is self-excited: KE is such that the regulator starts at a tenth of VRmax."""

    def _constant(self, field_voltage: Number) -> Number:
        if not is_zero(self.exciter_constant):
            return self.exciter_constant
        output = SELF_EXCITED_SHARE * self.output_max_pu
        return (output - self._excitation(field_voltage, 0.0)) / maximum(field_voltage, 0.1)

    def _output_range(self, unit: Signals, output: Number) -> tuple[Number, Number]:
        if not is_zero(self.output_max_pu):
            return super()._output_range(unit, output)
        low = where(-self.output_min_pu, self.output_min_pu, -NO_LIMIT)
        return unit.limits("VR", output / self._supply(unit), low, NO_LIMIT)
