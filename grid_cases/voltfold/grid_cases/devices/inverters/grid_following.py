"""What all grid-following inverters share: a current at the angle of the terminal's voltage.

Solving for that angle together with the network fails just where it matters: behind a close fault
the inverter sees only its own voltage drop, and no angle fits. So a fast phase-locked loop tracks
the voltage, as in a real inverter, and the current is a function of states. At an event the loop
jumps with the voltage, and between events its error is of second order in `TRACKING_S`.
"""

from typing import TYPE_CHECKING, ClassVar

from voltfold.grid_cases.devices.blocks import BUS_FREQUENCY_S, ramp, washout
from voltfold.grid_cases.devices.catalogue import INVERTER_CONTROLS, models_in, one_of
from voltfold.grid_cases.devices.expressions import Number, Phasor, minimum
from voltfold.grid_cases.devices.model import ANGLE, DeviceModel, Generator, Rates, Signals, States

if TYPE_CHECKING:
    ElectricalControl = DeviceModel
    PlantControl = DeviceModel
else:
    ElectricalControl, PlantControl = (one_of(*models_in(c).values()) for c in INVERTER_CONTROLS)

# A current source is an emf behind a huge reactance, as in PSS/E. The tracked voltage is part of
# that emf, so the reactance draws nothing.
SOURCE_REACTANCE_PU = 1e4
TRACKING_S = 0.005  # the loops' double time constant
ALIGNING_SHARE = 0.7  # of the error, in one pass: a weak grid answers the move with a larger one
FADING_PU = 0.1  # below this voltage the loop's gain falls, and the angle coasts
FROZEN_PU, THAWED_PU = 0.4, 0.6  # the loop's frequency is held through a deep dip


class GridFollowingInverter(Generator):
    """Without an electrical control its commands are constant, and without a plant control the
    orders to the electrical control are."""

    electrical_control: ElectricalControl | None = None
    plant_control: PlantControl | None = None

    follows_grid: ClassVar[bool] = True
    states: ClassVar[dict[str, float]] = {
        "angle_rad": ANGLE,
        "pll_speed_rad_s": 100.0,
        "voltage": 1.0,
        "voltage_slope": 100.0,
        "lagged_angle_rad": ANGLE,
    }

    @property
    def impedance_pu(self) -> complex:
        return 1j * SOURCE_REACTANCE_PU

    @property
    def controls(self) -> dict[str, DeviceModel]:
        fitted = {name: getattr(self, name) for name in ("plant_control", "electrical_control")}
        return {name: control for name, control in fitted.items() if control is not None}

    def injected(self, x: States) -> tuple[Number, Number]:
        """The active and the reactive current, at the voltage `x.voltage`."""
        raise NotImplementedError

    def injecting(self, x: States, voltage: Number, active: Number, reactive: Number) -> Rates:
        """The states with which it injects these currents at this voltage."""
        raise NotImplementedError

    def locked(self, x: States, voltage: Phasor, current: Phasor) -> Rates:
        """The states with which it has this terminal."""
        power = voltage.times_conjugate(current) * voltage.per_magnitude
        return self.injecting(x, voltage.magnitude, power.real, power.imag) | {
            "angle_rad": voltage.angle_rad,
            "lagged_angle_rad": voltage.angle_rad,
            "voltage": voltage.magnitude,
            "pll_speed_rad_s": 0.0,
            "voltage_slope": 0.0,
        }

    def emf(self, x: States) -> Phasor:
        active, reactive = self.injected(x)
        own = Phasor(x.voltage + SOURCE_REACTANCE_PU * reactive, SOURCE_REACTANCE_PU * active)
        return Phasor.at_angle(x.angle_rad) * own

    def with_emf(self, x: States, emf: Phasor) -> Rates:
        current = (emf + x.given_voltage * -1.0) * Phasor(0.0, -1 / SOURCE_REACTANCE_PU)
        return self.locked(x, x.given_voltage, current)

    def measure(self, x: States, unit: Signals) -> None:
        unit.speed_rad_s = x.pll_speed_rad_s
        unit.bus_speed_pu = self._bus_speed_rad_s(x) / unit.nominal_rad_s
        unit.active_order += unit.setpoint_step
        unit.active_command += unit.setpoint_step * unit.start.voltage.per_magnitude

    def monitored(self, x: States) -> list[Number]:
        """The loop's frequency is the terminal's, and tells nothing about the inverter."""
        return []

    def aligning(self, x: States, unit: Signals) -> Rates:
        return {name: ALIGNING_SHARE * error for name, error in self._errors(x, unit).items()}

    def tracking(self, x: States, unit: Signals) -> Rates:
        """Each loop has two integrators, so that it follows a ramp with no lag."""
        angle_error, voltage_error = self._errors(x, unit).values()
        thawed = ramp(unit.voltage.magnitude, FROZEN_PU, THAWED_PU)
        return {
            "angle_rad": x.pll_speed_rad_s + angle_error * (2 / TRACKING_S),
            "pll_speed_rad_s": thawed * angle_error * TRACKING_S**-2,
            "voltage": x.voltage_slope + voltage_error * (2 / TRACKING_S),
            "voltage_slope": voltage_error * TRACKING_S**-2,
            "lagged_angle_rad": self._bus_speed_rad_s(x),
        }

    def _errors(self, x: States, unit: Signals) -> Rates:
        across = unit.voltage.times_conjugate(Phasor.at_angle(x.angle_rad)).imag
        return {
            "angle_rad": across * minimum(unit.voltage.per_magnitude, 1 / FADING_PU),
            "voltage": unit.voltage.magnitude - x.voltage,
        }

    def _bus_speed_rad_s(self, x: States) -> Number:
        return washout(x.lagged_angle_rad, x.angle_rad, 1.0, BUS_FREQUENCY_S)[0]
