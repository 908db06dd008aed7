"""PSS/E's TGOV1."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import lead_lag, limited_lag
from voltfold.grid_cases.devices.governors.valve import Droop, ValveGovernor
from voltfold.grid_cases.devices.model import (
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    States,
)


class Tgov1(ValveGovernor):
    """A steam turbine with a reheater."""

    type: Literal["tgov1"] = "tgov1"
    droop_pu: Droop = 0.05
    lead_s: OptionalSigned = 2.1
    reheater_s: OptionalTimeConstant = 7.0
    turbine_damping_pu: OptionalSigned = 0.0

    states: ClassVar[dict[str, float]] = {"valve": 2.0, "reheater": 2.0}
    record: ClassVar[dict[str, str]] = {
        "R": "droop_pu",
        "T1": "valve_s",
        "VMAX": "valve_max_pu",
        "VMIN": "valve_min_pu",
        "T2": "lead_s",
        "T3": "reheater_s",
        "Dt": "turbine_damping_pu",
    }

    def rates(self, x: States, unit: Signals) -> Rates:
        demand = x.power_setpoint + unit.setpoint_step - unit.speed_pu / self.droop_pu
        valve, opening = limited_lag(x.valve, demand, self.valve_s, x.low, x.high)
        power, reheating = lead_lag(x.reheater, valve, self.lead_s, self.reheater_s)
        unit.mechanical_power = power - self.turbine_damping_pu * unit.speed_pu
        return {"valve": opening, "reheater": reheating}
