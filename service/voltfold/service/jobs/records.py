"""What is stored about a job. A long request has its own file, as a record is read every second."""

import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, Self, get_args

from pydantic import AwareDatetime, JsonValue
from pydantic_core import from_json, to_json

from voltfold.grid_cases.stored import Stored, UnreadableError, digest, opening
from voltfold.grid_cases.strict import Strict

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
STATUSES: tuple[Status, ...] = get_args(Status)
UNFINISHED: tuple[Status, ...] = ("queued", "running")
Document = dict[str, JsonValue]
UsedKind = Literal["grid", "snapshot", "dataset", "model"]


def now() -> datetime:
    return datetime.now(UTC)


class Use(Strict):
    """Something that a job needs, and that therefore cannot be deleted."""

    kind: UsedKind
    name: str
    """Of a snapshot, `GRID/NAME`."""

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

    @property
    def is_study(self) -> bool:
        """Someone waits for those, so they have their own place in each queue."""
        return self.request.get("kind") == "study"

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


LONGEST_FIELD_BYTES = 2**12
_BLOCK_BYTES = 2**20


class Split(NamedTuple):
    brief: Document
    """A long field is `{"left_out": its number of entries}`, which no kind of job takes."""
    content: bytes | None
    """Of the whole request's file. None if nothing is left out."""

    @classmethod
    def of(cls, request: Document) -> Self:
        long: Document = {
            name: {"left_out": len(value)}
            for name, value in request.items()
            if isinstance(value, list | dict) and len(to_json(value)) > LONGEST_FIELD_BYTES
        }
        return cls(request | long, to_json(request) if long else None)

    @property
    def digest(self) -> str | None:
        return None if self.content is None else digest(self.content)


class RequestFile(NamedTuple):
    path: Path
    digest: str

    def check(self) -> None:
        self._opened().close()

    def load(self) -> Document:
        with self._opened() as file:
            return dict(from_json(file.read()))

    def blocks(self) -> Iterator[bytes]:
        """Raises now if it is damaged, and not once they are on their way."""
        return _blocks(self._opened())

    def _opened(self) -> BinaryIO:
        with opening(self.path.name):
            file = self.path.open("rb")
            try:
                if hashlib.file_digest(file, "sha256").hexdigest() != self.digest:
                    raise UnreadableError(
                        f"its {self.path.name} is damaged (it does not match its checksum)"
                    )
            except BaseException:
                file.close()
                raise
        file.seek(0)
        return file


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while block := file.read(_BLOCK_BYTES):
            yield block
