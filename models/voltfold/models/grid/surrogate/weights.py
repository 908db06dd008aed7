"""Learned units as named arrays, which say by their names what the units are made of.

Units with the same structure are stored together: `units/3/sources` lists the units of group 3,
and `units/3/exciter/dc_exciter/avr_gain` is (fit, unit). Fit 0 is the model, and the others are its
ensemble. A model has one unit for each source, or else the units that `stated` divides it into.
`unrecorded/sources` lists the sources that keep all the grid's own units.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.catalogue import CONTROLS, GENERATORS, models_in
from voltfold.grid_cases.devices.model import OPTIONAL
from voltfold.grid_cases.devices.unit import (
    CORRECTION,
    GENERATOR,
    Unit,
    parameter_fields,
    qualified,
)
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.surrogate.stated import as_stated, black_box, divided

Weights = dict[str, NDArray[Any]]  # not torch's, which takes seconds to import
UNRECORDED = "unrecorded/sources"
FLEET_NOISE = "fleet.noise_pu"  # it marks a fleet model of format 1, and its encoder
_GENERATOR = "generator"  # its role has no name


class LearnedUnits(NamedTuple):
    units: UnitSet
    ensemble: Reals  # (member, parameter): other fits, each to a part of the runs


def weights_of(
    units: UnitSet, ensemble: Reals | None = None, unrecorded: Sequence[int] = ()
) -> Weights:
    fits, weights = np.vstack([units.parameters, *([] if ensemble is None else ensemble)]), {}
    for number, group in enumerate(units.groups):
        weights[f"units/{number}/sources"] = np.array(group.members)
        for role, model, shapes in units.units[group.members[0]].structure.parts:
            prefix = f"units/{number}/{role or _GENERATOR}/{model.model_fields['type'].default}"
            for name, shape in shapes:
                places = group.parameters[group.equations.parameters[qualified(role, name)]].T
                values = fits[:, places].reshape(len(fits), len(places), *shape)
                weights[f"{prefix}/{name}"] = values
    return weights | ({UNRECORDED: np.array(unrecorded)} if unrecorded else {})


def with_fits(weights: Weights, units: UnitSet, fits: Reals) -> Weights:
    """The same units with other parameters, (fit, parameter)."""
    both = weights_of(units, fits)
    return weights | {k: t if k.endswith("/sources") else t[1:] for k, t in both.items()}


def fit_of(weights: Weights, fit: int) -> Weights:
    """One of the fits, as a model with no ensemble."""
    return {k: each if k.endswith("/sources") else each[[fit]] for k, each in weights.items()}


def learned_units(grid: Grid, weights: Weights) -> LearnedUnits:
    """Raises ValueError, KeyError or IndexError if they do not fit the grid or each other."""
    groups: dict[str, dict[tuple[str, ...], Reals]] = defaultdict(dict)
    weights = dict(weights)
    unrecorded = weights.pop(UNRECORDED, np.zeros(0)).tolist()
    for key, array in weights.items():
        _, number, *path = key.split("/")
        groups[number][tuple(path)] = array
    found: dict[int, tuple[Unit, dict[str, Reals]]] = {}
    places = [
        unit
        for k, source in enumerate(grid.sources)
        for unit in (as_stated if k in unrecorded else divided)(source).units
    ]
    if len(places) != sum(len(arrays["sources",]) for arrays in groups.values()):
        places = [black_box(source).unit for source in grid.sources]
    for arrays in groups.values():
        for k, index in enumerate(arrays.pop(("sources",)).tolist()):
            own = {path: array[:, k] for path, array in arrays.items()}
            by_name = {qualified(_role(role), name): fits for (role, _, name), fits in own.items()}
            central = {path: fits[0].tolist() for path, fits in own.items()}
            unit = unit_from(places[index].bus, places[index].rating_pu, central)
            unit = replace(places[index], generator=unit.generator, correction=unit.correction)
            found[index] = unit, by_name
    ordered = [found[index] for index in range(len(places))]
    units = grid.assemble([unit for unit, _ in ordered])
    columns = [
        by_name[name].reshape(len(by_name[name]), -1)
        for (_, by_name), equations in zip(ordered, units.equations, strict=True)
        for name in equations.parameters
    ]
    return LearnedUnits(units, np.hstack(columns or [np.zeros((1, 0))], dtype=float)[1:])


def unit_from(bus: str, rating_pu: float, parameters: Mapping[tuple[str, ...], Any]) -> Unit:
    """From values by (role, type, name). An optional parameter that is not among them is 0."""
    known = models_in(*GENERATORS, *CONTROLS, "learned")
    fields: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for (role, kind, name), value in parameters.items():
        fields[_role(role), kind][name] = value
    models: dict[str, Any] = {}
    for role, kind in sorted(fields, reverse=True):  # the generator last, as it holds its controls
        marked = parameter_fields(known[kind]).items()
        given = {name: 0.0 for name, marks in marked if OPTIONAL in marks} | fields[role, kind]
        if role == GENERATOR:
            given |= {role: model for role, model in models.items() if role != CORRECTION}
        models[role] = known[kind].model_validate(given)
    return Unit(bus, rating_pu, models[GENERATOR], models.get(CORRECTION))


def _role(stored: str) -> str:
    return GENERATOR if stored == _GENERATOR else stored
