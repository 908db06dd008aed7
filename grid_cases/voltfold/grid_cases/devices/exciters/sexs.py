"""PSS/E's SEXS."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import lead_lag, limited_lag
from voltfold.grid_cases.devices.exciters.parts.regulator import LoopGain, Transducer
from voltfold.grid_cases.devices.model import (
    Bound,
    Gain,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
)


class Sexs(Transducer):
    """A simplified excitation system: a lead-lag, and a gain with a lag and a non-windup limit."""

    type: Literal["sexs"] = "sexs"
    transducer_s: OptionalTimeConstant = 0.0
    lead_share: Gain = 0.1
    """TA / TB."""
    lag_s: OptionalTimeConstant = 10.0
    avr_gain: LoopGain = 100.0
    amplifier_s: OptionalTimeConstant = 0.1
    output_min_pu: Bound = 0.0
    output_max_pu: Bound = 5.0

    states: ClassVar[dict[str, float]] = Transducer.states | {"lagged_error": 1.0, "amplifier": 30}
    record: ClassVar[dict[str, str]] = {
        "TA/TB": "lead_share",
        "TB": "lag_s",
        "K": "avr_gain",
        "TE": "amplifier_s",
        "EMIN": "output_min_pu",
        "EMAX": "output_max_pu",
    }

    def initialise(self, unit: Signals) -> States:
        x = self.initialise_transducer(unit, unit.field_voltage / self.avr_gain)
        x.lagged_error, x.amplifier = unit.field_voltage / self.avr_gain, unit.field_voltage
        x.range = unit.limits("EFD", unit.field_voltage, self.output_min_pu, self.output_max_pu)
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        error, rates = self.voltage_error(x, unit)
        shaped, rates["lagged_error"] = lead_lag(
            x.lagged_error, error, self.lead_share * self.lag_s, self.lag_s
        )
        unit.field_voltage, rates["amplifier"] = limited_lag(
            x.amplifier, self.avr_gain * shaped, self.amplifier_s, *x.range
        )
        return rates
