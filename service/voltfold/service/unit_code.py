"""Compiles units ahead of their first request. Units of one structure share their code."""

from itertools import product

from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.models.grid.simulation.cpu.codegen import address_of
from voltfold.models.grid.simulation.cpu.records import EMF, OUTPUTS, RATES
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.service.store.model_kinds import AnyModel


def compile_units(units: UnitSet) -> None:
    """All that a request may need: with outputs, and with a scenario's own parameters."""
    for group, which, own in product(units.groups, (EMF, RATES, OUTPUTS), (False, True)):
        address_of(group.equations, which, own_constants=own)


def compile_model(model: AnyModel) -> None:
    """With its grid's simulator, which the dashboard asks beside it."""
    if isinstance(model, Surrogate):
        compile_units(model.units)
        compile_units(model.grid.units)
