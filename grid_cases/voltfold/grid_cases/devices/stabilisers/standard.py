"""What PSS/E's stabilisers share: the choice of input, the washout, and the output's limits."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from voltfold.grid_cases.devices.blocks import BUS_FREQUENCY_S, lag, washout
from voltfold.grid_cases.devices.expressions import Number, Phasor, clip, is_zero, where
from voltfold.grid_cases.devices.model import (
    SWITCH,
    Bound,
    DeviceModel,
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
)

NOTHING, SPEED, FREQUENCY, POWER, ACCELERATING_POWER, VOLTAGE, VOLTAGE_RATE = range(7)
AT_A_BUS = FREQUENCY, VOLTAGE, VOLTAGE_RATE
Input = Annotated[int, Field(ge=NOTHING, le=VOLTAGE_RATE), SWITCH]
# A bus's voltage jumps at an event, so its angle and magnitude are differentiated through a lag.
_LAGGED = "lagged_re", "lagged_im", "lagged_magnitude"


class StandardStabiliser(DeviceModel):
    washout_gain_s: OptionalTimeConstant = 10.0
    """The washout is s times this over 1 + s washout_s. With 0 its numerator is 1."""
    washout_s: OptionalTimeConstant = 10.0
    output_min_pu: Bound = -0.1
    output_max_pu: Bound = 0.1
    cutoff_above_pu: OptionalSigned = 0.0
    """The output is 0 at a terminal voltage beyond this or the next. 0 is no such limit."""
    cutoff_below_pu: OptionalSigned = 0.0

    states: ClassVar[dict[str, float]] = dict.fromkeys((*_LAGGED, "washout"), 1.0)

    @model_validator(mode="after")
    def _washout_has_a_lag(self) -> Self:
        if self.washout_gain_s and not self.washout_s:
            raise ValueError("with washout_gain_s, washout_s must be above 0")
        return self

    def initialise(self, unit: Signals) -> States:
        x = States(**dict.fromkeys(self.states, 0.0))
        x.lagged_re, x.lagged_im = unit.voltage.real, unit.voltage.imag
        x.lagged_magnitude = unit.voltage.magnitude
        x.range = unit.limits("VS", 0.0, self.output_min_pu, self.output_max_pu)
        return x

    def input(self, mode: int, x: States, unit: Signals) -> Number:
        """Less its value at the operating point."""
        power = unit.power.real - unit.start.power.real
        lagged, voltage = Phasor(x.lagged_re, x.lagged_im), unit.voltage
        lead_rad = (
            voltage.times_conjugate(lagged).imag * lagged.per_magnitude * voltage.per_magnitude
        )
        signals: dict[int, Number] = {
            NOTHING: 0.0,
            SPEED: unit.speed_pu,
            FREQUENCY: lead_rad / (BUS_FREQUENCY_S * unit.nominal_rad_s),
            POWER: power,
            ACCELERATING_POWER: unit.mechanical_power - unit.start.mechanical_power - power,
            VOLTAGE: unit.dv,
            VOLTAGE_RATE: (voltage.magnitude - x.lagged_magnitude) / BUS_FREQUENCY_S,
        }
        return signals[mode]

    def sensing(self, x: States, unit: Signals) -> Rates:
        """The rates of the states that `input` reads."""
        voltage = unit.voltage
        signals = voltage.real, voltage.imag, voltage.magnitude
        return {
            name: lag(getattr(x, name), signal, BUS_FREQUENCY_S)[1]
            for name, signal in zip(_LAGGED, signals, strict=True)
        }

    def wash_out(self, x: States, signal: Number) -> tuple[Number, Number]:
        if is_zero(self.washout_gain_s):
            return lag(x.washout, signal, self.washout_s)
        return washout(x.washout, signal, self.washout_gain_s, self.washout_s)

    def output(self, x: States, signal: Number, voltage: Number) -> Number:
        """`voltage` is what the cut-off compares."""
        signal = clip(signal, *x.range)
        if not is_zero(self.cutoff_above_pu):
            signal = where(self.cutoff_above_pu - voltage, signal, 0.0)
        if not is_zero(self.cutoff_below_pu):
            signal = where(voltage - self.cutoff_below_pu, signal, 0.0)
        return signal
