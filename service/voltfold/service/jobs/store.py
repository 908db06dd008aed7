"""The job records. A state changes only under the job's lock, and a finished job is final."""

import heapq
import logging
import math
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from voltfold.grid_cases.stored import (
    NewerFormatError,
    UnreadableError,
    opening,
    reading,
    require,
    unless_damaged,
)
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.jobs.index import Entry, JobIndex
from voltfold.service.jobs.leases import remove_leases
from voltfold.service.jobs.records import (
    STATUSES,
    UNFINISHED,
    Job,
    JobProgress,
    RequestFile,
    Split,
    Status,
    now,
)
from voltfold.service.storage.files import (
    LOCK_WAIT_S,
    NAME,
    create_folder,
    if_there_is_room,
    locked,
    names_in,
    open_private,
    remove_folder,
    rename,
    replace_file,
)
from voltfold.service.storage.inspection import remembered

RECORD, PROGRESS, LOG, CHECKPOINTS = "job.json", "progress.json", "log.txt", "checkpoints"
REQUEST = "request.json"
CANCELLED = "cancelled.json"  # the record of a job that was cancelled with no room to say so in it
MAX_CRASHES = 5
LOG_TAIL_BYTES = 2**20
REINDEX_EVERY_S = 300.0

log = logging.getLogger(__name__)


@dataclass
class Listing:
    jobs: list[Job] = field(default_factory=list)
    unreadable: dict[str, UnreadableError] = field(default_factory=dict)
    total: int = 0


class JobStore:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir, self._root = data_dir, data_dir / "jobs"
        self._index, self._reindexed = JobIndex(self._root), -math.inf

    def folder(self, job_id: str) -> Path:
        if not NAME.fullmatch(job_id) or not (self._root / job_id).is_dir():
            raise _missing(job_id)
        return self._root / job_id

    def get(self, job_id: str) -> Job:
        """With its whole request, which may take seconds to read."""
        with self._reading(job_id):
            job = self._stored(job_id)
            if file := self._request_file(job):
                return job.model_copy(update={"request": file.load()})
            return job

    def record(self, job_id: str) -> Job:
        """With its request in brief. It takes the same short time whatever was asked."""
        with self._reading(job_id):
            return remembered(self._brief, job_id, self.folder(job_id), RECORD, REQUEST, CANCELLED)

    def request_blocks(self, job_id: str) -> Iterator[bytes] | None:
        """The whole request as JSON, unless its `record` has all of it."""
        with self._reading(job_id):
            job = self._stored(job_id)
            if file := self._request_file(job):
                return file.blocks()
            return iter([content]) if (content := Split.of(job.request).content) else None

    def find(self, job_id: str) -> Job | None:
        try:
            return self.record(job_id)
        except NotFoundError:
            return None

    def unfinished(self) -> list[Job]:
        """Oldest first. One that cannot be read is left out, so that the others go on."""
        return self.open_jobs().jobs

    def has_unfinished(self, count: int) -> bool:
        """So many or more. While the index says no, no record is looked at."""
        self._reindex_if_due()
        return len(self._index.open_ids()) >= count and len(self.unfinished()) >= count

    def open_jobs(self) -> Listing:
        """The unfinished jobs, and the unreadable ones that may be. No other record is opened."""
        self._reindex_if_due()
        found = Listing()
        for job_id in self._index.open_ids():
            try:
                job = self.record(job_id)
            except NotFoundError:
                self._index.drop_open(job_id)
            except UnreadableError as error:
                found.unreadable[job_id] = error
            else:
                if job.finished:
                    self._index.add_ended(job)
                else:
                    found.jobs.append(job)
        found.jobs.sort(key=lambda job: job.created)
        return found

    def page(
        self, limit: int, offset: int = 0, status: Status | None = None, schedule: str | None = None
    ) -> Listing:
        """Newest first. Of the finished jobs, only those on the page are opened."""
        open_jobs = self.open_jobs()
        found = Listing(unreadable=open_jobs.unreadable)

        def matching() -> Iterator[Entry]:
            for entry in self._entries(open_jobs):
                if status in (None, entry.status) and schedule in (None, entry.schedule):
                    found.total += 1
                    yield entry

        for entry in heapq.nlargest(offset + limit, matching())[offset:]:
            try:
                job = self.find(entry.id)
            except UnreadableError as error:
                found.unreadable[entry.id] = error
                continue
            if job and (entry.status in UNFINISHED or Entry.of(job) == entry):
                found.jobs.append(job)
            else:  # its folder was removed or replaced by hand
                self._index.drop_ended(entry)
                self._index.add_open(entry.id)
        return found

    def counts(self) -> dict[Status, int]:
        found = Counter(entry.status for entry in self._entries(self.open_jobs()))
        return {status: found[status] for status in STATUSES}

    def progress(self, job_id: str) -> JobProgress:
        with suppress(UnreadableError, NotFoundError):  # it is only for show
            return JobProgress.load(self.folder(job_id), PROGRESS)
        return JobProgress()

    def save_progress(self, job_id: str, progress: JobProgress) -> None:
        with suppress(OSError, NewerFormatError):  # not worth the job
            with unless_damaged():
                JobProgress.load(self.folder(job_id), PROGRESS)
            replace_file(self.folder(job_id) / PROGRESS, progress.dump())

    def help_flag(self, job_id: str, attempt: int) -> Path:
        """While this file exists, idle workers join that attempt."""
        return self.folder(job_id) / CHECKPOINTS / f".help-{attempt}"

    def wants_help(self, job: Job) -> bool:
        return job.status == "running" and self.help_flag(job.id, job.attempt).exists()

    def log_tail(self, job_id: str) -> str:
        with suppress(FileNotFoundError), (self.folder(job_id) / LOG).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")
        return ""

    def note(self, job_id: str, text: str) -> None:
        """Adds a line to the job's log, if there is room for one."""
        with suppress(OSError), open_private(self.folder(job_id) / LOG, "ab") as file:
            file.write(f"{now():%Y-%m-%dT%H:%M:%SZ} {text}\n".encode(errors="replace"))

    def create(self, job: Job) -> Job:
        """Of several jobs with one id the first is kept, and returned to all."""
        split = Split.of(job.request)
        job = job.model_copy(update={"request": split.brief, "request_digest": split.digest})
        files = {REQUEST: split.content} if split.content else {}
        try:
            create_folder(self._root / job.id, files | {RECORD: job.dump()})
        except FileExistsError:
            job = self.record(job.id)
        self._index.add_open(job.id)
        return job

    def uses_locked(self, *, to_free: bool = False) -> AbstractContextManager[None]:
        """Held from checking what a new job or schedule uses to storing it, and by each delete."""
        return locked(self._root, to_free=to_free)

    @contextmanager
    def locked(
        self, job_id: str, wait_s: float = LOCK_WAIT_S, *, to_free: bool = False
    ) -> Iterator[None]:
        folder = self.folder(job_id)
        with locked(folder, wait_s, to_free=to_free):
            if not names_in(folder):  # deleted during the wait; taking the lock made it again
                with suppress(FileNotFoundError):
                    remove_folder(folder)
                raise _missing(job_id)
            yield

    def save(self, job: Job, *, keep_checkpoints: bool = False, **changes: Any) -> Job:
        """For callers that hold the lock, and have read `job` under it. The request stays."""
        with self._reading(job.id):
            stored = self._stored(job.id)
        split = Split.of(stored.request)
        if split.content:  # of a record in format 1
            replace_file(self.folder(job.id) / REQUEST, split.content)
        request_digest = stored.request_digest or split.digest
        job = job.changed(**changes, request_digest=request_digest)
        job = job.changed(ended=now()) if job.finished else job
        replace_file(self.folder(job.id) / RECORD, job.changed(request=split.brief).dump())
        if job.finished:
            self._clear_up(job, keep_checkpoints)
        return job

    def cancel(self, job_id: str) -> Job:
        """Needs no worker: from here on a process that still runs the job can write nothing."""
        with self.locked(job_id, to_free=True):
            job = self.record(job_id)
            if job.status in ("succeeded", "failed"):
                raise ConflictError("id", f"job {job_id} has already {job.status}.")
            if job.finished:
                return job
            with if_there_is_room():
                return self.save(job, status="cancelled")
            renamed = rename(self.folder(job_id) / RECORD, CANCELLED)
            with suppress(OSError):
                os.utime(renamed)  # when it ended
            job = self.record(job_id)
            self._clear_up(job)
            return job

    def delete(self, job_id: str) -> None:
        """A finished or damaged job, with its log and results. A finished job needs no lock."""
        with unless_damaged():
            if not (job := self.record(job_id)).finished:
                raise ConflictError(
                    "id",
                    f"job {job_id} is {job.status}; cancel it first, with"
                    f" POST /v1/jobs/{job_id}/cancel.",
                )
        with suppress(FileNotFoundError):  # another request deleted it a moment ago
            remove_folder(self.folder(job_id))
        self._index.drop_open(job_id)
        for entry in self._index.ended():
            if entry.id == job_id:
                self._index.drop_ended(entry)

    def interrupt(self, job_id: str, attempt: int, cause: str, *, crashed: bool = True) -> None:
        """Queues the job again, unless that attempt is already over."""
        # A sweep that gives up on the lock comes round again.
        with suppress(NotFoundError), self.locked(job_id, wait_s=5):
            job = self.record(job_id)
            if not job.is_run_by(attempt):
                return
            crashes = job.crashes + crashed
            if crashes < MAX_CRASHES:
                self.save(job, status="queued", crashes=crashes)
                self.note(job_id, f"Attempt {attempt} was cut off: {cause}.")
            else:
                error = (
                    f"The job was cut off {crashes} times, the last time because {cause}. If memory"
                    " ran out, make the job smaller or give its worker more."
                )
                self.save(job, status="failed", crashes=crashes, error=error)
            log.warning("Attempt %d of job %s was cut off: %s.", attempt, job_id, cause)

    @contextmanager
    def _reading(self, job_id: str) -> Iterator[None]:
        try:
            with reading(f"Job {job_id}"):
                yield
        except UnreadableError:
            self.folder(job_id)  # not found, if it was deleted meanwhile
            raise

    def _stored(self, job_id: str) -> Job:
        folder = self.folder(job_id)
        try:
            job = Job.load(folder, RECORD)
        except UnreadableError:
            if (folder / RECORD).exists() or not (folder / CANCELLED).exists():
                raise
            job = Job.load(folder, CANCELLED)
            with opening(CANCELLED):
                ended = datetime.fromtimestamp((folder / CANCELLED).stat().st_mtime, UTC)
            job = job.model_copy(update={"status": "cancelled", "ended": ended})
        require(job.id == job_id, f"its {RECORD} is that of another job")
        return job

    def _brief(self, job_id: str) -> Job:
        job = self._stored(job_id)
        if file := self._request_file(job):
            file.check()
        return job.model_copy(update={"request": Split.of(job.request).brief})

    def _request_file(self, job: Job) -> RequestFile | None:
        digest = job.request_digest
        return RequestFile(self.folder(job.id) / REQUEST, digest) if digest else None

    def _clear_up(self, job: Job, keep_checkpoints: bool = False) -> None:
        if not keep_checkpoints:
            shutil.rmtree(self.folder(job.id) / CHECKPOINTS, ignore_errors=True)
        remove_leases(self.folder(job.id))
        self.note(job.id, f"The job has ended: {job.status}. {job.error or ''}".strip())

    def _entries(self, open_jobs: Listing) -> Iterator[Entry]:
        yield from map(Entry.of, open_jobs.jobs)
        # One of these may just have ended.
        seen = {*open_jobs.unreadable, *(job.id for job in open_jobs.jobs)}
        yield from (entry for entry in self._index.ended() if entry.id not in seen)

    def _reindex_if_due(self) -> None:
        """Catches up with a crash, and with folders that were restored or removed by hand."""
        if time.monotonic() - self._reindexed <= REINDEX_EVERY_S:
            return
        # The index first: a job gets its folder before its entry.
        ended, known = list(self._index.ended()), set(self._index.open_ids())
        present = set(names_in(self._root))
        for entry in ended:
            if entry.id not in present:
                self._index.drop_ended(entry)
        for job_id in present - known - {entry.id for entry in ended}:
            self._index.add_open(job_id)
        self._reindexed = time.monotonic()


def _missing(job_id: str) -> NotFoundError:
    return NotFoundError("id", f"there is no job {job_id[:80]!r}; see GET /v1/jobs.")
