"""/v1/grids."""

from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from fastapi import APIRouter, Form, UploadFile

from voltfold.grid_cases.devices import Device
from voltfold.grid_cases.dynamics import Dynamics, with_dynamics
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.loads import DEFAULT_BREAK_PU
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.wording import some_of
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.errors import ConflictError
from voltfold.service.limits import limits
from voltfold.service.schemas import Rectangular, SparseMatrix
from voltfold.service.validation_errors import parsed

router = APIRouter(prefix="/v1/grids", tags=["grids"])


class BranchOut(Strict):
    id: str
    from_bus: str
    to_bus: str
    in_service: bool


class SourceOut(Strict):
    bus: str
    rating_mva: float
    p_mw: float
    q_mvar: float
    device: Device
    assumed: bool
    """The device, or one of its parameters, is a default and not the owner's."""


class LoadOut(Strict):
    """Consumption at the operating point."""

    bus: str
    p_mw: float
    q_mvar: float


class GridOut(Strict):
    name: str
    base_mva: float
    frequency_hz: float
    load_break_pu: float
    bus_ids: list[str]
    bus_kinds: list[str]
    bus_rows: dict[str, int]
    operating_point: Rectangular
    admittance: SparseMatrix
    branches: list[BranchOut]
    sources: list[SourceOut]
    loads: list[LoadOut]
    dynamics_assumed: bool
    report: list[str]

    @classmethod
    def of(cls, grid: Grid) -> Self:
        v, used = grid.operating_point, grid.admittance_values != 0
        y, loads_mva = (
            grid.admittance_values[used],
            grid.loads.consumption_pu(np.abs(v)) * grid.base_mva,
        )
        return cls(
            name=grid.name,
            base_mva=grid.base_mva,
            frequency_hz=grid.frequency_hz,
            load_break_pu=grid.loads.break_pu,
            bus_ids=list(grid.bus_ids),
            bus_kinds=grid.bus_kinds,
            bus_rows=dict(grid.bus_rows),
            operating_point=Rectangular(re=v.real.tolist(), im=v.imag.tolist()),
            admittance=SparseMatrix(
                row=grid.pattern.rows[used].tolist(),
                col=grid.pattern.cols[used].tolist(),
                re=y.real.tolist(),
                im=y.imag.tolist(),
                shape=(grid.size, grid.size),
            ),
            branches=[BranchOut.model_validate(b, from_attributes=True) for b in grid.branches],
            sources=[
                SourceOut(
                    bus=source.bus,
                    rating_mva=source.rating_pu * grid.base_mva,
                    p_mw=mva.real,
                    q_mvar=mva.imag,
                    device=source.device,
                    assumed=source.assumed,
                )
                for source, mva in zip(
                    grid.sources, grid.source_power_pu * grid.base_mva, strict=True
                )
            ],
            loads=[
                LoadOut(bus=bus, p_mw=mva.real, q_mvar=mva.imag)
                for bus, mva in zip(grid.bus_ids, loads_mva, strict=True)
                if mva
            ],
            dynamics_assumed=grid.dynamics_assumed,
            report=list(grid.report),
        )


class GridEntry(Strict):
    name: str


class GridList(Strict):
    grids: list[GridEntry]
    unreadable: dict[str, str]
    """The others, and why they cannot be read."""


class GridUpload(Strict):
    name: str
    file: UploadFile
    """A MATPOWER case (.m) or a pandapower net (.json)."""
    frequency_hz: float | None = None
    load_break_pu: float = DEFAULT_BREAK_PU
    """Below this voltage a load acts as an impedance; 0 keeps constant power."""
    dynamics: str | None = None
    """JSON, like a variant's `dynamics`. Without it, every generator is an assumed droop."""


class Variant(Strict):
    name: str
    dynamics: Dynamics


@router.get("")
def list_grids(services: ServicesDep) -> GridList:
    unreadable = services.grids.unreadable()
    entries = [GridEntry(name=name) for name in services.grids.names() if name not in unreadable]
    return GridList(grids=entries, unreadable=unreadable)


@router.get("/{name}")
def get_grid(name: str, services: ServicesDep) -> GridOut:
    return GridOut.of(services.grids.get(name))


@router.post("", status_code=201)
def upload_grid(
    form: Annotated[GridUpload, Form(media_type="multipart/form-data")], services: ServicesDep
) -> GridOut:
    """Imports a grid file and solves its power flow. If it is refused, nothing is stored."""
    services.grids.check_free(form.name)
    limits().grid_file_bytes.check(form.file.size or 0, "file")
    dynamics = parsed(Dynamics, form.dynamics, "dynamics") if form.dynamics else None
    imported = import_grid(
        form.name,
        form.file.file.read(),
        frequency_hz=form.frequency_hz,
        load_break_pu=form.load_break_pu,
        buses=limits().buses,
    )
    grid = with_dynamics(imported, dynamics)
    services.grids.add(grid)
    return GridOut.of(grid)


@router.post("/{name}/variants", status_code=201)
def add_variant(name: str, body: Variant, services: ServicesDep) -> GridOut:
    """The same network with other dynamics, under a new name. A stored grid never changes."""
    services.grids.check_free(body.name)
    grid = with_dynamics(replace(services.grids.get(name), name=body.name), body.dynamics)
    services.grids.add(grid)
    return GridOut.of(grid)


@router.delete("/{name}", status_code=204)
def delete_grid(name: str, services: ServicesDep) -> None:
    """Not a built-in grid, nor one that a model, a dataset, a job or a schedule uses."""
    services.grids.check_deletable(name)
    if users := services.models.trained_on(name):
        raise ConflictError(
            "grid",
            f"{name!r} is the grid of {some_of([str(u) for u in users])}; delete those first.",
        )
    services.refuse_if_in_use("grid", name)
    services.grids.delete(name)
