"""A generic turbine and governor, which covers PSS/E's TGOV1 and most uses of IEEEG1."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from voltfold.grid_cases.devices.blocks import lag, lead_lag, limited_lag
from voltfold.grid_cases.devices.governors.valve import Droop, ValveGovernor
from voltfold.grid_cases.devices.model import (
    OptionalGain,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
    TimeConstant,
)


class GenericGovernor(ValveGovernor):
    """A speed relay, a valve with limits on its position and rate, a steam chest and a reheater."""

    type: Literal["generic_governor"] = "generic_governor"
    droop_pu: Droop = 0.05
    relay_s: OptionalTimeConstant = 0.0
    valve_s: TimeConstant = 0.4
    opening_pu_per_s: OptionalGain = 0.0
    """The fastest that the valve opens. 0 is no limit."""
    closing_pu_per_s: OptionalGain = 0.0
    chest_s: OptionalTimeConstant = 0.0
    reheater_s: OptionalTimeConstant = 7.0
    fast_share: Annotated[float, Field(ge=-5, le=5)] = 0.3
    """Of the power, which bypasses the reheater. With -2 the turbine is a hydraulic one."""

    states: ClassVar[dict[str, float]] = dict.fromkeys(("relay", "valve", "chest", "reheater"), 2.0)

    def rates(self, x: States, unit: Signals) -> Rates:
        relief, relaying = lag(x.relay, unit.speed_pu / self.droop_pu, self.relay_s)
        demand = x.power_setpoint + unit.setpoint_step - relief
        valve, opening = limited_lag(
            x.valve,
            demand,
            self.valve_s,
            x.low,
            x.high,
            self.closing_pu_per_s,
            self.opening_pu_per_s,
        )
        steam, filling = lag(x.chest, valve, self.chest_s)
        unit.mechanical_power, reheating = lead_lag(
            x.reheater, steam, self.fast_share * self.reheater_s, self.reheater_s
        )
        return {"relay": relaying, "valve": opening, "chest": filling, "reheater": reheating}
