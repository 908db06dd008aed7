"""Sets the sources' devices on a grid, and checks that the result is stable."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.devices.unit import Device, units_of
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.wording import some_of

UNSTABLE = "The grid is unstable with these dynamics: "


class Dynamics(Strict):
    """Parameters are per unit of each source's rating. One that is left out takes its default."""

    all: Device | None = None
    """For every source that `devices` does not name."""
    devices: dict[str, Device] = Field(default_factory=dict)
    """By bus."""
    ratings_mva: dict[str, Annotated[float, Field(ge=1e-6, le=1e7)]] = Field(default_factory=dict)
    """By bus."""


def with_dynamics(grid: Grid, dynamics: Dynamics | None) -> Grid:
    """Dynamics that a user chose must be stable. For defaults, the report says if they are not."""
    if dynamics is None:
        instability = linearise_devices(grid).instability()
        note = (
            [f"{UNSTABLE}{instability}. Set other dynamics before training."] if instability else []
        )
        return replace(grid, report=(*grid.report, *note))
    sources = list(grid.sources)
    chosen = dict.fromkeys(range(len(sources)), dynamics.all) if dynamics.all else {}
    for bus, device in dynamics.devices.items():
        chosen[grid.source_at(bus, f"dynamics.devices.{bus}")] = device
    for index, device in chosen.items():
        sources[index] = replace(sources[index], device=device, assumed=_has_defaults(device))
    for bus, rating_mva in dynamics.ratings_mva.items():
        index = grid.source_at(bus, f"dynamics.ratings_mva.{bus}")
        sources[index] = replace(sources[index], rating_pu=rating_mva / grid.base_mva)
    report = [line for line in grid.report if not line.startswith(UNSTABLE)]
    if chosen:
        buses = some_of([sources[index].bus for index in sorted(chosen)])
        report.append(f"The devices at bus {buses} were then replaced by those that were given.")
    changed = replace(grid, sources=tuple(sources), report=tuple(report))
    if instability := linearise_devices(changed).instability():
        raise InputError("dynamics", f"these make the grid unstable: {instability}.")
    return changed


def _has_defaults(device: Device) -> bool:
    """A default that leaves a part out, such as a control, assumes nothing."""
    return any(
        name not in part.model_fields_set
        for unit in units_of("", 1.0, device)
        for part, (_, _, used) in zip(unit.models.values(), unit.structure.parts, strict=True)
        for name, _ in used
    )
