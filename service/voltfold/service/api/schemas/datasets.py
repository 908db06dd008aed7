"""A dataset as the API shows it, and the forms that add runs."""

from datetime import datetime
from typing import Self

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.reading import Upload, read_upload
from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU
from voltfold.grid_cases.strict import Strict
from voltfold.service.api.schemas.listings import Listing, Named
from voltfold.service.api.uploads import File, TextOrFile, content_of
from voltfold.service.limits import limits
from voltfold.service.storage.datasets import Contents, RunEntry


class UploadOut(Strict):
    added_at: datetime
    run_count: int
    report: list[str]


class DatasetOut(Strict):
    name: str
    grid: str
    noise_pu: float
    """The estimated standard deviation of each part of each voltage."""
    runs: list[RunEntry]
    report: list[str]
    """What was dropped or assumed, in all uploads."""
    uploads: list[UploadOut]

    @classmethod
    def of(cls, contents: Contents) -> Self:
        return cls(
            name=contents.name,
            grid=contents.grid,
            noise_pu=contents.noise_pu,
            runs=contents.runs,
            report=[line for upload in contents.uploads for line in upload.report],
            uploads=[
                UploadOut(
                    added_at=each.added_at, run_count=len(each.runs), report=list(each.report)
                )
                for each in contents.uploads
            ],
        )


class DatasetList(Listing):
    datasets: list[Named]


class RunsUpload(Strict):
    file: File
    """A zip of CSV files with their events.json, or an npz."""
    events: TextOrFile = None
    """JSON, in place of the file's own events. A reply of /v1/simulations needs it."""
    tolerance_pu: float = DEFAULT_TOLERANCE_PU
    """How far a voltage may be from the grid's equations, beyond its noise and rounding."""

    def checked_against(self, grid: Grid) -> Upload:
        return read_upload(
            self.file.file.read(),
            grid,
            events=content_of(self.events),
            tolerance_pu=self.tolerance_pu,
            limits=limits().archives,
        )


class DatasetUpload(RunsUpload):
    name: str
    grid: str
