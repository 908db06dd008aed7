"""Plays a stated unit back as it is, and fits only the parts that are not stated."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np

from voltfold.grid_cases.devices.unit import GENERATOR, Unit
from voltfold.models.grid.surrogate.stated import Division
from voltfold.models.grid.training.fitting import completion
from voltfold.models.grid.training.fitting.kind import Kind, Part, Site, Values
from voltfold.models.grid.training.fitting.search import POOR, Search

# A control that the grid does not name is added only if it takes the error down to this share.
CONVINCING = 0.4


def fixed_kind(unit: Unit) -> Kind:
    """Its models as they are, with nothing to fit."""
    parts = []
    for role, _, shapes in unit.structure.parts:
        model = unit.models[role]
        values = {name: getattr(model, name) for name, _ in shapes}
        words = model.type.upper() if model.record else model.type.replace("_", " ")
        parts.append(Part(role, model.type, words, {}, partial(_as_given, values)))
    return Kind(()).plus(*parts)


def _as_given(values: Values, coordinates: SimpleNamespace, site: Site) -> Values:
    return values


def complete_stated(search: Search, division: Division, fixed: Kind) -> None:
    """`fixed` is the unit as the grid has it."""
    unit, stated = division.unit, division.stated_roles
    family = completion.FOLLOWING if unit.generator.follows_grid else completion.MACHINE
    options = {role: family[role] for role in family if role in unit.models.keys() - stated}
    if all(unit.models[role].record for role in options):  # standard, if only assumed to be right
        search.adopt(search.fitted(fixed, [{}]))
    if options:
        completion.begin(search, fixed.without(*options), options, {})
        completion.complete(search, options)
    takes = type(unit.generator).model_fields.keys() - unit.models.keys()
    absent = {role: family[role] for role in family if role in takes and role != GENERATOR}
    if absent and not division.others and search.error() > POOR:
        without = search.best
        completion.complete(search, absent | options)
        if search.error() > CONVINCING * search.error(without):
            search.adopt(without)


def mismatch(search: Search, noise_pu: float) -> float:
    """`Search.error`, less what noise of this size on the current accounts for."""
    squares = search.best.squares - 2 * noise_pu**2 * search.playback.duration_s
    error = search.error(search.best._replace(squares=np.maximum(squares, 0)))
    return min(error, 1.0) if math.isfinite(error) else 1.0
