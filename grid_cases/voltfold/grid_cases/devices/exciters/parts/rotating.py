"""What exciters with a machine of their own share, be it a DC generator or an alternator."""

from typing import ClassVar, Self

from pydantic import model_validator

from voltfold.grid_cases.devices.blocks import check_saturation, saturation, saturation_through
from voltfold.grid_cases.devices.exciters.parts.regulator import Regulator
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.model import (
    OptionalGain,
    Rates,
    Signals,
    Signed,
    SpeedShare,
    States,
    TimeConstant,
)

SATURATION_POINTS = {
    "E1": "saturation_e1_pu",
    "SE(E1)": "saturation_at_e1",
    "E2": "saturation_e2_pu",
    "SE(E2)": "saturation_at_e2",
}


class RotatingExciter(Regulator):
    """TE dE/dt = VR - KE E - saturation, where VR is the regulator's output."""

    feedback_gain_s: OptionalGain = 0.06
    exciter_s: TimeConstant = 0.5
    exciter_constant: Signed = 1.0
    """KE. It is near 0 for a self-excited exciter."""
    speed_voltage_share: SpeedShare = 0.0
    """1 if its voltage rises with the speed of the shaft that drives it."""

    states: ClassVar[dict[str, float]] = Regulator.states | {"field_voltage": 10.0}

    def initialise(self, unit: Signals) -> States:
        voltage, constant = unit.field_voltage, self._constant(unit.field_voltage)
        x = self.initialise_regulator(unit, self._excitation(voltage, constant), voltage)
        x.field_voltage, x.constant = voltage, constant
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        unit.field_voltage = x.field_voltage * self._speed_factor(unit)
        output, rates = self.regulate(x, unit, x.field_voltage)
        rise = (output - self._excitation(x.field_voltage, x.constant)) / self.exciter_s
        return rates | {"field_voltage": rise}

    def _speed_factor(self, unit: Signals) -> Number:
        return 1.0 + self.speed_voltage_share * unit.speed_pu

    def _constant(self, field_voltage: Number) -> Number:
        """KE, for a unit that starts at this voltage."""
        return self.exciter_constant

    def _excitation(self, voltage: Number, constant: Number) -> Number:
        return constant * voltage + saturation(voltage, *self._saturation_curve)

    @property
    def _saturation_curve(self) -> tuple[Number, Number]:
        """Its knee and its gain."""
        raise NotImplementedError


class StandardRotatingExciter(RotatingExciter):
    """With saturation as PSS/E states it."""

    saturation_e1_pu: OptionalGain = 0.0
    """A 0 in either point is no saturation at all."""
    saturation_at_e1: OptionalGain = 0.0
    saturation_e2_pu: OptionalGain = 0.0
    saturation_at_e2: OptionalGain = 0.0

    @model_validator(mode="after")
    def _saturation_rises(self) -> Self:
        check_saturation(*(getattr(self, name) for name in SATURATION_POINTS.values()))
        return self

    @property
    def _saturation_curve(self) -> tuple[Number, Number]:
        return saturation_through(*(getattr(self, name) for name in SATURATION_POINTS.values()))
