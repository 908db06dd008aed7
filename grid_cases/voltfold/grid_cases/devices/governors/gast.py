"""PSS/E's GAST."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import lag, limited_lag
from voltfold.grid_cases.devices.expressions import minimum
from voltfold.grid_cases.devices.governors.valve import Droop, ValveGovernor
from voltfold.grid_cases.devices.model import (
    Bound,
    Gain,
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
    TimeConstant,
)


class Gast(ValveGovernor):
    """A gas turbine whose exhaust temperature limits its load."""

    type: Literal["gast"] = "gast"
    droop_pu: Droop = 0.05
    fuel_s: OptionalTimeConstant = 0.1
    exhaust_s: TimeConstant = 3.0
    load_limit_pu: Bound = 1.0
    load_limit_gain: Gain = 2.0
    turbine_damping_pu: OptionalSigned = 0.0

    states: ClassVar[dict[str, float]] = dict.fromkeys(("valve", "fuel", "exhaust"), 2.0)
    record: ClassVar[dict[str, str]] = {
        "R": "droop_pu",
        "T1": "valve_s",
        "T2": "fuel_s",
        "T3": "exhaust_s",
        "AT": "load_limit_pu",
        "KT": "load_limit_gain",
        "VMAX": "valve_max_pu",
        "VMIN": "valve_min_pu",
        "Dturb": "turbine_damping_pu",
    }

    def initialise(self, unit: Signals) -> States:
        x = super().initialise(unit)
        lowest = minimum(x.valve, 0.0)
        x.load_limit = unit.limits("the load", x.valve, lowest, self.load_limit_pu)[1]
        return x

    def rates(self, x: States, unit: Signals) -> Rates:
        demand = x.power_setpoint + unit.setpoint_step - unit.speed_pu / self.droop_pu
        allowed = x.load_limit + self.load_limit_gain * (x.load_limit - x.exhaust)
        valve, opening = limited_lag(x.valve, minimum(demand, allowed), self.valve_s, x.low, x.high)
        fuel, fuelling = lag(x.fuel, valve, self.fuel_s)
        unit.mechanical_power = fuel - self.turbine_damping_pu * unit.speed_pu
        return {
            "valve": opening,
            "fuel": fuelling,
            "exhaust": lag(x.exhaust, fuel, self.exhaust_s)[1],
        }
