"""A grid-forming inverter with droop control."""

from typing import Literal

from voltfold.grid_cases.devices.model import (
    Gain,
    GridFormingInverter,
    Rates,
    Reactance,
    Signals,
    States,
    TimeConstant,
)


class Droop(GridFormingInverter):
    """A grid-forming inverter: tau_p dw/dt = -w - k_p dp and tau_q d|e|/dt = -de - k_q dq."""

    type: Literal["droop"] = "droop"
    k_p: Gain = 15.0
    """rad/s per unit of power. 15 is a frequency droop of about 5% at 50 Hz."""
    tau_p_s: TimeConstant = 0.5
    k_q: Gain = 0.05
    tau_q_s: TimeConstant = 1.0
    x_pu: Reactance = 0.15
    """Between e and the terminal. With 0 the source holds its bus's voltage itself."""

    @property
    def impedance_pu(self) -> complex:
        return 1j * self.x_pu

    def rates(self, x: States, unit: Signals) -> Rates:
        rise = (unit.de + self.k_q * unit.dq) / -self.tau_q_s
        acceleration = (x.speed_rad_s + self.k_p * unit.dp) / -self.tau_p_s
        return self.steered(unit, rise, x.speed_rad_s) | {"speed_rad_s": acceleration}
