"""PSS/E's GENCLS."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from voltfold.grid_cases.devices.expressions import Number, is_zero
from voltfold.grid_cases.devices.machine import StandardMachine
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.model import IMPEDANCE, OPTIONAL, Bound, Rates, Signals


class Gencls(StandardMachine, ClassicalMachine):
    """A constant voltage behind the source impedance."""

    type: Literal["gencls"] = "gencls"  # type: ignore[assignment]
    inertia_s: Annotated[float, Field(ge=0, le=1e12), OPTIONAL] = 5.0
    """With 0 the voltage never turns: it is an infinite bus."""
    damping_pu: Bound = 0.0
    r_pu: Annotated[float, Field(ge=-10, le=10), IMPEDANCE] = 0.0

    record: ClassVar[dict[str, str]] = {"H": "inertia_s", "D": "damping_pu"}
    from_raw: ClassVar[tuple[str, ...]] = ("r_pu", "x_pu")

    @property
    def impedance_pu(self) -> complex:
        return complex(self.r_pu, self.x_pu)

    def swing(self, unit: Signals, torque: Number) -> Rates:
        if is_zero(self.inertia_s):
            return {"angle_rad": 0.0, "speed_rad_s": 0.0}
        return super().swing(unit, torque)

    def _torque(self, unit: Signals) -> Number:
        return unit.power.real + self.r_pu * unit.current.squared
