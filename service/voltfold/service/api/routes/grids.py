"""/v1/grids."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter

from voltfold.grid_cases.importers.dynamics import with_dynamics
from voltfold.models.grid.simulation.cpu.compiling import compile_units
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.schemas.grids import (
    GridList,
    GridOut,
    GridUpload,
    Variant,
)
from voltfold.service.api.schemas.listings import readable
from voltfold.service.api.uploads import MULTIPART, content_of, text_of
from voltfold.service.limits import limits
from voltfold.service.storage.grids import add_grid_file

router = APIRouter(prefix="/v1/grids", tags=["grids"], route_class=LargeJsonRoute)


@router.get("")
def list_grids(services: ServicesDep) -> GridList:
    unreadable = services.grids.unreadable()
    return GridList(grids=readable(services.grids.names(), unreadable), unreadable=unreadable)


@router.get("/{name}", response_model_exclude_none=True)
def get_grid(name: str, services: ServicesDep) -> GridOut:
    return GridOut.of(services.grids.get(name))


@router.post("", status_code=201, response_model_exclude_none=True)
def upload_grid(form: Annotated[GridUpload, MULTIPART], services: ServicesDep) -> GridOut:
    """Imports a grid file and solves its power flow. If it is refused, nothing is stored."""
    for field, part in (("file", form.file), ("dyr", form.dyr)):
        limits().grid_file_bytes.check((part and part.size) or 0, field)
    grid = add_grid_file(
        services.grids,
        form.name,
        form.file.file.read(),
        dyr=form.dyr.file.read() if form.dyr else None,
        dynamics=content_of(form.dynamics),
        frequency_hz=form.frequency_hz,
        load_break_pu=form.load_break_pu,
        load_model=text_of(form.load_model),
    )
    compile_units(grid, grid.units)
    return GridOut.of(grid)


@router.post("/{name}/variants", status_code=201, response_model_exclude_none=True)
def add_variant(name: str, body: Variant, services: ServicesDep) -> GridOut:
    """The same network with other dynamics, under a new name. A stored grid never changes."""
    services.grids.check_free(body.name)
    grid = with_dynamics(replace(services.grids.get(name), name=body.name), body.dynamics)
    services.grids.add(grid)
    compile_units(grid, grid.units)
    return GridOut.of(grid)


@router.delete("/{name}", status_code=204)
def delete_grid(name: str, services: ServicesDep) -> None:
    """With its snapshots; unless it is built in, or a model, dataset, job or schedule uses it."""
    services.deletions.delete_grid(name)
