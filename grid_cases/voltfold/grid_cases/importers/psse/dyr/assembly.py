"""One unit from its records. Where we lack a part's model, a generic one stands in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from voltfold.grid_cases.devices.catalogue import FEEDS, GENERATOR
from voltfold.grid_cases.devices.electrical_controls.reecb1 import Reecb1
from voltfold.grid_cases.devices.exciters.static_exciter import StaticExciter
from voltfold.grid_cases.devices.governors.generic_governor import GenericGovernor
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.inverters.regca1 import Regca1
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine
from voltfold.grid_cases.devices.model import DeviceModel, Generator
from voltfold.grid_cases.devices.plant_controls.repca1 import Repca1
from voltfold.grid_cases.devices.stabilisers.generic_stabiliser import GenericStabiliser
from voltfold.grid_cases.importers.psse.dyr import other_models as other
from voltfold.grid_cases.importers.psse.dyr.models import model_of, remote_buses, standard_of
from voltfold.grid_cases.importers.psse.dyr.records import Record
from voltfold.grid_cases.importers.psse.raw.generators import (
    RawGenerator,
    assumed_rating_mva,
    plausible_reactance_pu,
)

_MACHINE_CONTROLS: dict[str, DeviceModel] = {
    "exciter": StaticExciter(),
    "governor": GenericGovernor(),
    "stabiliser": GenericStabiliser(),
}
# WECC's models are generic themselves, so they stand in with their defaults.
_INVERTER_CONTROLS: dict[str, DeviceModel] = {
    "electrical_control": Reecb1(),
    "plant_control": Repca1(),
}
GENERIC_CONTROLS = _MACHINE_CONTROLS | _INVERTER_CONTROLS
_ACTS_THROUGH = {
    other.THROUGH_EXCITER: "exciter",
    other.THROUGH_GOVERNOR: "governor",
    other.THROUGH_INVERTER: GENERATOR,
}


@dataclass
class Assembly:
    raw: RawGenerator
    rating_mva: float
    generator: Generator = field(init=False)
    stated: dict[str, Record] = field(default_factory=dict)  # by role
    assumed: set[str] = field(default_factory=set)  # roles
    replaced: list[Record] = field(default_factory=list)  # by a later one in the same role
    idle: list[Record] = field(default_factory=list)  # controls that its generator does not take
    remote: list[Record] = field(default_factory=list)  # that read the terminal, not another bus


def assemble(raw: RawGenerator, records: Sequence[Record], is_second: bool = False) -> Assembly:
    """`is_second` if another unit's governor drives it, which a generic one then stands for."""
    unit, kinds = Assembly(raw, raw.mbase_mva), set[str | None]()
    for record in records:
        standard = standard_of(record)
        kind = standard.role if standard else other.kind_of(record)
        role = GENERATOR if kind in other.GENERATORS else kind
        if role in unit.stated:
            unit.replaced.append(unit.stated.pop(role))
        if standard:
            unit.stated[standard.role] = record
        else:
            kinds.add(kind)
    if is_second:
        kinds.add("governor")
    if GENERATOR in unit.stated:
        model = cast(type[Generator], standard_of(unit.stated[GENERATOR]).model)  # type: ignore[union-attr]
    else:
        model = _generic_generator(unit, kinds)
        unit.assumed.add(GENERATOR)
        if not unit.stated:  # so nothing is per unit of MBASE
            unit.rating_mva = assumed_rating_mva(raw)
    # With nothing known of it, or a model of unknown purpose, no control is known to be absent.
    if None in kinds or not (unit.stated or other.MACHINE in kinds):
        kinds |= {"exciter", "governor", *_INVERTER_CONTROLS}
    controls = _controls(unit, model, kinds)
    unit.generator = _generator(unit, model, controls)
    affected = {_ACTS_THROUGH[kind] for kind in kinds if kind in _ACTS_THROUGH}
    unit.assumed |= affected & {GENERATOR, *controls}
    if None in kinds and not unit.assumed:
        unit.assumed = {GENERATOR, *controls}
    return unit


def _generic_generator(unit: Assembly, kinds: set[str | None]) -> type[Generator]:
    if other.MACHINE in kinds or unit.stated.keys() & _MACHINE_CONTROLS.keys():
        return RoundRotorMachine
    if other.GRID_FORMING in kinds:
        return Droop
    signs = kinds & {other.INVERTER, other.THROUGH_INVERTER, *_INVERTER_CONTROLS}
    return Regca1 if signs or unit.stated or unit.raw.wind_mode > 0 else RoundRotorMachine


def _controls(
    unit: Assembly, generator: type[Generator], lacking: set[str | None]
) -> dict[str, DeviceModel]:
    """By role."""
    controls = {role: each for role, each in GENERIC_CONTROLS.items() if role in lacking}
    controls |= {
        role: model_of(each, {}) for role, each in unit.stated.items() if role != GENERATOR
    }
    for role in list(controls):
        if role not in generator.model_fields or FEEDS.get(role, role) not in controls:
            del controls[role]
            unit.idle += [unit.stated.pop(role)] if role in unit.stated else []
        elif role not in unit.stated:
            unit.assumed.add(role)
        elif controls[role].reads_bus and remote_buses(unit.stated[role]):
            unit.remote.append(unit.stated[role])
            unit.assumed.add(role)
    return controls


def _generator(unit: Assembly, model: type[Generator], controls: dict[str, Any]) -> Generator:
    if GENERATOR in unit.stated:
        impedance_pu = unit.raw.source_impedance_pu
        parts = {"r_pu": impedance_pu.real, "x_pu": impedance_pu.imag}
        beside = {name: parts[name] for name in model.from_raw} | controls
        return cast(Generator, model_of(unit.stated[GENERATOR], beside))
    x_pu = plausible_reactance_pu(unit.raw, unit.rating_mva)
    if x_pu and model is RoundRotorMachine:
        controls = controls | {
            "x_leakage_pu": 0.7 * x_pu,
            "x_subtransient_pu": x_pu,
            "xd_transient_pu": 1.35 * x_pu,
            "xq_transient_pu": 2.5 * x_pu,
        }
    return model.model_validate(controls)
