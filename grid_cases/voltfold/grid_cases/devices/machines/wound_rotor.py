"""What round-rotor and salient-pole machines share: the stator and the d axis."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from voltfold.grid_cases.devices.blocks import check_saturation, saturation_through
from voltfold.grid_cases.devices.expressions import Number, Phasor
from voltfold.grid_cases.devices.machine import (
    Exciter,
    Governor,
    Machine,
    Stabiliser,
    StandardMachine,
)
from voltfold.grid_cases.devices.model import (
    ANGLE,
    IMPEDANCE,
    OptionalGain,
    Rates,
    Signals,
    SpeedShare,
    States,
    TimeConstant,
)

RotorReactance = Annotated[float, Field(gt=0, le=1e3), IMPEDANCE]


class WoundRotor(Machine):
    """A field and a damper on the d axis, and one subtransient reactance for both axes.

    In the rotor's frame a phasor is (q, -d): its real part lies on the q axis.
    """

    xd_pu: RotorReactance = 1.8
    xq_pu: RotorReactance = 1.7
    xd_transient_pu: RotorReactance = 0.3
    x_subtransient_pu: RotorReactance = 0.22
    x_leakage_pu: Annotated[float, Field(ge=0, le=1e3), IMPEDANCE] = 0.15
    r_pu: Annotated[float, Field(ge=-1, le=1), IMPEDANCE] = 0.0
    td_transient_s: TimeConstant = 6.0
    """All time constants are those on open circuit."""
    td_subtransient_s: TimeConstant = 0.04
    tq_subtransient_s: TimeConstant = 0.06
    speed_voltage_share: SpeedShare = 1.0
    """1 if the stator's voltage rises with the speed; 0 neglects that, as many simulators do."""
    exciter: Exciter | None = None
    governor: Governor | None = None
    stabiliser: Stabiliser | None = None

    states: ClassVar[dict[str, float]] = {
        "angle_rad": ANGLE,
        "speed_rad_s": 1.0,
        "field_flux": 1.0,
        "d_damper_flux": 1.0,
    }

    @model_validator(mode="after")
    def _can_be_simulated(self) -> Self:
        transient_pu = self.xd_transient_pu, getattr(self, "xq_transient_pu", self.xd_pu)
        if min(self.xd_pu, *transient_pu) <= self.x_leakage_pu:
            raise ValueError("xd_pu and the transient reactances must be above x_leakage_pu")
        if self.stabiliser and not self.exciter:
            raise ValueError("a stabiliser acts through the exciter, so it needs one")
        return self

    @property
    def has_ordered_reactances(self) -> bool:
        """As in any real machine, though not in every file."""
        inner_pu = self.x_subtransient_pu
        return (
            self.xd_pu >= self.xd_transient_pu >= inner_pu > self.x_leakage_pu
            and self.xq_pu >= getattr(self, "xq_transient_pu", inner_pu) >= inner_pu
        )

    @property
    def impedance_pu(self) -> complex:
        return complex(self.r_pu, self.x_subtransient_pu)

    def initialise(self, unit: Signals) -> States:
        # In equilibrium the q axis is along E'' + j (Xq - X'') I, with Xq as saturation leaves it.
        inner_pu = self.x_subtransient_pu
        reactance = (self.xq_pu - inner_pu) / (1.0 + self._q_saturation(unit.emf))
        angle_rad = (unit.emf + unit.current * Phasor(0.0, reactance)).angle_rad
        rotor = Phasor.at_angle(angle_rad)
        flux, current = unit.emf.times_conjugate(rotor), unit.current.times_conjugate(rotor)
        x = States(
            angle_rad=angle_rad,
            speed_rad_s=0.0,
            field_flux=flux.real - (self.xd_transient_pu - inner_pu) * current.imag,
            d_damper_flux=flux.real + (inner_pu - self.x_leakage_pu) * current.imag,
            **self._initial_q_axis(flux.imag, current.real),
        )
        unit.field_voltage = unit.field_current = self._d_axis(x, unit)[0]
        unit.mechanical_power = self._torque(x, unit)
        return x

    def emf(self, x: States) -> Phasor:
        speed_factor: Number = 1.0 + x.speed_rad_s * (self.speed_voltage_share / x.nominal_rad_s)
        return self._flux(x) * Phasor.at_angle(x.angle_rad) * speed_factor

    def with_emf(self, x: States, emf: Phasor) -> Rates:
        """The rotor turns with the emf, and all its fluxes scale with it."""
        in_equilibrium = self.emf(x)
        scale = emf.magnitude * in_equilibrium.per_magnitude
        fluxes = {name: getattr(x, name) * scale for name in self.states if name.endswith("flux")}
        return fluxes | {"angle_rad": x.angle_rad + emf.times_conjugate(in_equilibrium).angle_rad}

    def measure(self, x: States, unit: Signals) -> None:
        unit.speed_rad_s, unit.rotor_angle_rad = x.speed_rad_s, x.angle_rad
        unit.field_current = self._d_axis(x, unit)[0]

    def rates(self, x: States, unit: Signals) -> Rates:
        field_current, d_damper = self._d_axis(x, unit)
        return {
            **self.swing(unit, self._torque(x, unit)),
            "field_flux": (unit.field_voltage - field_current) / self.td_transient_s,
            "d_damper_flux": d_damper / self.td_subtransient_s,
            **self._q_rates(x, unit),
        }

    def _flux(self, x: States) -> Phasor:
        """The subtransient flux, which is E'' at nominal speed."""
        d_flux = self._axis_flux(x.field_flux, x.d_damper_flux, self.xd_transient_pu)
        return Phasor(d_flux, self._q_flux(x))

    def _current(self, x: States, unit: Signals) -> Phasor:
        return unit.current.times_conjugate(Phasor.at_angle(x.angle_rad))

    def _torque(self, x: States, unit: Signals) -> Number:
        return self._flux(x).times_conjugate(self._current(x, unit)).real

    def _d_axis(self, x: States, unit: Signals) -> tuple[Number, Number]:
        stator, reactances = -self._current(x, unit).imag, (self.xd_pu, self.xd_transient_pu)
        current, damper = self._circuits(x.field_flux, x.d_damper_flux, stator, *reactances)
        return current + self._saturation_current(x), damper

    def _circuits(
        self, slow: Number, damper: Number, stator: Number, x_pu: float, transient_pu: float
    ) -> tuple[Number, Number]:
        """The slow circuit's current, and the voltage that drives the damper's flux."""
        above_leakage_pu = transient_pu - self.x_leakage_pu
        drive = slow - damper - stator * above_leakage_pu
        damper_current = drive * ((1 - self._slow_share(transient_pu)) / above_leakage_pu)
        return slow + (stator + damper_current) * (x_pu - transient_pu), drive

    def _axis_flux(self, slow: Number, damper: Number, transient_pu: float) -> Number:
        return damper + (slow - damper) * self._slow_share(transient_pu)

    def _slow_share(self, transient_pu: float) -> float:
        return (self.x_subtransient_pu - self.x_leakage_pu) / (transient_pu - self.x_leakage_pu)

    @property
    def _saturation_curve(self) -> tuple[Number, Number]:
        """Its knee and its gain."""
        raise NotImplementedError

    def _saturation_current(self, x: States) -> Number:
        """What saturation adds to the field current."""
        raise NotImplementedError

    def _q_saturation(self, flux: Phasor) -> Number:
        return 0.0

    def _initial_q_axis(self, flux: Number, stator: Number) -> Rates:
        raise NotImplementedError

    def _q_flux(self, x: States) -> Number:
        raise NotImplementedError

    def _q_rates(self, x: States, unit: Signals) -> Rates:
        raise NotImplementedError


class StandardWoundRotor(StandardMachine, WoundRotor):
    """With saturation as PSS/E states it."""

    speed_voltage_share: SpeedShare = 0.0
    saturation_at_1_0: OptionalGain = 0.0
    """S(1.0): the share more field current that 1.0 pu takes. 0 is no saturation at all."""
    saturation_at_1_2: OptionalGain = 0.0

    from_raw: ClassVar[tuple[str, ...]] = ("r_pu",)

    @model_validator(mode="after")
    def _saturation_rises(self) -> Self:
        check_saturation(1.0, self.saturation_at_1_0, 1.2, self.saturation_at_1_2)
        return self

    @property
    def _saturation_curve(self) -> tuple[Number, Number]:
        return saturation_through(1.0, self.saturation_at_1_0, 1.2, self.saturation_at_1_2)
