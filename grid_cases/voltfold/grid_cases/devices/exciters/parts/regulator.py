"""The voltage regulator that the exciters share."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from voltfold.grid_cases.devices.blocks import lag, lead_lag, limited_lag, washout
from voltfold.grid_cases.devices.expressions import Number, clip, is_zero, maximum
from voltfold.grid_cases.devices.model import (
    OPTIONAL,
    Bound,
    DeviceModel,
    OptionalGain,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
    TimeConstant,
)

LoopGain = Annotated[float, Field(ge=1e-2, le=1e4)]


class Transducer(DeviceModel):
    """Senses the voltage, and compares it with the set point."""

    transducer_s: OptionalTimeConstant = 0.02
    reactive_droop_pu: Annotated[float, Field(ge=-1, le=1), OPTIONAL] = 0.0
    """The regulated voltage is the terminal's plus this times the reactive power."""

    states: ClassVar[dict[str, float]] = {"sensed": 2.0}

    def initialise_transducer(self, unit: Signals, error: Number) -> States:
        return States(sensed=self._regulated(unit), voltage_setpoint=self._regulated(unit) + error)

    def voltage_error(self, x: States, unit: Signals) -> tuple[Number, Rates]:
        """With the stabiliser's output."""
        sensed, sensing = lag(x.sensed, self._regulated(unit), self.transducer_s)
        return x.voltage_setpoint - sensed + unit.stabiliser_output, {"sensed": sensing}

    def _regulated(self, unit: Signals) -> Number:
        return unit.voltage.magnitude + self.reactive_droop_pu * unit.power.imag


class Regulator(Transducer):
    """A transducer, a lead-lag, an amplifier with a non-windup limit, and rate feedback."""

    lead_s: OptionalTimeConstant = 0.0
    lag_s: OptionalTimeConstant = 0.0
    avr_gain: LoopGain = 50.0
    amplifier_s: OptionalTimeConstant = 0.05
    output_min_pu: Bound = -6.0
    """The limits give way to a unit that starts beyond them."""
    output_max_pu: Bound = 6.0
    feedback_gain_s: OptionalGain = 0.0
    feedback_s: OptionalTimeConstant = 1.0

    states: ClassVar[dict[str, float]] = Transducer.states | {
        "lagged_error": 1.0,
        "amplifier": 30.0,
        "feedback": 10.0,
    }

    @model_validator(mode="after")
    def _feedback_has_a_lag(self) -> Self:
        if self.feedback_gain_s and not self.feedback_s:
            raise ValueError("with feedback_gain_s, feedback_s must be above 0")
        return self

    def initialise_regulator(self, unit: Signals, output: Number, fed_back: Number) -> States:
        error = output / self.avr_gain
        x = self.initialise_transducer(unit, error)
        x.lagged_error, x.amplifier, x.feedback = error, output, fed_back
        x.error_range = self._error_range(unit, error)
        x.low, x.high = self._output_range(unit, output)
        return x

    def limits(self, x: States, unit: Signals) -> tuple[Number, Number]:
        return x.low * self._supply(unit), x.high * self._supply(unit)

    def regulate(self, x: States, unit: Signals, fed_back: Number) -> tuple[Number, Rates]:
        """The amplifier's output."""
        error, rates = self.voltage_error(x, unit)
        feedback, rates["feedback"] = washout(
            x.feedback, fed_back, self.feedback_gain_s, self.feedback_s
        )
        error = clip(error - feedback, *x.error_range) if x.error_range else error - feedback
        shaped, rates["lagged_error"] = lead_lag(x.lagged_error, error, self.lead_s, self.lag_s)
        output, rates["amplifier"] = self._amplify(x, unit, self.avr_gain * shaped)
        return output, rates

    def _amplify(self, x: States, unit: Signals, demand: Number) -> tuple[Number, Number]:
        return limited_lag(x.amplifier, demand, self.amplifier_s, *self.limits(x, unit))

    def _error_range(self, unit: Signals, error: Number) -> tuple[Number, Number] | None:
        return None

    def _output_range(self, unit: Signals, output: Number) -> tuple[Number, Number]:
        return unit.limits(
            "VR", output / self._supply(unit), self.output_min_pu, self.output_max_pu
        )

    def _supply(self, unit: Signals) -> Number:
        """What the output's limits are multiplied by."""
        return 1.0


class ErrorLimitedRegulator(Regulator):
    """With VImin and VImax."""

    error_min_pu: Bound = -1.0
    error_max_pu: Bound = 1.0

    def _error_range(self, unit: Signals, error: Number) -> tuple[Number, Number]:
        return unit.limits("VI", error, self.error_min_pu, self.error_max_pu)


class GenericRegulator(Regulator):
    error_limit_pu: OptionalGain = 0.0
    """Of the voltage error, either way. 0 is no limit."""
    bus_fed_share: Annotated[float, Field(ge=0, le=1), OPTIONAL] = 0.0
    """With 1 the limits fall with the terminal voltage."""
    feedback_s: TimeConstant = 1.0

    def _error_range(self, unit: Signals, error: Number) -> tuple[Number, Number] | None:
        limit = maximum(self.error_limit_pu, maximum(error, -error))
        return None if is_zero(self.error_limit_pu) else (-limit, limit)

    def _supply(self, unit: Signals) -> Number:
        return 1.0 + self.bus_fed_share * (unit.voltage.magnitude - 1.0)
