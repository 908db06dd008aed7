"""/v1/grids/{grid}/snapshots."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.datastructures import Headers
from starlette.routing import Match
from starlette.types import Scope

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.snapshots.matching import read_snapshot, snapshot_of
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.schemas.snapshots import (
    Pruned,
    SnapshotChanges,
    SnapshotList,
    SnapshotListed,
    SnapshotOut,
    SnapshotUpload,
)
from voltfold.service.api.uploads import MULTIPART
from voltfold.service.inference.operating_points import AtSnapshot, Snapshots
from voltfold.service.limits import limits
from voltfold.service.services import Services

router = APIRouter(
    prefix="/v1/grids/{grid}/snapshots", tags=["snapshots"], route_class=LargeJsonRoute
)
_FORM = {"multipart/form-data": {"schema": SnapshotUpload.model_json_schema()}}


class _FormRoute(LargeJsonRoute):
    """FastAPI gives an endpoint one kind of body, so forms and JSON each have their own."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = super().matches(scope)
        is_form = (
            match is Match.FULL and "form" in Headers(scope=scope).get("content-type", "").lower()
        )
        return (match, found) if is_form else (Match.NONE, {})


def upload_snapshot(
    grid: str, form: Annotated[SnapshotUpload, MULTIPART], services: ServicesDep
) -> SnapshotOut:
    network = services.grids.get(grid)
    limits().grid_file_bytes.check(form.file.size or 0, "file")
    services.snapshots.check_free(grid, form.name)
    return _added(
        form.name, read_snapshot(network, form.file.file.read(), limits().buses), services
    )


router.add_api_route(
    "",
    upload_snapshot,
    methods=["POST"],
    status_code=201,
    response_model_exclude_none=True,
    include_in_schema=False,
    route_class_override=_FormRoute,
)


@router.post(
    "",
    status_code=201,
    response_model_exclude_none=True,
    openapi_extra={"requestBody": {"content": _FORM}},
)
def add_snapshot(grid: str, body: SnapshotChanges, services: ServicesDep) -> SnapshotOut:
    """Stores another operating point: from a case file as a form, or from changes as JSON."""
    network = services.grids.get(grid)
    services.snapshots.check_free(grid, body.name)
    chosen = AtSnapshot(snapshot=body.snapshot, dispatch=body.dispatch)
    snapshot = Snapshots(network, services.snapshots, chosen).of_request()
    # As whenever it is read. Tap changes may add up to more than a snapshot can have.
    snapshot_of(network, snapshot, "dispatch")
    return _added(body.name, snapshot, services)


def _added(name: str, snapshot: Grid, services: Services) -> SnapshotOut:
    services.snapshots.add(name, snapshot)
    return SnapshotOut.named(name, snapshot, services.snapshots.summary(snapshot.name, name))


@router.get("")
def list_snapshots(grid: str, services: ServicesDep) -> SnapshotList:
    services.grids.get(grid)
    found, unreadable = services.snapshots.listed(grid)
    return SnapshotList(
        snapshots=[SnapshotListed.of(*each) for each in found.items()],
        unreadable={name: str(error) for name, error in unreadable.items()},
    )


@router.get("/{name}", response_model_exclude_none=True)
def get_snapshot(grid: str, name: str, services: ServicesDep) -> SnapshotOut:
    """`@latest` is the one that was stored last."""
    network, store = services.grids.get(grid), services.snapshots
    name = store.resolve(grid, name)
    return SnapshotOut.named(name, store.get(network, name), store.summary(grid, name))


@router.delete("/{name}", status_code=204)
def delete_snapshot(grid: str, name: str, services: ServicesDep) -> None:
    """Not one that an unfinished job or a schedule needs. Datasets keep copies of theirs."""
    services.deletions.delete_snapshot(grid, name)


@router.delete("")
def prune_snapshots(
    grid: str,
    keep: Annotated[int, Query(ge=0, description="How many of the newest stay.")],
    services: ServicesDep,
) -> Pruned:
    """Deletes the older snapshots, except those that are needed."""
    services.grids.get(grid)
    deleted, needed = services.deletions.prune_snapshots(grid, keep)
    return Pruned(deleted=deleted, needed=needed)
