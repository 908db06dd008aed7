"""A generating unit: an assembly of device models on a bus, which it may share with others."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.catalogue import GENERATOR as GENERATOR
from voltfold.grid_cases.devices.catalogue import GENERATORS, models_in, one_of
from voltfold.grid_cases.devices.machine import Machine
from voltfold.grid_cases.devices.model import OPTIONAL, SWITCH, DeviceModel, Generator
from voltfold.grid_cases.strict import Strict

CORRECTION = "correction"  # a role beside those of the generator and its controls
MOST_UNITS_ON_A_BUS = 100
TERMINAL = ":terminal"  # follows a unit's name, in the id of its bus behind a step-up transformer

if TYPE_CHECKING:
    AnyGenerator = Generator
else:
    AnyGenerator = one_of(*models_in(*GENERATORS).values())


class PlantUnit(Strict):
    device: AnyGenerator
    rating_share: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    """Shares are scaled to add up to 1, so they may be given in MVA and MW."""
    power_share: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """Of the bus's active and reactive power. Give it for all units, or they share by rating."""
    p_mw: float | None = None
    """With `q_mvar`, its own output. The shares divide only what the bus supplies beyond these."""
    q_mvar: float | None = None


class Plant(Strict):
    """Several units on one bus."""

    type: Literal["plant"] = "plant"
    units: Annotated[
        dict[Annotated[str, Field(pattern=r"^[^\s:]{1,12}$")], PlantUnit],
        Field(min_length=1, max_length=MOST_UNITS_ON_A_BUS),
    ]
    """By id."""

    @property
    def follows_grid(self) -> bool:
        return all(unit.device.follows_grid for unit in self.units.values())

    @model_validator(mode="after")
    def _can_share_a_bus(self) -> Self:
        shares = [unit.power_share for unit in self.units.values()]
        if set(shares) != {None} and (None in shares or not any(shares)):
            raise ValueError("give power_share for all units or for none, and not 0 for all")
        if len(self.units) > 1 and not all(u.device.impedance_pu for u in self.units.values()):
            raise ValueError("each of several units on a bus needs a reactance above 0")
        return self


if TYPE_CHECKING:
    Device = Generator | Plant
else:
    Device = one_of(*models_in(*GENERATORS).values(), Plant)


class Part(NamedTuple):
    """All about one of a unit's models that its equations depend on."""

    role: str
    model: type[DeviceModel]
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # of each parameter that is not left out


class Structure(NamedTuple):
    parts: tuple[Part, ...]
    holds_bus: bool
    switches: tuple[tuple[str, int], ...] = ()  # by qualified name


@dataclass(frozen=True, eq=False)
class Unit:
    bus: str
    rating_pu: float  # the base of its parameters
    generator: Generator
    correction: DeviceModel | None = None
    id: str = "1"  # of several that a model lumps, their ids with spaces between
    power_share: float = 1.0
    power_offset_mva: complex = 0j  # those of a bus add up to 0

    @property
    def name(self) -> str:
        if self.bus.endswith(TERMINAL):
            return self.bus.removesuffix(TERMINAL)
        return f"{self.bus}:{self.id}"

    def power_mva(self, source_mva: complex) -> complex:
        """Its part of what its source supplies at an operating point."""
        return source_mva * self.power_share + self.power_offset_mva

    @property
    def impedance_pu(self) -> complex:
        """On the grid's base."""
        return self.generator.impedance_pu / self.rating_pu

    @cached_property
    def models(self) -> dict[str, DeviceModel]:
        """By role, in the order in which signals flow through them."""
        learned = {} if self.correction is None else {CORRECTION: self.correction}
        return {GENERATOR: self.generator, **self.generator.controls, **learned}

    @cached_property
    def structure(self) -> Structure:
        parts = (
            Part(role, type(model), tuple((name, np.shape(v)) for name, v in _used(model)))
            for role, model in self.models.items()
        )
        switches = (
            (qualified(role, name), getattr(model, name))
            for role, model in self.models.items()
            for name, marks in parameter_fields(type(model)).items()
            if SWITCH in marks
        )
        return Structure(tuple(parts), self.impedance_pu == 0, tuple(switches))

    @cached_property
    def parameters(self) -> Reals:
        """Flattened, in the order of `structure`."""
        values = [np.ravel(value) for model in self.models.values() for _, value in _used(model)]
        return np.concatenate(values, dtype=float)


def units_of(bus: str, rating_pu: float, device: Device) -> list[Unit]:
    if not isinstance(device, Plant):
        return [Unit(bus, rating_pu, device)]
    ratings = np.array([unit.rating_share for unit in device.units.values()])
    powers = np.array([unit.power_share or 0 for unit in device.units.values()])
    shares = [
        (each / each.sum()).tolist() for each in (ratings, powers if powers.any() else ratings)
    ]
    own_mva = np.array([complex(u.p_mw or 0, u.q_mvar or 0) for u in device.units.values()])
    offsets_mva = (own_mva - own_mva.sum() * np.array(shares[1])).tolist()
    return [
        Unit(bus, rating_pu * rating_share, unit.device, None, id, power_share, offset_mva)
        for (id, unit), rating_share, power_share, offset_mva in zip(
            device.units.items(), *shares, offsets_mva, strict=True
        )
    ]


def has_machine(device: Device) -> bool:
    return any(isinstance(unit.generator, Machine) for unit in units_of("", 1.0, device))


def qualified(role: str, name: str) -> str:
    """Such as `inertia_s` or `exciter.avr_gain`."""
    return f"{role}.{name}" if role else name


def part_name(unit_id: str, role: str) -> str:
    """Among those of a bus, such as `1:exciter` or `PV:generator`."""
    return f"{unit_id}:{role or 'generator'}"


@cache
def parameter_fields(model: type[DeviceModel]) -> dict[str, list[Any]]:
    """Each parameter's bounds and marks. A control's field is the only kind that can be None."""
    fields = model.model_fields.items()
    return {name: f.metadata for name, f in fields if name != "type" and f.default is not None}


def _used(model: DeviceModel) -> Iterator[tuple[str, Any]]:
    for name, marks in parameter_fields(type(model)).items():
        if (value := getattr(model, name)) != 0 or OPTIONAL not in marks:
            yield name, value
