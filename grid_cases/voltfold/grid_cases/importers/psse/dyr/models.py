"""From a DYR record to a device model, by the layout that the model's own class states."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from pydantic import ValidationError

from voltfold.grid_cases.devices.catalogue import GENERATOR, ROLES, models_in
from voltfold.grid_cases.devices.model import (
    LONGEST_S,
    OPTIONAL,
    REMOTE_BUS,
    SECOND_BUS,
    SECOND_ID,
    SHORTEST_S,
    TIME_CONSTANT,
    DeviceModel,
)
from voltfold.grid_cases.devices.unit import parameter_fields
from voltfold.grid_cases.importers.psse.dyr.records import Record, bus_number, unit_id
from voltfold.grid_cases.importers.psse.raw.records import number_in

NEGLIGIBLE = 1e-12  # the reciprocal of what is less could overflow
_SOURCE_IMPEDANCE = {"r_pu": "ZR (in the RAW file)", "x_pu": "ZX (in the RAW file)"}


class Standard(NamedTuple):
    role: str
    model: type[DeviceModel]


@cache
def standard_models() -> dict[str, Standard]:
    """By PSS/E's name."""
    return {
        name.upper(): Standard(role, model)
        for folder, role in ROLES.items()
        for name, model in models_in(folder).items()
        if model.record
    }


def standard_of(record: Record) -> Standard | None:
    return None if record.connection else standard_models().get(record.model)


def model_of(record: Record, beside: Mapping[str, Any]) -> DeviceModel:
    """`beside` holds the fields that the record lacks, such as a generator's controls."""
    model = standard_models()[record.model].model
    try:
        return model.model_validate({**_fields(record), **moved_into_range(record), **beside})
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input", "it")
        names = {field: name for name, field in model.record.items()}
        if first["loc"]:
            name = (_SOURCE_IMPEDANCE | names)[str(first["loc"][0])]
            raise record.refusal(f"has {name} = {first['input']:g}, but {cause}") from None
        for field, name in names.items():
            cause = cause.replace(field, name) if "_" in field else cause
        raise record.refusal(f"cannot be simulated: {cause}") from None


def moved_into_range(record: Record) -> dict[str, float]:
    """By field: time constants that stand for no lag at all, or for one that never ends."""
    role, model = standard_models()[record.model]
    marks, moved = parameter_fields(model), {}
    for field, value in _fields(record).items():
        if TIME_CONSTANT not in marks[field]:
            continue
        needs_lag = OPTIONAL not in marks[field] and role != GENERATOR
        if 0 < value < SHORTEST_S or (value == 0 and needs_lag):
            moved[field] = SHORTEST_S
        elif value > LONGEST_S:
            moved[field] = LONGEST_S
    return moved


def remote_buses(record: Record) -> list[str]:
    """Other than the unit's own."""
    buses = (bus_number(text) for _, field, text in _values(record) if field == REMOTE_BUS)
    return [bus for bus in buses if bus not in ("0", "", record.bus) and number_in(bus) != 0]


def second_unit(record: Record) -> str | None:
    """The low-pressure unit of a cross-compound turbine."""
    texts = {field: text for _, field, text in _values(record)}
    if number_in(texts.get(SECOND_BUS) or "0") == 0:
        return None
    return f"{bus_number(texts[SECOND_BUS])}:{unit_id(texts[SECOND_ID])}"


def _fields(record: Record) -> dict[str, float]:
    known = standard_models()[record.model].model.model_fields
    return {
        field: _number(record, name, text)
        for name, field, text in _values(record)
        if field in known
    }


def _values(record: Record) -> list[tuple[str, str, str]]:
    """Each one's name in PSS/E, its field, and its text."""
    layout, values = standard_models()[record.model].model.record, record.values
    if len(values) < len(layout):
        raise record.refusal(
            f"has too few values: {len(values)} of {len(layout)} ({', '.join(layout)})"
        )
    if any(number_in(text or "0") != 0 for text in values[len(layout) :]):
        raise record.refusal(
            f"has too many values: {len(values)} for {len(layout)} ({', '.join(layout)}). Check for"
            " a missing slash, and that the decimal mark is a point"
        )
    return [(*each, text) for each, text in zip(layout.items(), values, strict=False)]


def _number(record: Record, name: str, text: str) -> float:
    value = number_in(text or "0")
    if not math.isfinite(value):
        raise record.refusal(f"has {name} = {text!r}, which is not a number")
    return value if abs(value) > NEGLIGIBLE else 0.0
