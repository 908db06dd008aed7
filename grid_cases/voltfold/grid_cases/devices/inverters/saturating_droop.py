"""A grid-forming inverter with a nonlinear droop."""

from typing import Literal

from voltfold.grid_cases.devices.expressions import tanh
from voltfold.grid_cases.devices.model import (
    Gain,
    GridFormingInverter,
    Rates,
    Reactance,
    Signals,
    States,
    TimeConstant,
)


class SaturatingDroop(GridFormingInverter):
    """An inverter whose droop flattens and whose damping grows away from the operating point.

    tau_p dw/dt = -w - 0.3 w tanh(w^2) - 1.5 k_p tanh(dp / 1.5)
    2 d|e|/dt = -de - 0.1 dq - 0.03 dp
    """

    type: Literal["saturating_droop"] = "saturating_droop"
    k_p: Gain = 5.0
    tau_p_s: TimeConstant = 1.0
    x_pu: Reactance = 0.0

    @property
    def impedance_pu(self) -> complex:
        return 1j * self.x_pu

    def rates(self, x: States, unit: Signals) -> Rates:
        w = x.speed_rad_s
        braking = w + 0.3 * w * tanh(w * w) + 1.5 * self.k_p * tanh(unit.dp / 1.5)
        rise = (unit.de + 0.1 * unit.dq + 0.03 * unit.dp) * -0.5
        return self.steered(unit, rise, w) | {"speed_rad_s": braking / -self.tau_p_s}
