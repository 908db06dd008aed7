"""What the governors of steam and gas turbines share."""

from typing import Annotated

from pydantic import Field

from voltfold.grid_cases.devices.expressions import Number, is_zero
from voltfold.grid_cases.devices.model import (
    Bound,
    DeviceModel,
    OptionalTimeConstant,
    Signals,
    States,
)

Droop = Annotated[float, Field(ge=1e-4, le=1e4)]


class ValveGovernor(DeviceModel):
    """In equilibrium each state is the valve's position, but for those of the speed `relay`."""

    valve_s: OptionalTimeConstant = 0.4
    valve_min_pu: Bound = 0.0
    """The limits give way to a unit that starts beyond them."""
    valve_max_pu: Bound = 1.0

    def initialise(self, unit: Signals) -> States:
        valve = unit.mechanical_power / self._turbine_gain
        low, high = unit.limits("the valve", valve, self.valve_min_pu, self.valve_max_pu)
        states = {name: 0.0 if name.startswith("relay") else valve for name in self.states}
        return States(**states, power_setpoint=valve, low=low, high=high)

    def monitored(self, x: States) -> list[Number]:
        """A fault swings the power far more than the valve, so its range hides the valve's."""
        return [] if is_zero(self.valve_s) else [x.valve - x.power_setpoint]

    @property
    def _turbine_gain(self) -> Number:
        return 1.0
