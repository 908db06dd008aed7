"""PSS/E's ESST3A."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import limited_lag
from voltfold.grid_cases.devices.exciters.parts.rectifier import CompoundSource
from voltfold.grid_cases.devices.exciters.parts.regulator import ErrorLimitedRegulator, LoopGain
from voltfold.grid_cases.devices.expressions import Number, clip, is_zero, maximum, minimum
from voltfold.grid_cases.devices.model import Bound, OptionalTimeConstant, Rates, Signals, States


class Esst3a(ErrorLimitedRegulator, CompoundSource):
    """IEEE 421.5's type ST3A: a compound-source exciter with an inner loop on the field voltage."""

    type: Literal["esst3a"] = "esst3a"
    feedback_s: OptionalTimeConstant = 0.0
    inner_gain: LoopGain = 8.0
    inner_s: OptionalTimeConstant = 0.4
    inner_min_pu: Bound = 0.0
    inner_max_pu: Bound = 1.0
    field_feedback_max_pu: Bound = 6.0

    states: ClassVar[dict[str, float]] = ErrorLimitedRegulator.states | {"inner": 3.0}
    record: ClassVar[dict[str, str]] = {
        "TR": "transducer_s",
        "VIMAX": "error_max_pu",
        "VIMIN": "error_min_pu",
        "KM": "inner_gain",
        "TC": "lead_s",
        "TB": "lag_s",
        "KA": "avr_gain",
        "TA": "amplifier_s",
        "VRMAX": "output_max_pu",
        "VRMIN": "output_min_pu",
        "KG": "field_feedback_gain",
        "KP": "potential_gain",
        "KI": "current_gain",
        "VBMAX": "supply_max_pu",
        "KC": "commutation_pu",
        "XL": "source_x_pu",
        "VGMAX": "field_feedback_max_pu",
        "THETAP": "potential_angle_degree",
        "TM": "inner_s",
        "VMMAX": "inner_max_pu",
        "VMMIN": "inner_min_pu",
    }

    def initialise(self, unit: Signals) -> States:
        inner = unit.field_voltage / self.bridge_supply(unit)
        output = inner / self.inner_gain + self._field_feedback(unit.field_voltage)
        x = self.initialise_regulator(unit, output, 0.0)
        x.inner, x.inner_range = (
            inner,
            unit.limits("VM", inner, self.inner_min_pu, self.inner_max_pu),
        )
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        (output, rates), supply = self.regulate(x, unit, 0.0), self.bridge_supply(unit)
        inner = x.inner
        if is_zero(self.inner_s):  # the inner loop is algebraic
            closed = output / (1.0 + self.inner_gain * self.field_feedback_gain * supply)
            inner = self.inner_gain * maximum(closed, output - self.field_feedback_max_pu)
        unit.field_voltage = supply * clip(inner, *x.inner_range)
        demand = self.inner_gain * (output - self._field_feedback(unit.field_voltage))
        return rates | {"inner": limited_lag(x.inner, demand, self.inner_s, *x.inner_range)[1]}

    def _field_feedback(self, field_voltage: Number) -> Number:
        return minimum(self.field_feedback_gain * field_voltage, self.field_feedback_max_pu)
