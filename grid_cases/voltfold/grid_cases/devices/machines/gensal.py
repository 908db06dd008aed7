"""PSS/E's GENSAL."""

from typing import ClassVar, Literal

from voltfold.grid_cases.devices.blocks import saturation
from voltfold.grid_cases.devices.expressions import Number
from voltfold.grid_cases.devices.machines.wound_rotor import RotorReactance, StandardWoundRotor
from voltfold.grid_cases.devices.model import Rates, Signals, States


class Gensal(StandardWoundRotor):
    """A salient-pole machine, IEEE 1110's model 2.1. Only the d axis saturates, with E'q."""

    type: Literal["gensal"] = "gensal"
    xd_pu: RotorReactance = 1.1
    xq_pu: RotorReactance = 0.7

    states: ClassVar[dict[str, float]] = StandardWoundRotor.states | {"q_flux": 1.0}
    record: ClassVar[dict[str, str]] = {
        "T'do": "td_transient_s",
        "T''do": "td_subtransient_s",
        "T''qo": "tq_subtransient_s",
        "H": "inertia_s",
        "D": "damping_pu",
        "Xd": "xd_pu",
        "Xq": "xq_pu",
        "X'd": "xd_transient_pu",
        "X''d": "x_subtransient_pu",
        "Xl": "x_leakage_pu",
        "S(1.0)": "saturation_at_1_0",
        "S(1.2)": "saturation_at_1_2",
    }

    def _initial_q_axis(self, flux: Number, stator: Number) -> Rates:
        return {"q_flux": flux}

    def _q_flux(self, x: States) -> Number:
        flux: Number = x.q_flux
        return flux

    def _q_rates(self, x: States, unit: Signals) -> Rates:
        current = x.q_flux + (self.xq_pu - self.x_subtransient_pu) * self._current(x, unit).real
        return {"q_flux": (unit.q_axis_voltage - current) / self.tq_subtransient_s}

    def _saturation_current(self, x: States) -> Number:
        return saturation(x.field_flux, *self._saturation_curve)
