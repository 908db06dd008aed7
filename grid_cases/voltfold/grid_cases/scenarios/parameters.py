"""Device parameters that a scenario sets for itself."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.catalogue import ROLES, models_in
from voltfold.grid_cases.devices.model import IMPEDANCE, OPTIONAL, SWITCH, DeviceModel
from voltfold.grid_cases.devices.unit import Unit, parameter_fields, qualified
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario

# By name: (scenario, unit). NaN where the scenario does not set it.
ParameterTable = dict[str, Reals]
Bounds = dict[str, tuple[float, float]]  # by name
SMALLEST_OPTIONAL = 1e-3  # 0 would take a part out of the equations, which no scenario can

# What a short name stands for in a unit's controls, and the power of the value that goes there.
SHORT_NAMES = {
    "droop_pu": {"governor.droop_pu": 1, "governor.speed_gain": -1},
    "avr_gain": {"exciter.avr_gain": 1},
}
# A bus has one value of each of these: the mean by rating of this power of its units' values.
MEAN_POWERS = {"inertia_s": 1, "droop_pu": -1, "avr_gain": 1, "k_p": 1, "tau_p_s": 1}
Proportions = Callable[[str, tuple[int, ...]], dict[int, float]]


def full_name(name: str, known: Bounds) -> tuple[str, int]:
    """Among a unit's parameters, with the power as in `SHORT_NAMES`."""
    spellings = [(name, 1), *SHORT_NAMES.get(name, {}).items()]
    return next((each for each in spellings if each[0] in known), (name, 1))


@cache
def _bounds(role: str, model: type[DeviceModel]) -> Bounds:
    """Of those that a scenario may set. An impedance is part of the network's equations."""
    fields = model.model_json_schema()["properties"]
    return {
        qualified(role, name): (
            fields[name]["minimum"] or (SMALLEST_OPTIONAL if OPTIONAL in marks else 0),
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
    return widest | {name: widest[full_name(name, widest)[0]] for name in SHORT_NAMES}


def parameter_table(
    grid: Grid,
    scenarios: Sequence[Scenario],
    bounds: Sequence[Bounds],
    units: UnitSet | None = None,
) -> ParameterTable:
    """`bounds` lists what can be set, for each of `units`, or without them for each source.

    A value for a bus goes to each of its units that has that parameter, unless one has its own.
    If it is one of `MEAN_POWERS`, unlike units keep their proportions and have it as their mean.
    """
    table: ParameterTable = {}
    places: dict[str, list[int]] = {}
    proportions = cache(partial(_proportions, units))
    for index, scenario in enumerate(scenarios):
        if not scenario.parameters:
            continue
        by_bus, by_unit = dict[tuple[str, int], float](), dict[tuple[str, int], float]()
        try:
            for key in sorted(scenario.parameters, key=grid.bus_rows.__contains__):  # units first
                if key not in places:
                    places[key] = _places(grid, units, key)
                own = {place: bounds[place] for place in places[key]}
                into = by_bus if key in grid.bus_rows else by_unit
                _enter(into, key, scenario.parameters[key], own, by_unit, proportions)
        except InputError as error:
            raise error.within(f"scenarios[{index}].parameters") from None
        for (name, place), value in (by_bus | by_unit).items():
            if name not in table:
                table[name] = np.full((len(scenarios), len(bounds)), np.nan)
            table[name][index, place] = value
    return table


def lumped(bus: str) -> str:
    return f"this model has one unit for all those at bus {bus}"


def with_parameters(units: UnitSet, table: ParameterTable, scenarios: int) -> Reals:
    """(scenario, parameter): the units' own, but for those in the table."""
    values = np.tile(units.parameters, (scenarios, 1))
    for group in units.groups:
        for name in table.keys() & group.equations.parameters.keys():
            places = group.parameters[group.equations.parameters[name].start]
            given = table[name][:, group.members]
            values[:, places] = filled(given, values[:, places])
    return values


def filled(given: Reals, otherwise: Reals) -> Reals:
    return np.where(np.isnan(given), otherwise, given)


def _places(grid: Grid, units: UnitSet | None, key: str) -> list[int]:
    """Of the units that a bus, or `BUS:ID`, names."""
    bus, _, id = key.rpartition(":") if key not in grid.bus_rows else ("", "", "")
    try:
        named = grid.units_at(bus, id) if bus else grid.units_at(key, None)
    except InputError as error:
        raise InputError(key, error.problem) from None
    places = []
    for source, id in named:
        first, end = units.first_unit[source : source + 2] if units else (source, source + 1)
        if units and end - first > 1:
            places += [k for k in range(first, end) if units.units[k].id == id]
        elif bus and len(grid.sources[source].unit_shares) > 1:
            raise InputError(key, f"{lumped(bus)}; name the bus alone.")
        else:
            places.append(int(first))
    return places


def _proportions(units: UnitSet | None, name: str, places: tuple[int, ...]) -> dict[int, float]:
    """Each unit's own value over their mean; nothing if they are alike."""
    if units is None or name not in MEAN_POWERS or len(places) < 2:
        return {}
    own = {}
    for place in places:
        key, power = full_name(name, known := settable(units.units[place]))
        if key in known and (value := units.parameters[units.parameter_place(place, key).start]):
            own[place] = float(value) ** power
    if len(set(own.values())) < 2:
        return {}
    power, ratings_pu = MEAN_POWERS[name], units.ratings_pu[list(own)]
    mean = float(np.average(np.power(list(own.values()), power), weights=ratings_pu)) ** power
    return {place: value / mean for place, value in own.items()}


def _enter(
    given: dict[tuple[str, int], float],
    key: str,
    values: Mapping[str, float],
    bounds: Mapping[int, Bounds],
    by_unit: Mapping[tuple[str, int], float],
    proportions: Proportions,
) -> None:
    for name, value in values.items():
        spelt = {place: full_name(name, own) for place, own in bounds.items()}
        spelt = {place: each for place, each in spelt.items() if each[0] in bounds[place]}
        if not spelt:
            known = dict.fromkeys(each for own in bounds.values() for each in own)
            choice = f"use {' or '.join(known)}" if known else _NONE_TO_SET
            raise InputError(f"{key}.{name}", f"cannot be set on this source; {choice}.")
        shares = proportions(name, tuple(k for k in spelt if (spelt[k][0], k) not in by_unit))
        for place, (own_name, power) in spelt.items():
            low, high = sorted(end**power for end in bounds[place][own_name])
            if not low <= value <= high:
                problem = f"must be from {low:g} to {high:g}, not {value:g}."
                raise InputError(f"{key}.{name}", problem)
            own_value = min(max(value * shares.get(place, 1), low), high) ** power
            if given.setdefault((own_name, place), own_value) != own_value:
                raise InputError(
                    key, "is joined by a switch to another bus named here; give one value for both."
                )


_NONE_TO_SET = (
    "what this model learned there holds only for the parameters that it was trained with. Use the"
    " simulator"
)
