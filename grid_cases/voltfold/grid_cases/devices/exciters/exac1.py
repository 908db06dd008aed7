"""PSS/E's EXAC1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import held_above
from voltfold.grid_cases.devices.exciters.parts.rectifier import rectified, unrectified
from voltfold.grid_cases.devices.exciters.parts.regulator import Regulator
from voltfold.grid_cases.devices.exciters.parts.rotating import (
    SATURATION_POINTS,
    StandardRotatingExciter,
)
from voltfold.grid_cases.devices.expressions import Number, minimum
from voltfold.grid_cases.devices.model import OptionalGain, Rates, Signals, States


class Exac1(StandardRotatingExciter):
    """IEEE's type AC1 of 1981: an alternator with diodes, and feedback from its field current."""

    type: Literal["exac1"] = "exac1"
    commutation_pu: OptionalGain = 0.2
    """KC."""
    demagnetising_pu: OptionalGain = 0.4
    """KD."""

    states: ClassVar[dict[str, float]] = Regulator.states | {"alternator": 10.0}
    record: ClassVar[dict[str, str]] = {
        "TR": "transducer_s",
        "TB": "lag_s",
        "TC": "lead_s",
        "KA": "avr_gain",
        "TA": "amplifier_s",
        "VRMAX": "output_max_pu",
        "VRMIN": "output_min_pu",
        "TE": "exciter_s",
        "KF": "feedback_gain_s",
        "TF": "feedback_s",
        "KC": "commutation_pu",
        "KD": "demagnetising_pu",
        "KE": "exciter_constant",
        **SATURATION_POINTS,
    }

    def initialise(self, unit: Signals) -> States:
        voltage = unrectified(unit.field_voltage, self.commutation_pu * unit.field_current)
        current = self._alternator_current(voltage, unit)
        x = self.initialise_regulator(unit, current, current)
        x.alternator, x.floor = voltage, minimum(voltage, 0.0)
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        output = rectified(x.alternator, self.commutation_pu * unit.field_current)
        unit.field_voltage = output * self._speed_factor(unit)
        current = self._alternator_current(x.alternator, unit)
        drive, rates = self.regulate(x, unit, current)
        rise = (drive - current) / self.exciter_s
        return rates | {"alternator": held_above(x.alternator, rise, x.floor)}

    def _alternator_current(self, voltage: Number, unit: Signals) -> Number:
        """VFE."""
        own = self._excitation(voltage, self.exciter_constant)
        return own + self.demagnetising_pu * unit.field_current
