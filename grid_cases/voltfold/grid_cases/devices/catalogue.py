"""Finds the device models in a folder, so that a new one needs no entry anywhere."""

import operator
from functools import cache, reduce
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, Any

from pydantic import Field

from voltfold.grid_cases.devices.model import DeviceModel

GENERATORS = "inverters", "machines"
MACHINE_CONTROLS = "exciters", "governors", "stabilisers"
INVERTER_CONTROLS = "electrical_controls", "plant_controls"
CONTROLS = *MACHINE_CONTROLS, *INVERTER_CONTROLS
GENERATOR = ""  # its role in a unit. That of a control is the generator's field that holds it.
ROLES = dict.fromkeys(GENERATORS, GENERATOR) | {each: each.removesuffix("s") for each in CONTROLS}
# A control in one of these roles acts through the other, and needs it.
FEEDS = {"stabiliser": "exciter", "plant_control": "electrical_control"}


@cache
def models_in(*folders: str) -> dict[str, type[DeviceModel]]:
    """By `type`. A base class has none."""
    packages = [import_module(f"{__package__}.{folder}") for folder in folders]
    modules = [
        import_module(f"{package.__name__}.{file.name}")
        for package in packages
        for file in iter_modules(package.__path__)
    ]
    return {
        model.model_fields["type"].default: model
        for module in modules
        for model in vars(module).values()
        if isinstance(model, type) and issubclass(model, DeviceModel)
        if model.__module__ == module.__name__ and not model.model_fields["type"].is_required()
    }


def one_of(*models: type) -> Any:
    """The type of a field that takes any of these, told apart by `type`."""
    return Annotated[reduce(operator.or_, models), Field(discriminator="type")]
