"""PSS/E's HYGOV."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from voltfold.grid_cases.devices.blocks import held_within, lag
from voltfold.grid_cases.devices.expressions import Number, clip, maximum
from voltfold.grid_cases.devices.governors.valve import Droop
from voltfold.grid_cases.devices.model import (
    Bound,
    DeviceModel,
    Gain,
    OptionalSigned,
    OptionalTimeConstant,
    Rates,
    Signals,
    Signed,
    States,
    TimeConstant,
)

# The water column's time constant shrinks with the gate, so a closed one would stall the steps.
LEAST_GATE_PU = 0.01


class Hygov(DeviceModel):
    """A hydraulic turbine with an inelastic water column, and a governor with temporary droop."""

    type: Literal["hygov"] = "hygov"
    droop_pu: Gain = 0.05
    temporary_droop_pu: Droop = 0.3
    reset_s: TimeConstant = 5.0
    filter_s: TimeConstant = 0.05
    servo_s: OptionalTimeConstant = 0.5
    gate_rate_per_s: Annotated[float, Field(ge=0, le=1e12)] = 0.2
    gate_min_pu: Bound = 0.0
    gate_max_pu: Bound = 1.0
    water_s: TimeConstant = 1.0
    turbine_gain: Annotated[float, Field(ge=1e-2, le=1e4)] = 1.2
    turbine_damping_pu: OptionalSigned = 0.5
    no_load_flow_pu: Signed = 0.08

    states: ClassVar[dict[str, float]] = {"error": 0.1, "demand": 2.0, "gate": 2.0, "flow": 2.0}
    record: ClassVar[dict[str, str]] = {
        "R": "droop_pu",
        "r": "temporary_droop_pu",
        "Tr": "reset_s",
        "Tf": "filter_s",
        "Tg": "servo_s",
        "VELM": "gate_rate_per_s",
        "GMAX": "gate_max_pu",
        "GMIN": "gate_min_pu",
        "TW": "water_s",
        "At": "turbine_gain",
        "Dturb": "turbine_damping_pu",
        "qNL": "no_load_flow_pu",
    }

    def initialise(self, unit: Signals) -> States:
        gate = unit.mechanical_power / self.turbine_gain + self.no_load_flow_pu
        flow = maximum(gate, LEAST_GATE_PU)
        return States(
            error=0.0,
            demand=gate,
            gate=gate,
            flow=flow,
            gate_setpoint=gate,
            range=unit.limits("the gate", gate, self.gate_min_pu, self.gate_max_pu),
            pumping=self.turbine_gain * (flow - gate),  # a constant load, which no gate gives
        )

    def rates(self, x: States, unit: Signals) -> Rates:
        wanted = x.gate_setpoint + unit.setpoint_step / self.turbine_gain
        offset = self.droop_pu * (wanted - x.demand) - unit.speed_pu
        error, filtering = lag(x.error, offset, self.filter_s)
        speed = (filtering + error / self.reset_s) / self.temporary_droop_pu
        speed = clip(speed, -self.gate_rate_per_s, self.gate_rate_per_s)
        gate, opening = lag(x.gate, x.demand, self.servo_s)
        velocity = x.flow / maximum(gate, LEAST_GATE_PU)
        head = velocity * velocity
        power = self.turbine_gain * head * (x.flow - self.no_load_flow_pu) - x.pumping
        unit.mechanical_power = power - self.turbine_damping_pu * gate * unit.speed_pu
        return {
            "error": filtering,
            "demand": held_within(x.demand, speed, *x.range),
            "gate": opening,
            "flow": (1.0 - head) / self.water_s,
        }

    def monitored(self, x: States) -> list[Number]:
        return [x.demand - x.gate_setpoint]
