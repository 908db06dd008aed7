"""PSS/E's IEEEST."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import lead_lag
from voltfold.grid_cases.devices.expressions import Number, is_zero
from voltfold.grid_cases.devices.model import (
    REMOTE_BUS,
    OptionalGain,
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    Signed,
    States,
)
from voltfold.grid_cases.devices.stabilisers.standard import (
    AT_A_BUS,
    SPEED,
    Input,
    StandardStabiliser,
)


class Ieeest(StandardStabiliser):
    """A filter, two lead-lags and a washout."""

    type: Literal["ieeest"] = "ieeest"
    mode: Input = SPEED
    """1 speed, 2 bus frequency, 3 power, 4 accelerating power, 5 voltage, 6 its rate."""
    a1_s: OptionalGain = 0.0
    """The filter is (1 + A5 s + A6 s^2) / ((1 + A1 s + A2 s^2) (1 + A3 s + A4 s^2))."""
    a2_s2: OptionalGain = 0.0
    a3_s: OptionalGain = 0.0
    a4_s2: OptionalGain = 0.0
    a5_s: OptionalSigned = 0.0
    a6_s2: OptionalSigned = 0.0
    lead_1_s: OptionalSigned = 0.2
    lag_1_s: OptionalTimeConstant = 0.05
    lead_2_s: OptionalSigned = 0.0
    lag_2_s: OptionalTimeConstant = 0.0
    gain: Signed = 10.0

    states: ClassVar[dict[str, float]] = StandardStabiliser.states | {
        **dict.fromkeys(("filter_1", "filter_2", "stage_1", "stage_2"), 0.1),
        **dict.fromkeys(("filter_1_rate", "filter_2_rate"), 3.0),
    }
    record: ClassVar[dict[str, str]] = {
        "ICS": "mode",
        "IB": REMOTE_BUS,
        "A1": "a1_s",
        "A2": "a2_s2",
        "A3": "a3_s",
        "A4": "a4_s2",
        "A5": "a5_s",
        "A6": "a6_s2",
        "T1": "lead_1_s",
        "T2": "lag_1_s",
        "T3": "lead_2_s",
        "T4": "lag_2_s",
        "T5": "washout_gain_s",
        "T6": "washout_s",
        "KS": "gain",
        "LSMAX": "output_max_pu",
        "LSMIN": "output_min_pu",
        "VCU": "cutoff_above_pu",
        "VCL": "cutoff_below_pu",
    }

    def rates(self, x: States, unit: Signals) -> Rates:
        rates, filtered = self.sensing(x, unit), [self.input(self.mode, x, unit)]
        for name, a, b in (
            ("filter_1", self.a1_s, self.a2_s2),
            ("filter_2", self.a3_s, self.a4_s2),
        ):
            filtered = _two_poles(getattr(x, name), getattr(x, f"{name}_rate"), filtered, a, b)
            rates[name], rates[f"{name}_rate"] = [*filtered, 0.0, 0.0][1:3]
        signal: Number = sum(
            k * y for k, y in zip((1, self.a5_s, self.a6_s2), filtered, strict=False)
        )
        signal, rates["stage_1"] = lead_lag(x.stage_1, signal, self.lead_1_s, self.lag_1_s)
        signal, rates["stage_2"] = lead_lag(x.stage_2, signal, self.lead_2_s, self.lag_2_s)
        signal, rates["washout"] = self.wash_out(x, self.gain * signal)
        unit.stabiliser_output = self.output(x, signal, unit.voltage.magnitude)
        return rates

    @property
    def reads_bus(self) -> bool:
        return self.mode in AT_A_BUS


def _two_poles(
    state: Number, rate: Number, signal: list[Number], a: Number, b: Number
) -> list[Number]:
    """1 / (1 + a s + b s^2). Signal and output are lists of a value and its known derivatives."""
    if is_zero(a) and is_zero(b):
        return signal
    output = [state] if is_zero(b) else [state, rate]
    for k, each in enumerate(signal):
        rest = each - output[k]
        output.append(rest / a if is_zero(b) else (rest - a * output[k + 1]) / b)
    return output
