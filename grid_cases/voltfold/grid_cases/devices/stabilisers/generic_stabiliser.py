"""A generic stabiliser on speed and power, after IEEE 421.5's PSS1A."""

from typing import Annotated, ClassVar, Literal

from voltfold.grid_cases.devices.blocks import lead_lag, washout
from voltfold.grid_cases.devices.expressions import Number, clip
from voltfold.grid_cases.devices.model import (
    OPTIONAL,
    DeviceModel,
    Gain,
    OptionalTimeConstant,
    Rates,
    Signals,
    Signed,
    States,
    TimeConstant,
)


class GenericStabiliser(DeviceModel):
    """A washout, up to three lead-lags and a limit."""

    type: Literal["generic_stabiliser"] = "generic_stabiliser"
    speed_gain: Annotated[Signed, OPTIONAL] = 10.0
    power_gain: Annotated[Signed, OPTIONAL] = 0.0
    washout_s: TimeConstant = 10.0
    lead_1_s: OptionalTimeConstant = 0.2
    lag_1_s: OptionalTimeConstant = 0.05
    lead_2_s: OptionalTimeConstant = 0.0
    lag_2_s: OptionalTimeConstant = 0.0
    lead_3_s: OptionalTimeConstant = 0.0
    lag_3_s: OptionalTimeConstant = 0.0
    limit_pu: Gain = 0.1

    states: ClassVar[dict[str, float]] = {
        "washout": 1.0,
        "stage_1": 1.0,
        "stage_2": 3.0,
        "stage_3": 10.0,
    }

    def initialise(self, unit: Signals) -> States:
        return States(washout=self._input(unit), stage_1=0.0, stage_2=0.0, stage_3=0.0)

    def rates(self, x: States, unit: Signals) -> Rates:
        signal, washing = washout(x.washout, self._input(unit), self.washout_s, self.washout_s)
        signal, first = lead_lag(x.stage_1, signal, self.lead_1_s, self.lag_1_s)
        signal, second = lead_lag(x.stage_2, signal, self.lead_2_s, self.lag_2_s)
        signal, third = lead_lag(x.stage_3, signal, self.lead_3_s, self.lag_3_s)
        unit.stabiliser_output = clip(signal, -self.limit_pu, self.limit_pu)
        return {"washout": washing, "stage_1": first, "stage_2": second, "stage_3": third}

    def _input(self, unit: Signals) -> Number:
        return self.speed_gain * unit.speed_pu + self.power_gain * unit.power.real
