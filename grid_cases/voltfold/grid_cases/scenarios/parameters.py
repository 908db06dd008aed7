"""Device parameters that a scenario sets for itself."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.catalogue import ROLES, models_in
from voltfold.grid_cases.devices.model import IMPEDANCE, OPTIONAL, SWITCH, DeviceModel
from voltfold.grid_cases.devices.unit import Unit, parameter_fields, qualified
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario

# By name: (scenario, source). NaN where the scenario does not set it.
ParameterTable = dict[str, Reals]
Bounds = dict[str, tuple[float, float]]  # by name
SMALLEST_OPTIONAL = 1e-3  # 0 would take a part out of the equations, which no scenario can


@cache
def _bounds(role: str, model: type[DeviceModel]) -> Bounds:
    """Of those that a scenario may set. An impedance is part of the network's equations."""
    fields = model.model_json_schema()["properties"]
    return {
        qualified(role, name): (
            SMALLEST_OPTIONAL if OPTIONAL in marks else fields[name]["minimum"],
            fields[name]["maximum"],
        )
        for name, marks in parameter_fields(model).items()
        if IMPEDANCE not in marks and SWITCH not in marks and "minimum" in fields[name]
    }


def settable(unit: Unit) -> Bounds:
    """A part that the unit's equations leave out cannot be set."""
    return {
        key: _bounds(role, model)[key]
        for role, model, shapes in unit.structure.parts
        for name, _ in shapes
        if (key := qualified(role, name)) in _bounds(role, model)
    }


@cache
def allowed_values() -> Bounds:
    """The widest that any model has."""
    widest: Bounds = {}
    for folder, role in ROLES.items():
        for model in models_in(folder).values():
            for name, (low, high) in _bounds(role, model).items():
                lowest, highest = widest.get(name, (low, high))
                widest[name] = min(low, lowest), max(high, highest)
    return widest


def settable_by_source(units: UnitSet) -> list[Bounds]:
    """What a scenario gives for a bus goes to each of its units that has that parameter."""
    by_source: list[Bounds] = [{} for _ in units.source_impedance_pu]
    for unit, source in zip(units.units, units.source.tolist(), strict=True):
        by_source[source] |= settable(unit)
    return by_source


def parameter_table(
    grid: Grid, scenarios: Sequence[Scenario], bounds: Sequence[Bounds]
) -> ParameterTable:
    """`bounds` lists, for each source, the parameters that can be set."""
    shape = len(scenarios), len(grid.sources)
    table: ParameterTable = {}
    source_at: dict[str, int] = {}
    for index, scenario in enumerate(scenarios):
        for bus, values in (scenario.parameters or {}).items():
            try:
                if bus not in source_at:
                    source_at[bus] = grid.source_at(bus, bus)
                _check(bus, values, bounds[source_at[bus]])
                for name in values.keys() - table.keys():
                    table[name] = np.full(shape, np.nan)
                _enter(table, index, source_at[bus], bus, values)
            except InputError as error:
                raise error.within(f"scenarios[{index}].parameters") from None
    return table


def with_parameters(units: UnitSet, table: ParameterTable, scenarios: int) -> Reals:
    """(scenario, parameter): the units' own, but for those in the table."""
    values = np.tile(units.parameters, (scenarios, 1))
    for group in units.groups:
        for name in table.keys() & group.equations.parameters.keys():
            places = group.parameters[group.equations.parameters[name].start]
            given = table[name][:, units.source[group.members]]
            values[:, places] = filled(given, values[:, places])
    return values


def filled(given: Reals, otherwise: Reals) -> Reals:
    return np.where(np.isnan(given), otherwise, given)


def _check(bus: str, values: Mapping[str, float], known: Bounds) -> None:
    for name, value in values.items():
        if name not in known:
            choice = f"use {' or '.join(known)}" if known else _NONE_TO_SET
            raise InputError(f"{bus}.{name}", f"cannot be set on this source; {choice}.")
        low, high = known[name]
        if not low <= value <= high:
            raise InputError(f"{bus}.{name}", f"must be from {low:g} to {high:g}, not {value:g}.")


def _enter(
    table: ParameterTable, index: int, source: int, bus: str, values: Mapping[str, float]
) -> None:
    for name, value in values.items():
        earlier = table[name][index, source]
        if earlier < value or earlier > value:
            raise InputError(
                bus, "is joined by a switch to another bus named here; give one value for both."
            )
        table[name][index, source] = value


_NONE_TO_SET = (
    "what this model learned there holds only for the parameters that it was trained with. Use a"
    " fleet model, such as ieee14-fleet, or the simulator"
)
