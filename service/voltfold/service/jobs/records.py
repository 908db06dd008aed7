"""What is stored about a job."""

from datetime import UTC, datetime
from typing import Any, Literal, Self, get_args

from pydantic import AwareDatetime, JsonValue

from voltfold.grid_cases.stored import Stored
from voltfold.grid_cases.strict import Strict

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
STATUSES: tuple[Status, ...] = get_args(Status)
UNFINISHED: tuple[Status, ...] = ("queued", "running")
Document = dict[str, JsonValue]
UsedKind = Literal["grid", "dataset", "model"]


def now() -> datetime:
    return datetime.now(UTC)


class Use(Strict):
    """Something that a job needs, and that therefore cannot be deleted."""

    kind: UsedKind
    name: str

    def needs(self, kind: UsedKind, name: str) -> bool:
        """To use `mine@3` is to use `mine`, but not the other way round."""
        return self.kind == kind and name in (self.name, self.name.partition("@")[0])


class Job(Stored):
    format_version: int = 2  # 1 has no request's file; its results and checkpoints differ
    id: str
    request: Document
    """Brief, unless the job comes from `JobStore.get`."""
    request_digest: str | None = None
    """Of the file with the whole request, if that is too long for the record."""
    uses: tuple[Use, ...] = ()
    schedule: str | None = None
    created: AwareDatetime
    status: Status = "queued"
    attempt: int = 0
    """How often it was started. Only the latest attempt may write."""
    crashes: int = 0
    started: datetime | None = None
    ended: datetime | None = None
    result: Document | None = None
    error: str | None = None

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    def is_run_by(self, attempt: int) -> bool:
        return self.status == "running" and self.attempt == attempt

    def changed(self, **fields: Any) -> Self:
        """In the newest format, as the job's other files will be from now on."""
        newest = {"format_version": Job.model_fields["format_version"].default}
        return self.model_validate(dict(self) | newest | fields)


class Loss(Strict):
    attempt: int
    progress: float
    stage: str
    loss: float


class JobProgress(Stored):
    share: float = 0.0
    stage: str | None = None
    time_left_s: float | None = None
    losses: tuple[Loss, ...] = ()
