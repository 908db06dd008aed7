"""A generic static excitation system, after IEEE 421.5's ST1A."""

from typing import Literal

from voltfold.grid_cases.devices.exciters.parts.regulator import GenericRegulator
from voltfold.grid_cases.devices.expressions import clip
from voltfold.grid_cases.devices.model import Rates, Signals, States, TimeConstant


class StaticExciter(GenericRegulator):
    """The regulator's output is the field voltage."""

    type: Literal["static_exciter"] = "static_exciter"
    amplifier_s: TimeConstant = 0.05

    def initialise(self, unit: Signals) -> States:
        return self.initialise_regulator(unit, unit.field_voltage, unit.field_voltage)

    def rates(self, x: States, unit: Signals) -> Rates:
        unit.field_voltage = clip(x.amplifier, *self.limits(x, unit))
        return self.regulate(x, unit, unit.field_voltage)[1]
