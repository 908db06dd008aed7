"""PSS/E's IEEEG1."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from voltfold.grid_cases.devices.blocks import lag, lead_lag, limited_lag
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.governors.valve import ValveGovernor
from voltfold.grid_cases.devices.model import (
    SECOND_BUS,
    SECOND_ID,
    UNUSED,
    OptionalGain,
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
    TimeConstant,
)

_STAGES = "chest", "reheater", "crossover", "second_reheater"


class Ieeeg1(ValveGovernor):
    """IEEE's type 1 of 1981: a steam turbine of up to four stages, here on one shaft."""

    type: Literal["ieeeg1"] = "ieeeg1"
    speed_gain: OptionalGain = 20.0
    """K, which is 1 / R."""
    relay_s: OptionalTimeConstant = 0.0
    lead_s: OptionalTimeConstant = 0.0
    valve_s: TimeConstant = 0.2
    valve_rate_min_per_s: Annotated[float, Field(ge=-1e12, le=0)] = -1.0
    valve_rate_max_per_s: Annotated[float, Field(ge=0, le=1e12)] = 1.0
    chest_s: OptionalTimeConstant = 0.3
    chest_share: OptionalSigned = 0.3
    """Of the power, from the steam after the chest. The next three are alike."""
    reheater_s: OptionalTimeConstant = 7.0
    reheater_share: OptionalSigned = 0.7
    crossover_s: OptionalTimeConstant = 0.0
    crossover_share: OptionalSigned = 0.0
    second_reheater_s: OptionalTimeConstant = 0.0
    second_reheater_share: OptionalSigned = 0.0

    states: ClassVar[dict[str, float]] = dict.fromkeys(("relay", "valve", *_STAGES), 2.0)
    record: ClassVar[dict[str, str]] = {
        "JBUS": SECOND_BUS,
        "M": SECOND_ID,
        "K": "speed_gain",
        "T1": "relay_s",
        "T2": "lead_s",
        "T3": "valve_s",
        "Uo": "valve_rate_max_per_s",
        "Uc": "valve_rate_min_per_s",
        "PMAX": "valve_max_pu",
        "PMIN": "valve_min_pu",
        "T4": "chest_s",
        "K1": "chest_share",
        "K2": UNUSED,
        "T5": "reheater_s",
        "K3": "reheater_share",
        "K4": UNUSED,
        "T6": "crossover_s",
        "K5": "crossover_share",
        "K6": UNUSED,
        "T7": "second_reheater_s",
        "K7": "second_reheater_share",
        "K8": UNUSED,
    }

    @model_validator(mode="after")
    def _gives_power(self) -> Self:
        if sum(getattr(self, f"{stage}_share") for stage in _STAGES) < 1e-6:
            raise ValueError("the stages' shares must add up to more than 0")
        return self

    def rates(self, x: States, unit: Signals) -> Rates:
        rates: Rates = {}
        relief = self.speed_gain * unit.speed_pu
        relief, rates["relay"] = lead_lag(x.relay, relief, self.lead_s, self.relay_s)
        demand = x.power_setpoint + unit.setpoint_step / self._turbine_gain - relief
        speeds = -self.valve_rate_min_per_s, self.valve_rate_max_per_s
        steam, rates["valve"] = limited_lag(x.valve, demand, self.valve_s, x.low, x.high, *speeds)
        unit.mechanical_power = 0.0
        for stage in _STAGES:
            steam, rates[stage] = lag(getattr(x, stage), steam, getattr(self, f"{stage}_s"))
            unit.mechanical_power += getattr(self, f"{stage}_share") * steam
        return rates

    @property
    def _turbine_gain(self) -> Number:
        gain: Number = sum(getattr(self, f"{stage}_share") for stage in _STAGES)
        return gain
