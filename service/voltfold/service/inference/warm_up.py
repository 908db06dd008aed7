"""Compiles units ahead of their first request. Units of one structure share their code."""

from itertools import product

from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.models.grid.simulation.cpu.codegen import address_of
from voltfold.models.grid.simulation.cpu.kernels.records import PROGRAMS
from voltfold.models.grid.simulation.starts import holding_units
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.service.registry.kinds import AnyModel


def compile_units(units: UnitSet) -> None:
    """All that a request may need: with outputs, and with a scenario's own parameters."""
    for group, which, own in product(units.groups, PROGRAMS, (False, True)):
        address_of(group.equations, which, own_constants=own)


def compile_model(model: AnyModel) -> None:
    """With its grid's simulator, which the dashboard asks beside it, and what solves a start."""
    if isinstance(model, Surrogate):
        for units in (model.units, model.grid.units, holding_units(model.grid)):
            compile_units(units)
