"""The sixth-order synchronous machine: two rotor circuits on each axis, and saturation."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from voltfold.grid_cases.devices.blocks import saturation
from voltfold.grid_cases.devices.expressions import Number, Phasor
from voltfold.grid_cases.devices.machine import Exciter, Governor, Machine, Stabiliser
from voltfold.grid_cases.devices.model import (
    ANGLE,
    IMPEDANCE,
    OPTIONAL,
    Gain,
    OptionalGain,
    Rates,
    Signals,
    States,
    TimeConstant,
)

RotorReactance = Annotated[float, Field(gt=0, le=1e3), IMPEDANCE]


class RoundRotorMachine(Machine):
    """IEEE 1110's model 2.2, with one subtransient reactance for both axes.

    In the rotor's frame a phasor is (q, -d): its real part lies on the q axis.
    """

    type: Literal["round_rotor"] = "round_rotor"
    xd_pu: RotorReactance = 1.8
    xq_pu: RotorReactance = 1.7
    xd_transient_pu: RotorReactance = 0.3
    xq_transient_pu: RotorReactance = 0.55
    x_subtransient_pu: RotorReactance = 0.22
    x_leakage_pu: Annotated[float, Field(ge=0, le=1e3), IMPEDANCE] = 0.15
    r_pu: Annotated[float, Field(ge=-1, le=1), IMPEDANCE] = 0.0
    td_transient_s: TimeConstant = 6.0
    """This and the next three are open-circuit time constants."""
    tq_transient_s: TimeConstant = 0.5
    td_subtransient_s: TimeConstant = 0.04
    tq_subtransient_s: TimeConstant = 0.06
    saturation_knee_pu: Gain = 0.8
    saturation_gain: OptionalGain = 0.0
    """The field current of saturation is this times the square of the flux above the knee."""
    speed_voltage_share: Annotated[float, Field(ge=-1, le=2), OPTIONAL] = 1.0
    """1 if the stator's voltage rises with the speed; 0 neglects that, as many simulators do."""
    exciter: Exciter | None = None
    governor: Governor | None = None
    stabiliser: Stabiliser | None = None

    states: ClassVar[dict[str, float]] = {
        "angle_rad": ANGLE,
        "speed_rad_s": 1.0,
        **dict.fromkeys(("field_flux", "d_damper_flux", "q_slow_flux", "q_damper_flux"), 1.0),
    }

    @model_validator(mode="after")
    def _is_physical(self) -> Self:
        inner_pu = self.x_subtransient_pu
        if not (
            self.xd_pu >= self.xd_transient_pu >= inner_pu > self.x_leakage_pu
            and self.xq_pu >= self.xq_transient_pu >= inner_pu
        ):
            raise ValueError(
                "on each axis, the synchronous reactance must be at least the transient one, that"
                " at least x_subtransient_pu, and that above x_leakage_pu"
            )
        if self.stabiliser and not self.exciter:
            raise ValueError("a stabiliser acts through the exciter, so it needs one")
        return self

    @property
    def impedance_pu(self) -> complex:
        return complex(self.r_pu, self.x_subtransient_pu)

    def initialise(self, unit: Signals) -> States:
        # In equilibrium the q axis is along E'' + j (Xq - X'') I, with Xq as saturation leaves it.
        saturated = 1.0 + self._q_share * self._saturation(unit.emf)
        reactance = (self.xq_pu - self.x_subtransient_pu) / saturated
        angle_rad = (unit.emf + unit.current * Phasor(0.0, reactance)).angle_rad
        rotor = Phasor.at_angle(angle_rad)
        flux, current = unit.emf.times_conjugate(rotor), unit.current.times_conjugate(rotor)
        inner_pu = self.x_subtransient_pu
        x = States(
            angle_rad=angle_rad,
            speed_rad_s=0.0,
            field_flux=flux.real - (self.xd_transient_pu - inner_pu) * current.imag,
            d_damper_flux=flux.real + (inner_pu - self.x_leakage_pu) * current.imag,
            q_slow_flux=flux.imag + (self.xq_transient_pu - inner_pu) * current.real,
            q_damper_flux=flux.imag - (inner_pu - self.x_leakage_pu) * current.real,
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
        q_current, q_damper = self._q_axis(x, unit)
        return self.swing(unit, self._torque(x, unit)) | {
            "field_flux": (unit.field_voltage - field_current) / self.td_transient_s,
            "d_damper_flux": d_damper / self.td_subtransient_s,
            "q_slow_flux": (unit.q_axis_voltage - q_current) / self.tq_transient_s,
            "q_damper_flux": q_damper / self.tq_subtransient_s,
        }

    def _flux(self, x: States) -> Phasor:
        """The subtransient flux, which is E'' at nominal speed."""
        d_share, q_share = map(self._slow_share, (self.xd_transient_pu, self.xq_transient_pu))
        return Phasor(
            x.d_damper_flux + (x.field_flux - x.d_damper_flux) * d_share,
            x.q_damper_flux + (x.q_slow_flux - x.q_damper_flux) * q_share,
        )

    def _current(self, x: States, unit: Signals) -> Phasor:
        return unit.current.times_conjugate(Phasor.at_angle(x.angle_rad))

    def _torque(self, x: States, unit: Signals) -> Number:
        return self._flux(x).times_conjugate(self._current(x, unit)).real

    def _d_axis(self, x: States, unit: Signals) -> tuple[Number, Number]:
        flux, reactances = self._flux(x), (self.xd_pu, self.xd_transient_pu)
        stator = -self._current(x, unit).imag
        current, damper = self._circuits(x.field_flux, x.d_damper_flux, stator, *reactances)
        return current + flux.real * self._saturation(flux), damper

    def _q_axis(self, x: States, unit: Signals) -> tuple[Number, Number]:
        flux, reactances = self._flux(x), (self.xq_pu, self.xq_transient_pu)
        stator = self._current(x, unit).real
        current, damper = self._circuits(x.q_slow_flux, x.q_damper_flux, stator, *reactances)
        return current + flux.imag * self._saturation(flux) * self._q_share, damper

    def _circuits(
        self, slow: Number, damper: Number, stator: Number, x_pu: float, transient_pu: float
    ) -> tuple[Number, Number]:
        """The slow circuit's current, and the voltage that drives the damper's flux."""
        above_leakage_pu = transient_pu - self.x_leakage_pu
        drive = slow - damper - stator * above_leakage_pu
        damper_current = drive * ((1 - self._slow_share(transient_pu)) / above_leakage_pu)
        return slow + (stator + damper_current) * (x_pu - transient_pu), drive

    def _slow_share(self, transient_pu: float) -> float:
        return (self.x_subtransient_pu - self.x_leakage_pu) / (transient_pu - self.x_leakage_pu)

    def _saturation(self, flux: Phasor) -> Number:
        extra = saturation(flux.magnitude, self.saturation_knee_pu, self.saturation_gain)
        return extra * flux.per_magnitude

    @property
    def _q_share(self) -> float:
        return (self.xq_pu - self.x_leakage_pu) / (self.xd_pu - self.x_leakage_pu)
