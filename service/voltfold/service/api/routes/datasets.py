"""/v1/datasets."""

from typing import Annotated

from fastapi import APIRouter

from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.schemas.datasets import (
    DatasetList,
    DatasetOut,
    DatasetUpload,
    RunsUpload,
)
from voltfold.service.api.schemas.listings import readable
from voltfold.service.api.uploads import MULTIPART

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])


@router.get("")
def list_datasets(services: ServicesDep) -> DatasetList:
    unreadable = services.datasets.unreadable()
    return DatasetList(
        datasets=readable(services.datasets.names(), unreadable), unreadable=unreadable
    )


@router.get("/{name}")
def get_dataset(name: str, services: ServicesDep) -> DatasetOut:
    return DatasetOut.of(services.datasets.contents(name))


@router.post("", status_code=201)
def upload_dataset(form: Annotated[DatasetUpload, MULTIPART], services: ServicesDep) -> DatasetOut:
    """Checks each run against the grid. By default, nothing is stored if one is refused."""
    services.datasets.check_free(form.name)
    grid = services.grids.get(form.grid)
    return DatasetOut.of(
        services.datasets.create(form.name, grid, form.checked_against(grid, services))
    )


@router.post("/{name}/runs", status_code=201)
def add_runs(
    name: str, form: Annotated[RunsUpload, MULTIPART], services: ServicesDep
) -> DatasetOut:
    """Adds to the runs so far, and replaces none. The next training uses them all."""
    grid = services.datasets.checked_grid(name)
    return DatasetOut.of(services.datasets.append(name, grid, form.checked_against(grid, services)))


@router.delete("/{name}", status_code=204)
def delete_dataset(name: str, services: ServicesDep) -> None:
    """Models that were trained from it stay."""
    services.deletions.delete_dataset(name)
