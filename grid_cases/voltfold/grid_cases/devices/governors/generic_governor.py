"""A generic turbine and governor, which covers PSS/E's TGOV1 and most uses of IEEEG1."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from voltfold.grid_cases.devices.blocks import lag, lead_lag, limited_lag
from voltfold.grid_cases.devices.expressions import Number, maximum, minimum
from voltfold.grid_cases.devices.model import (
    DeviceModel,
    OptionalGain,
    OptionalTimeConstant,
    Rates,
    Signals,
    Signed,
    States,
    TimeConstant,
)


class GenericGovernor(DeviceModel):
    """A speed relay, a valve with limits on its position and rate, a steam chest and a reheater."""

    type: Literal["generic_governor"] = "generic_governor"
    droop_pu: Annotated[float, Field(ge=1e-4, le=1e4)] = 0.05
    relay_s: OptionalTimeConstant = 0.0
    valve_s: TimeConstant = 0.4
    valve_min_pu: Signed = 0.0
    """The limits give way to a unit that starts beyond them."""
    valve_max_pu: Signed = 1.0
    opening_pu_per_s: OptionalGain = 0.0
    """The fastest that the valve opens. 0 is no limit."""
    closing_pu_per_s: OptionalGain = 0.0
    chest_s: OptionalTimeConstant = 0.0
    reheater_s: OptionalTimeConstant = 7.0
    fast_share: Annotated[float, Field(ge=-5, le=5)] = 0.3
    """Of the power, which bypasses the reheater. With -2 the turbine is a hydraulic one."""

    states: ClassVar[dict[str, float]] = dict.fromkeys(("relay", "valve", "chest", "reheater"), 2.0)

    def initialise(self, unit: Signals) -> States:
        power = unit.mechanical_power
        return States(
            relay=0.0,
            valve=power,
            chest=power,
            reheater=power,
            power_setpoint=power,
            low=minimum(self.valve_min_pu, power),
            high=maximum(self.valve_max_pu, power),
        )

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

    def monitored(self, x: States) -> list[Number]:
        """A fault swings the power far more than the valve, so its range hides the valve's."""
        return [x.valve - x.power_setpoint]
