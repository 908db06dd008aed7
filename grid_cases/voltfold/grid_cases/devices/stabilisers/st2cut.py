"""PSS/E's ST2CUT."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import lag, lead_lag
from voltfold.grid_cases.devices.model import (
    REMOTE_BUS,
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
)
from voltfold.grid_cases.devices.stabilisers.standard import (
    AT_A_BUS,
    NOTHING,
    SPEED,
    Input,
    StandardStabiliser,
)


class St2cut(StandardStabiliser):
    """Two inputs, a washout and three lead-lags. Its cut-off is on the voltage's change."""

    type: Literal["st2cut"] = "st2cut"
    mode_1: Input = SPEED
    """0 none, 1 speed, 2 bus frequency, 3 power, 4 accelerating power, 5 voltage, 6 its rate."""
    gain_1: OptionalSigned = 10.0
    transducer_1_s: OptionalTimeConstant = 0.0
    mode_2: Input = NOTHING
    gain_2: OptionalSigned = 0.0
    transducer_2_s: OptionalTimeConstant = 0.0
    lead_1_s: OptionalSigned = 0.2
    lag_1_s: OptionalTimeConstant = 0.05
    lead_2_s: OptionalSigned = 0.0
    lag_2_s: OptionalTimeConstant = 0.0
    lead_3_s: OptionalSigned = 0.0
    lag_3_s: OptionalTimeConstant = 0.0

    states: ClassVar[dict[str, float]] = StandardStabiliser.states | {
        **dict.fromkeys(("sensed_1", "sensed_2", "stage_1"), 1.0),
        "stage_2": 3.0,
        "stage_3": 10.0,
    }
    record: ClassVar[dict[str, str]] = {
        "IC1": "mode_1",
        "IB1": REMOTE_BUS,
        "IC2": "mode_2",
        "IB2": REMOTE_BUS,
        "K1": "gain_1",
        "K2": "gain_2",
        "T1": "transducer_1_s",
        "T2": "transducer_2_s",
        "T3": "washout_gain_s",
        "T4": "washout_s",
        "T5": "lead_1_s",
        "T6": "lag_1_s",
        "T7": "lead_2_s",
        "T8": "lag_2_s",
        "T9": "lead_3_s",
        "T10": "lag_3_s",
        "LSMAX": "output_max_pu",
        "LSMIN": "output_min_pu",
        "VCU": "cutoff_above_pu",
        "VCL": "cutoff_below_pu",
    }

    def rates(self, x: States, unit: Signals) -> Rates:
        rates = self.sensing(x, unit)
        first = self.gain_1 * self.input(self.mode_1, x, unit)
        second = self.gain_2 * self.input(self.mode_2, x, unit)
        first, rates["sensed_1"] = lag(x.sensed_1, first, self.transducer_1_s)
        second, rates["sensed_2"] = lag(x.sensed_2, second, self.transducer_2_s)
        signal, rates["washout"] = self.wash_out(x, first + second)
        signal, rates["stage_1"] = lead_lag(x.stage_1, signal, self.lead_1_s, self.lag_1_s)
        signal, rates["stage_2"] = lead_lag(x.stage_2, signal, self.lead_2_s, self.lag_2_s)
        signal, rates["stage_3"] = lead_lag(x.stage_3, signal, self.lead_3_s, self.lag_3_s)
        unit.stabiliser_output = self.output(x, signal, unit.dv)
        return rates

    @property
    def reads_bus(self) -> bool:
        return self.mode_1 in AT_A_BUS or self.mode_2 in AT_A_BUS
