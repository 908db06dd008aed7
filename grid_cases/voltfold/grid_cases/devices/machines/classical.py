"""The classical model of a synchronous machine."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.expressions import Number, Phasor
from voltfold.grid_cases.devices.machine import Governor, Machine
from voltfold.grid_cases.devices.model import ANGLE, Rates, Reactance, Signals, Signed, States


class ClassicalMachine(Machine):
    """A constant voltage behind a reactance, and the swing equation 2H ds/dt = -dp - D s."""

    type: Literal["classical"] = "classical"
    damping_pu: Signed = 20.0
    """The default stands in for a governor with a droop of 5%."""
    x_pu: Reactance = 0.25
    governor: Governor | None = None

    states: ClassVar[dict[str, float]] = {"angle_rad": ANGLE, "speed_rad_s": 1.0, "emf": 1.0}

    @property
    def impedance_pu(self) -> complex:
        return 1j * self.x_pu

    def initialise(self, unit: Signals) -> States:
        unit.mechanical_power = self._torque(unit)
        return States(angle_rad=unit.emf.angle_rad, speed_rad_s=0.0, emf=unit.emf.magnitude)

    def emf(self, x: States) -> Phasor:
        return Phasor.at_angle(x.angle_rad) * Phasor(x.emf, 0.0)

    def with_emf(self, x: States, emf: Phasor) -> Rates:
        turn_rad = emf.times_conjugate(self.emf(x)).angle_rad
        return {"angle_rad": x.angle_rad + turn_rad, "emf": emf.magnitude}

    def measure(self, x: States, unit: Signals) -> None:
        unit.speed_rad_s, unit.rotor_angle_rad = x.speed_rad_s, x.angle_rad

    def rates(self, x: States, unit: Signals) -> Rates:
        return self.swing(unit, self._torque(unit)) | {"emf": 0.0}

    def _torque(self, unit: Signals) -> Number:
        return unit.power.real
