"""The voltage regulator that the generic exciters share."""

from typing import Annotated, ClassVar

from pydantic import Field

from voltfold.grid_cases.devices.blocks import lag, lead_lag, limited_lag, washout
from voltfold.grid_cases.devices.expressions import Number, clip, is_zero, maximum, minimum
from voltfold.grid_cases.devices.model import (
    OPTIONAL,
    DeviceModel,
    Gain,
    OptionalGain,
    OptionalTimeConstant,
    Rates,
    Signals,
    Signed,
    States,
    TimeConstant,
)


class VoltageRegulator(DeviceModel):
    """A transducer, a lead-lag, an amplifier with a non-windup limit, and rate feedback."""

    transducer_s: OptionalTimeConstant = 0.02
    reactive_droop_pu: Annotated[float, Field(ge=-1, le=1), OPTIONAL] = 0.0
    """The regulated voltage is the terminal's plus this times the reactive power."""
    error_limit_pu: OptionalGain = 0.0
    """Of the voltage error, either way. 0 is no limit."""
    lead_s: OptionalTimeConstant = 0.0
    lag_s: OptionalTimeConstant = 0.0
    avr_gain: Annotated[float, Field(ge=1e-2, le=1e4)] = 50.0
    amplifier_s: OptionalTimeConstant = 0.05
    output_min_pu: Signed = -6.0
    """The limits give way to a unit that starts beyond them."""
    output_max_pu: Signed = 6.0
    bus_fed_share: Annotated[float, Field(ge=0, le=1), OPTIONAL] = 0.0
    """With 1 the limits fall with the terminal voltage."""
    feedback_gain_s: Annotated[Gain, OPTIONAL] = 0.0
    feedback_s: TimeConstant = 1.0

    states: ClassVar[dict[str, float]] = {
        "sensed": 2.0,
        "lagged_error": 1.0,
        "amplifier": 30.0,
        "feedback": 10.0,
    }

    def initialise_regulator(self, unit: Signals, output: Number) -> States:
        error, supply = output / self.avr_gain, self._supply(unit)
        return States(
            sensed=self._regulated(unit),
            lagged_error=error,
            amplifier=output,
            feedback=unit.field_voltage,
            voltage_setpoint=self._regulated(unit) + error,
            error_limit=maximum(self.error_limit_pu, maximum(error, -error)),
            low=minimum(self.output_min_pu, output / supply),
            high=maximum(self.output_max_pu, output / supply),
        )

    def limits(self, x: States, unit: Signals) -> tuple[Number, Number]:
        return x.low * self._supply(unit), x.high * self._supply(unit)

    def regulate(self, x: States, unit: Signals, field_voltage: Number) -> tuple[Number, Rates]:
        """The amplifier's output."""
        sensed, sensing = lag(x.sensed, self._regulated(unit), self.transducer_s)
        feedback, feeding = washout(
            x.feedback, field_voltage, self.feedback_gain_s, self.feedback_s
        )
        error = x.voltage_setpoint - sensed + unit.stabiliser_output - feedback
        if not is_zero(self.error_limit_pu):
            error = clip(error, -x.error_limit, x.error_limit)
        shaped, shaping = lead_lag(x.lagged_error, error, self.lead_s, self.lag_s)
        output, amplifying = limited_lag(
            x.amplifier, self.avr_gain * shaped, self.amplifier_s, *self.limits(x, unit)
        )
        rates = sensing, shaping, amplifying, feeding
        return output, dict(zip(VoltageRegulator.states, rates, strict=True))

    def _regulated(self, unit: Signals) -> Number:
        return unit.voltage.magnitude + self.reactive_droop_pu * unit.power.imag

    def _supply(self, unit: Signals) -> Number:
        return 1.0 + self.bus_fed_share * (unit.voltage.magnitude - 1.0)
