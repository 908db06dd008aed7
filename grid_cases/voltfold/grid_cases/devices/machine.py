"""What all synchronous machines share: a rotor, and the controls that may act on it."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from voltfold.grid_cases.devices.catalogue import CONTROLS, models_in, one_of
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.model import DeviceModel, Generator, Rates, Signals, Signed

if TYPE_CHECKING:
    Exciter = DeviceModel
    Governor = DeviceModel
    Stabiliser = DeviceModel
else:
    Exciter, Governor, Stabiliser = (one_of(*models_in(each).values()) for each in CONTROLS)


class Machine(Generator):
    """The swing equation is 2H ds/dt = Pm - Te - D s, with s the speed deviation per unit."""

    inertia_s: Annotated[float, Field(ge=1e-2, le=1e4)] = 5.0
    damping_pu: Signed = 0.0

    @property
    def controls(self) -> dict[str, DeviceModel]:
        fitted = {name: getattr(self, name, None) for name in ("stabiliser", "exciter", "governor")}
        return {name: control for name, control in fitted.items() if control is not None}

    def swing(self, unit: Signals, torque: Number) -> Rates:
        net = unit.mechanical_power - torque - self.damping_pu * unit.speed_pu
        acceleration = net * (unit.nominal_rad_s / (2 * self.inertia_s))
        return {"angle_rad": unit.speed_rad_s, "speed_rad_s": acceleration}
