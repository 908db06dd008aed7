"""A snapshot as the API shows it, and the two ways to store one."""

from datetime import datetime
from typing import Any, Self

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.operating_point import units_out
from voltfold.grid_cases.strict import Strict
from voltfold.service.api.schemas.grids import GridOut
from voltfold.service.api.schemas.listings import Listing
from voltfold.service.api.uploads import File
from voltfold.service.storage.snapshots import SnapshotSummary


class SnapshotListed(Strict):
    name: str
    created: datetime
    load_mw: float
    generation_mw: float
    """Of the sources; an infinite bus supplies the rest."""

    @classmethod
    def of(cls, name: str, summary: SnapshotSummary) -> Self:
        return cls(name=name, **summary.model_dump(exclude={"format_version"}))


class SnapshotList(Listing):
    snapshots: list[SnapshotListed]
    """The newest first."""


class SnapshotOut(GridOut):
    """The grid at that operating point. The `report` says how it differs from the grid's own."""

    grid: str
    created: datetime
    units_out: list[str]
    """Those out of service, as `BUS:ID`."""

    @classmethod
    def named(cls, name: str, snapshot: Grid, summary: SnapshotSummary) -> Self:
        own: dict[str, Any] = {
            "name": name,
            "grid": snapshot.name,
            "units_out": units_out(snapshot),
        }
        return cls(**dict(GridOut.of(snapshot)) | own, created=summary.created)


class SnapshotUpload(Strict):
    name: str
    file: File
    """A case of the same network: PSS/E RAW, MATPOWER (.m) or pandapower (.json)."""


class SnapshotChanges(Strict):
    name: str
    dispatch: Dispatch
    snapshot: str | None = None
    """The one to start from. By default, the grid's own operating point."""


class Pruned(Strict):
    deleted: list[str]
    needed: list[str]
    """Old enough to be deleted, but kept for an unfinished job or a schedule."""
