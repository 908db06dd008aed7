"""The sixth-order synchronous machine: two rotor circuits on each axis, and saturation."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from voltfold.grid_cases.devices.blocks import saturation
from voltfold.grid_cases.devices.expressions import Number, Phasor
from voltfold.grid_cases.devices.machines.wound_rotor import RotorReactance, WoundRotor
from voltfold.grid_cases.devices.model import (
    Gain,
    OptionalGain,
    Rates,
    Signals,
    States,
    TimeConstant,
)


class RoundRotor(WoundRotor):
    """IEEE 1110's model 2.2. Both axes saturate with the magnitude of the subtransient flux."""

    xq_transient_pu: RotorReactance = 0.55
    tq_transient_s: TimeConstant = 0.5

    states: ClassVar[dict[str, float]] = WoundRotor.states | {
        "q_slow_flux": 1.0,
        "q_damper_flux": 1.0,
    }

    def _initial_q_axis(self, flux: Number, stator: Number) -> Rates:
        inner_pu = self.x_subtransient_pu
        return {
            "q_slow_flux": flux + (self.xq_transient_pu - inner_pu) * stator,
            "q_damper_flux": flux - (inner_pu - self.x_leakage_pu) * stator,
        }

    def _q_flux(self, x: States) -> Number:
        return self._axis_flux(x.q_slow_flux, x.q_damper_flux, self.xq_transient_pu)

    def _q_rates(self, x: States, unit: Signals) -> Rates:
        flux, reactances = self._flux(x), (self.xq_pu, self.xq_transient_pu)
        stator = self._current(x, unit).real
        current, damper = self._circuits(x.q_slow_flux, x.q_damper_flux, stator, *reactances)
        current += flux.imag * self._q_saturation(flux)
        return {
            "q_slow_flux": (unit.q_axis_voltage - current) / self.tq_transient_s,
            "q_damper_flux": damper / self.tq_subtransient_s,
        }

    def _saturation_current(self, x: States) -> Number:
        return self._flux(x).real * self._saturation(self._flux(x))

    def _q_saturation(self, flux: Phasor) -> Number:
        share = (self.xq_pu - self.x_leakage_pu) / (self.xd_pu - self.x_leakage_pu)
        return self._saturation(flux) * share

    def _saturation(self, flux: Phasor) -> Number:
        return saturation(flux.magnitude, *self._saturation_curve) * flux.per_magnitude


class RoundRotorMachine(RoundRotor):
    """IEEE 1110's model 2.2, with one subtransient reactance for both axes."""

    type: Literal["round_rotor"] = "round_rotor"
    saturation_knee_pu: Gain = 0.8
    saturation_gain: OptionalGain = 0.0
    """The field current of saturation is this times the square of the flux above the knee."""

    @model_validator(mode="after")
    def _is_physical(self) -> Self:
        if not self.has_ordered_reactances:
            raise ValueError(
                "on each axis, the synchronous reactance must be at least the transient one, that"
                " at least x_subtransient_pu, and that above x_leakage_pu"
            )
        return self

    @property
    def _saturation_curve(self) -> tuple[Number, Number]:
        return self.saturation_knee_pu, self.saturation_gain
