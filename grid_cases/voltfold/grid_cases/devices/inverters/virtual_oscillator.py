"""A grid-forming inverter with dispatchable virtual oscillator control."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.model import (
    Gain,
    GridFormingInverter,
    Rates,
    Reactance,
    Signals,
    States,
)


class VirtualOscillator(GridFormingInverter):
    """Dispatchable virtual oscillator control with kappa = pi/2. It has no hidden state.

    With set points P, Q, V and n = |e|^2 / V^2 - 1:
    d ln|e|/dt = eta ((Q n - dq) / V^2 - alpha n) and d(angle)/dt = eta (P n - dp) / V^2.
    """

    type: Literal["dvoc"] = "dvoc"
    eta: Gain = 0.003
    alpha: Gain = 5.0
    x_pu: Reactance = 0.0

    states: ClassVar[dict[str, float]] = {"emf_re": 1.0, "emf_im": 1.0}

    @property
    def impedance_pu(self) -> complex:
        return 1j * self.x_pu

    def rates(self, x: States, unit: Signals) -> Rates:
        setpoint, per_square = unit.start.power, 1 / unit.start.emf.squared
        n = unit.emf.squared * per_square - 1.0
        growth = self.eta * ((n * setpoint.imag - unit.dq) * per_square - self.alpha * n)
        speed = ((setpoint.real + unit.setpoint_step) * n - unit.dp) * (self.eta * per_square)
        return self.steered(unit, growth * unit.emf.magnitude, speed)
