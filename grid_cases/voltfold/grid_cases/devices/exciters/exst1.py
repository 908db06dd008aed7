"""PSS/E's EXST1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import lag, lead_lag, washout
from voltfold.grid_cases.devices.exciters.parts.regulator import ErrorLimitedRegulator
from voltfold.grid_cases.devices.expressions import Number, clip, is_zero
from voltfold.grid_cases.devices.model import OptionalGain, Rates, Signals, States


class Exst1(ErrorLimitedRegulator):
    """IEEE's type ST1 of 1981. The amplifier winds up; only the field voltage is limited."""

    type: Literal["exst1"] = "exst1"
    commutation_pu: OptionalGain = 0.0
    """KC. Both limits fall by this times the field current."""

    record: ClassVar[dict[str, str]] = {
        "TR": "transducer_s",
        "VIMAX": "error_max_pu",
        "VIMIN": "error_min_pu",
        "TC": "lead_s",
        "TB": "lag_s",
        "KA": "avr_gain",
        "TA": "amplifier_s",
        "VRMAX": "output_max_pu",
        "VRMIN": "output_min_pu",
        "KC": "commutation_pu",
        "KF": "feedback_gain_s",
        "TF": "feedback_s",
    }

    def initialise(self, unit: Signals) -> States:
        return self.initialise_regulator(unit, unit.field_voltage, unit.field_voltage)

    def rates(self, x: States, unit: Signals) -> Rates:
        fed_back = self._unlagged_output(x, unit) if is_zero(self.amplifier_s) else x.amplifier
        output, rates = self.regulate(x, unit, fed_back)
        drop = self.commutation_pu * unit.field_current
        unit.field_voltage = clip(output, *(limit - drop for limit in self.limits(x, unit)))
        return rates

    def _unlagged_output(self, x: States, unit: Signals) -> Number:
        """With TA = 0 the rate feedback closes an algebraic loop, which is linear up to VI."""

        def amplified(state: Number, error: Number) -> Number:
            return self.avr_gain * lead_lag(state, error, self.lead_s, self.lag_s)[0]

        def feedback(state: Number, output: Number) -> Number:
            return washout(state, output, self.feedback_gain_s, self.feedback_s)[0]

        error = self.voltage_error(x, unit)[0] - feedback(x.feedback, amplified(x.lagged_error, 0))
        error /= 1.0 + feedback(0.0, amplified(0.0, 1.0))
        return amplified(x.lagged_error, clip(error, *x.error_range))

    def _amplify(self, x: States, unit: Signals, demand: Number) -> tuple[Number, Number]:
        return lag(x.amplifier, demand, self.amplifier_s)

    def _output_range(self, unit: Signals, output: Number) -> tuple[Number, Number]:
        return super()._output_range(unit, output + self.commutation_pu * unit.field_current)

    def _supply(self, unit: Signals) -> Number:
        return unit.voltage.magnitude
