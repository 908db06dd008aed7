"""What all synchronous machines share: a rotor, and the controls that may act on it."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from voltfold.grid_cases.devices.catalogue import MACHINE_CONTROLS, models_in, one_of
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.model import DeviceModel, Flag, Generator, Rates, Signals, Signed

if TYPE_CHECKING:
    Exciter = DeviceModel
    Governor = DeviceModel
    Stabiliser = DeviceModel
else:
    Exciter, Governor, Stabiliser = (one_of(*models_in(each).values()) for each in MACHINE_CONTROLS)


class Machine(Generator):
    """The swing equation is 2H ds/dt = Pm - Te - D s, with s the speed deviation per unit."""

    inertia_s: Annotated[float, Field(ge=1e-2, le=1e4)] = 5.0
    damping_pu: Signed = 0.0

    @property
    def controls(self) -> dict[str, DeviceModel]:
        fitted = {name: getattr(self, name, None) for name in ("governor", "stabiliser", "exciter")}
        return {name: control for name, control in fitted.items() if control is not None}

    def driving_torque(self, unit: Signals) -> Number:
        return unit.mechanical_power - self.damping_pu * unit.speed_pu

    def swing(self, unit: Signals, torque: Number) -> Rates:
        acceleration = (self.driving_torque(unit) - torque) * (
            unit.nominal_rad_s / (2 * self.inertia_s)
        )
        return {"angle_rad": unit.speed_rad_s, "speed_rad_s": acceleration}


class StandardMachine(Machine):
    """With PSS/E's swing equation, 2H ds/dt = (Pm - D s) / (1 + s) - Te."""

    power_as_torque: Flag = 0
    """1 leaves out the division by the speed, as ANDES and most textbooks do."""

    def driving_torque(self, unit: Signals) -> Number:
        power = super().driving_torque(unit)
        return power if self.power_as_torque else power / (1.0 + unit.speed_pu)
