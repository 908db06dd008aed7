"""PSS/E's ESST4B."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from voltfold.grid_cases.devices.blocks import lag, limited_pi
from voltfold.grid_cases.devices.exciters.parts.rectifier import CompoundSource
from voltfold.grid_cases.devices.exciters.parts.regulator import Transducer
from voltfold.grid_cases.devices.expressions import Number, clip, is_zero
from voltfold.grid_cases.devices.model import (
    Bound,
    OptionalGain,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
)


class Esst4b(Transducer, CompoundSource):
    """IEEE 421.5's type ST4B: a compound-source exciter with two PI regulators in cascade."""

    type: Literal["esst4b"] = "esst4b"
    avr_gain: OptionalGain = 4.0
    integral_gain_per_s: OptionalGain = 4.0
    output_min_pu: Bound = -1.0
    output_max_pu: Bound = 1.0
    amplifier_s: OptionalTimeConstant = 0.02
    inner_gain: OptionalGain = 1.0
    inner_integral_gain_per_s: OptionalGain = 0.0
    inner_min_pu: Bound = -1.0
    inner_max_pu: Bound = 1.0
    field_feedback_gain: OptionalGain = 0.0

    states: ClassVar[dict[str, float]] = Transducer.states | dict.fromkeys(
        ("integral", "amplifier", "inner_integral"), 3.0
    )
    record: ClassVar[dict[str, str]] = {
        "TR": "transducer_s",
        "KPR": "avr_gain",
        "KIR": "integral_gain_per_s",
        "VRMAX": "output_max_pu",
        "VRMIN": "output_min_pu",
        "TA": "amplifier_s",
        "KPM": "inner_gain",
        "KIM": "inner_integral_gain_per_s",
        "VMMAX": "inner_max_pu",
        "VMMIN": "inner_min_pu",
        "KG": "field_feedback_gain",
        "KP": "potential_gain",
        "KI": "current_gain",
        "VBMAX": "supply_max_pu",
        "KC": "commutation_pu",
        "XL": "source_x_pu",
        "THETAP": "potential_angle_degree",
    }

    @model_validator(mode="after")
    def _regulates(self) -> Self:
        outer = self.avr_gain or self.integral_gain_per_s
        if not (outer and (self.inner_gain or self.inner_integral_gain_per_s)):
            raise ValueError("each regulator needs a proportional or an integral gain")
        return self

    def initialise(self, unit: Signals) -> States:
        inner = unit.field_voltage / self.bridge_supply(unit)
        inner_error = _steady_error(inner, self.inner_gain, self.inner_integral_gain_per_s)
        output = inner_error + self.field_feedback_gain * unit.field_voltage
        error = _steady_error(output, self.avr_gain, self.integral_gain_per_s)
        x = self.initialise_transducer(unit, error)
        x.integral, x.amplifier, x.inner_integral = output, output, inner
        x.range = unit.limits("VR", output, self.output_min_pu, self.output_max_pu)
        x.inner_range = unit.limits("VM", inner, self.inner_min_pu, self.inner_max_pu)
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        (error, rates), supply = self.voltage_error(x, unit), self.bridge_supply(unit)
        outer_gains = self.avr_gain, self.integral_gain_per_s
        inner_gains = self.inner_gain, self.inner_integral_gain_per_s
        integral = 0.0 if is_zero(outer_gains[1]) else x.integral
        inner_integral = 0.0 if is_zero(inner_gains[1]) else x.inner_integral
        output, rates["integral"] = limited_pi(integral, error, *outer_gains, *x.range)
        demand, rates["amplifier"] = lag(x.amplifier, output, self.amplifier_s)
        # The inner loop is algebraic.
        loop_gain = self.inner_gain * self.field_feedback_gain * supply
        inner = (inner_integral + self.inner_gain * demand) / (1.0 + loop_gain)
        unit.field_voltage = supply * clip(inner, *x.inner_range)
        inner_error = demand - self.field_feedback_gain * unit.field_voltage
        rates["inner_integral"] = limited_pi(
            inner_integral, inner_error, *inner_gains, *x.inner_range
        )[1]
        return rates


def _steady_error(output: Number, gain: Number, integral_gain: Number) -> Number:
    return output / gain if is_zero(integral_gain) else 0.0
