"""Device parameters that a scenario sets for itself."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import get_args

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import Device
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario

# By name: (scenario, source). NaN where the scenario does not set it.
ParameterTable = dict[str, Reals]


def stated_parameters(device: Device) -> dict[str, float]:
    """Those that a scenario may set. The reactance is part of the network's equations."""
    return device.model_dump(exclude={"type", "x_pu"})


@cache
def allowed_values() -> dict[str, tuple[float, float]]:
    """By name, the same limits as a grid's own devices have."""
    schemas = (kind.model_json_schema() for kind in get_args(get_args(Device)[0]))
    return {
        name: (field["minimum"], field["maximum"])
        for schema in schemas
        for name, field in schema["properties"].items()
        if "minimum" in field
    }


def parameter_table(
    grid: Grid, scenarios: Sequence[Scenario], names: Sequence[Sequence[str]]
) -> ParameterTable:
    """`names` lists, for each source, the parameters that can be set."""
    shape = len(scenarios), len(grid.sources)
    table = {name: np.full(shape, np.nan) for known in names for name in known}
    source_at: dict[str, int] = {}
    for index, scenario in enumerate(scenarios):
        for bus, values in (scenario.parameters or {}).items():
            try:
                if bus not in source_at:
                    source_at[bus] = grid.source_at(bus, bus)
                _enter(table, index, source_at[bus], bus, values, names[source_at[bus]])
            except InputError as error:
                raise error.within(f"scenarios[{index}].parameters") from None
    return table


def filled(given: Reals, otherwise: Reals) -> Reals:
    return np.where(np.isnan(given), otherwise, given)


def _enter(
    table: ParameterTable,
    index: int,
    source: int,
    bus: str,
    values: Mapping[str, float],
    known: Sequence[str],
) -> None:
    for name, value in values.items():
        if name not in known:
            choice = f"use {' or '.join(known)}" if known else _NONE_TO_SET
            raise InputError(f"{bus}.{name}", f"cannot be set on this source; {choice}.")
        low, high = allowed_values()[name]
        if not low <= value <= high:
            raise InputError(f"{bus}.{name}", f"must be from {low:g} to {high:g}, not {value:g}.")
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
