"""A dataset as the API shows it, and the forms that add runs."""

from datetime import datetime
from typing import Self

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.reading import FailedRunsError, Upload, read_upload
from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU
from voltfold.grid_cases.strict import Strict
from voltfold.service.api.schemas.listings import Listing, Named
from voltfold.service.api.uploads import File, TextOrFile, content_of
from voltfold.service.limits import limits
from voltfold.service.services import Services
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
    file: File | None = None
    """A zip of CSV or COMTRADE files with their events.json, one such file, or an npz."""
    held: str | None = None
    """In place of `file`: the id that a refusal gave it."""
    events: TextOrFile = None
    """JSON, in place of the file's own events. A reply of /v1/simulations needs it."""
    columns: TextOrFile = None
    """JSON: the signal, such as `vm_kv_3`, for each column whose title is not understood."""
    leave_out_failed: bool = False
    """Stores the runs that pass their checks and reports the others, if those are at most half."""
    tolerance_pu: float = DEFAULT_TOLERANCE_PU
    """How far a voltage may be from the grid's equations, beyond its noise and rounding."""

    def checked_against(self, grid: Grid, services: Services) -> Upload:
        if self.file and self.held:
            raise InputError("held", "stands in for file; send only one of them.")
        if not (self.file or self.held):
            raise InputError("file", "is required.")
        content = self.file.file.read() if self.file else services.held_uploads.get(str(self.held))
        try:
            return read_upload(
                content,
                grid,
                events=content_of(self.events),
                columns=content_of(self.columns),
                snapshots=services.stores.snapshots.of(grid),
                tolerance_pu=self.tolerance_pu,
                leave_out_failed=self.leave_out_failed,
                limits=limits().archives,
            )
        except FailedRunsError as error:
            held = self.held or services.held_uploads.hold(content)
            raise InputError(
                error.field,
                f"{error.problem} To store the runs that pass, repeat the request with"
                " leave_out_failed=true"
                + (f", and with held={held} in place of the file." if held else "."),
            ) from None


class DatasetUpload(RunsUpload):
    name: str
    grid: str
