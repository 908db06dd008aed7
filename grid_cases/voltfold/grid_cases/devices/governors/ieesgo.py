"""PSS/E's IEESGO."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import lag, lead_lag
from voltfold.grid_cases.devices.expressions import clip, is_zero
from voltfold.grid_cases.devices.governors.valve import ValveGovernor
from voltfold.grid_cases.devices.model import (
    OptionalGain,
    OptionalTimeConstant,
    Rates,
    Signals,
    Signed,
    States,
)


class Ieesgo(ValveGovernor):
    """IEEE's standard governor of 1973, for steam or water."""

    type: Literal["ieesgo"] = "ieesgo"
    speed_gain: OptionalGain = 20.0
    """K1, which is 1 / R."""
    relay_s: OptionalTimeConstant = 0.1
    lead_s: OptionalTimeConstant = 0.0
    servo_s: OptionalTimeConstant = 0.15
    reheater_s: OptionalTimeConstant = 7.0
    crossover_s: OptionalTimeConstant = 0.4
    reheated_share: Signed = 0.7
    """K2, of the power."""
    crossover_share: Signed = 0.4
    """K3, of that share."""

    states: ClassVar[dict[str, float]] = dict.fromkeys(
        ("relay", "relay_servo", "valve", "reheater", "crossover"), 2.0
    )
    record: ClassVar[dict[str, str]] = {
        "T1": "relay_s",
        "T2": "lead_s",
        "T3": "servo_s",
        "T4": "valve_s",
        "T5": "reheater_s",
        "T6": "crossover_s",
        "K1": "speed_gain",
        "K2": "reheated_share",
        "K3": "crossover_share",
        "PMAX": "valve_max_pu",
        "PMIN": "valve_min_pu",
    }

    def rates(self, x: States, unit: Signals) -> Rates:
        rates: Rates = {}
        relay_lead_s, servo_lead_s = (self.lead_s, 0) if is_zero(self.servo_s) else (0, self.lead_s)
        relief = self.speed_gain * unit.speed_pu
        relief, rates["relay"] = lead_lag(x.relay, relief, relay_lead_s, self.relay_s)
        relief, rates["relay_servo"] = lead_lag(x.relay_servo, relief, servo_lead_s, self.servo_s)
        demand = clip(x.power_setpoint + unit.setpoint_step - relief, x.low, x.high)
        high, rates["valve"] = lag(x.valve, demand, self.valve_s)
        middle, rates["reheater"] = lag(x.reheater, high, self.reheater_s)
        low, rates["crossover"] = lag(x.crossover, middle, self.crossover_s)
        reheated = middle + self.crossover_share * (low - middle)
        unit.mechanical_power = high + self.reheated_share * (reheated - high)
        return rates
