"""Sets the sources' devices on a grid, and checks that the result is stable."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.devices.model import SWITCH, DeviceModel
from voltfold.grid_cases.devices.unit import (
    Device,
    has_machine,
    parameter_fields,
    part_name,
    units_of,
)
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.ratings import ESTIMATED, about_ratings
from voltfold.grid_cases.network.elements import Source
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
    """Dynamics that a user chose must not make the grid unstable. Else the report says if it is."""
    if dynamics is None:
        return _noting(grid, linearise_devices(grid).instability())
    chosen = dict.fromkeys(range(len(grid.sources)), dynamics.all) if dynamics.all else {}
    for bus, device in dynamics.devices.items():
        chosen[grid.source_at(bus, f"dynamics.devices.{bus}")] = device
    ratings_pu = {
        grid.source_at(bus, f"dynamics.ratings_mva.{bus}"): rating_mva / grid.base_mva
        for bus, rating_mva in dynamics.ratings_mva.items()
    }
    sources = [_stated(s, chosen.get(k), ratings_pu.get(k)) for k, s in enumerate(grid.sources)]
    if any(has_machine(source.device) for source in sources):
        grid.require_frequency("machines, whose swings depend on it")
    report = [line for line in grid.report if not line.startswith((UNSTABLE, ESTIMATED))]
    report += about_ratings(sources)
    if chosen:
        buses = some_of([sources[index].bus for index in sorted(chosen)])
        report.append(f"The devices at bus {buses} were then replaced by those that were given.")
    changed = grid.changed(sources=tuple(sources), report=tuple(report))
    instability = linearise_devices(changed).instability()
    if instability and not (_has_stated_parts(grid) and linearise_devices(grid).instability()):
        raise InputError("dynamics", f"these make the grid unstable: {instability}.")
    return _noting(changed, instability)


def _noting(grid: Grid, instability: str | None) -> Grid:
    if not instability:
        return grid
    advice = (
        "It is simulated as it is, so a disturbance sets that mode off; check those units' data."
        if _has_stated_parts(grid)
        else "Set other dynamics before training."
    )
    report = (line for line in grid.report if not line.startswith(UNSTABLE))
    return grid.changed(report=(*report, f"{UNSTABLE}{instability}. {advice}"))


def _has_stated_parts(grid: Grid) -> bool:
    return any(source.assumed_parts or not source.assumed for source in grid.sources)


def _stated(source: Source, device: Device | None, rating_pu: float | None) -> Source:
    """Parameters are per unit of the rating, so they are only as sure as that is."""
    if device is None:
        parts = source.assumed_parts
        device_assumed = source.assumed and not source.only_rating_assumed
    else:
        parts = _with_defaults(device)
        device_assumed = bool(parts)
    rating_assumed = source.rating_assumed and rating_pu is None
    return replace(
        source,
        rating_pu=rating_pu or source.rating_pu,
        device=device or source.device,
        assumed=device_assumed or rating_assumed,
        rating_assumed=rating_assumed,
        nameplate_pu=source.nameplate_pu if rating_assumed and device is None else None,
        only_rating_assumed=rating_assumed and not device_assumed,
        assumed_parts=parts,
    )


def _with_defaults(device: Device) -> tuple[str, ...]:
    """Its parts that have some. A default of 0 that leaves a block out assumes nothing."""
    return tuple(
        part_name(unit.id, role)
        for unit in units_of("", 1.0, device)
        for role, _, used in unit.structure.parts
        if any(_is_guessed(unit.models[role], name) for name, _ in used)
    )


def _is_guessed(model: DeviceModel, name: str) -> bool:
    is_off = SWITCH in parameter_fields(type(model))[name] and not getattr(model, name)
    return name not in model.model_fields_set and not is_off
