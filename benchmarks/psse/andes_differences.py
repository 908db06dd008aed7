"""Where ANDES 2.0 departs from PSS/E's block diagrams, each as a change of our parameters."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from voltfold.grid_cases.devices.machine import StandardMachine
from voltfold.grid_cases.devices.model import DeviceModel
from voltfold.grid_cases.devices.unit import Plant, units_of
from voltfold.grid_cases.network.elements import Source
from voltfold.grid_cases.network.grid import Grid

# From a model, and its unit's rating on the grid's base, to the fields that change.
Difference = Callable[[Any, float], dict[str, Any]]


def _torque(model: Any, rating_pu: float) -> dict[str, Any]:
    return {"power_as_torque": 1} if isinstance(model, StandardMachine) else {}


def _exciter_speed(model: Any, rating_pu: float) -> dict[str, Any]:
    return {"speed_voltage_share": 1.0} if model.type == "exdc2" else {}


def _supplies(model: Any, rating_pu: float) -> dict[str, Any]:
    return {"type": "ieeex1"} if model.type == "exdc2" else {}


def _self_excitation(model: Any, rating_pu: float) -> dict[str, Any]:
    return {"exciter_constant": 1e-12} if getattr(model, "exciter_constant", 1) == 0 else {}


def _transducer(model: Any, rating_pu: float) -> dict[str, Any]:
    return {"transducer_s": 0.0} if model.type == "esdc2a" else {}


def _compounding(model: Any, rating_pu: float) -> dict[str, Any]:
    names = ("current_gain", "source_x_pu") if model.type in ("esst3a", "esst4b") else ()
    return {name: getattr(model, name) * rating_pu for name in names}


def _valve_rates(model: Any, rating_pu: float) -> dict[str, Any]:
    names = ("valve_rate_min_per_s", "valve_rate_max_per_s") if model.type == "ieeeg1" else ()
    return {name: getattr(model, name) / rating_pu for name in names}


def _governor_gain(model: Any, rating_pu: float) -> dict[str, Any]:
    return {"speed_gain": model.speed_gain / rating_pu} if model.type == "ieesgo" else {}


def _stage_shares(model: Any, rating_pu: float) -> dict[str, Any]:
    shares = {name: value for name, value in model if model.type == "ieeeg1" and "share" in name}
    return {name: value / sum(shares.values()) for name, value in shares.items()}


DIFFERENCES: dict[str, Difference] = {
    "the turbine's power acts as a torque": _torque,
    "EXDC2's voltage rises with the speed": _exciter_speed,
    "EXDC2's limits do not fall with the terminal voltage": _supplies,
    "IEEEG1's rate limits are on the system base": _valve_rates,
    "IEEEG1's shares are scaled to add up to 1": _stage_shares,
    "IEESGO's gain is on the system base": _governor_gain,
    "ESST3A's current is on the system base": _compounding,
    "KE = 0 is taken as it is": _self_excitation,
    "ESDC2A has no transducer": _transducer,
}


def as_in_andes(grid: Grid, differences: Iterable[Difference] = DIFFERENCES.values()) -> Grid:
    def fields(model: DeviceModel, rating_pu: float) -> dict[str, Any]:
        own = dict(model)
        for difference in differences:
            own |= difference(model, rating_pu)
        controls = getattr(model, "controls", {}).items()
        return own | {role: fields(control, rating_pu) for role, control in controls}

    def changed(source: Source) -> Source:
        units, device = units_of(source.bus, source.rating_pu, source.device), source.device
        new = {u.id: u.generator.model_validate(fields(u.generator, u.rating_pu)) for u in units}
        if not isinstance(device, Plant):
            return replace(source, device=new["1"])
        members = {
            k: unit.model_copy(update={"device": new[k]}) for k, unit in device.units.items()
        }
        return replace(source, device=Plant(units=members))

    return replace(grid, sources=tuple(map(changed, grid.sources)))
