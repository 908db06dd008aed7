"""The job records. A state changes only under the job's lock, and a finished job is final."""

import logging
import os
import shutil
from collections import Counter
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.jobs.leases import remove_leases
from voltfold.service.jobs.records import STATUSES, Job, JobProgress, Status, now
from voltfold.service.store.files import (
    LOCK_WAIT_S,
    NAME,
    create_folder,
    locked,
    names_in,
    replace_file,
)

RECORD, PROGRESS, LOG, CHECKPOINTS = "job.json", "progress.json", "log.txt", "checkpoints"
MAX_CRASHES = 5
LOG_TAIL_BYTES = 2**20

log = logging.getLogger(__name__)


class JobStore:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir, self._root = data_dir, data_dir / "jobs"
        self._finished: dict[str, Job] = {}  # so that a long history is read only once
        self._unreadable: set[str] = set()

    def folder(self, job_id: str) -> Path:
        if not NAME.fullmatch(job_id) or not (self._root / job_id).is_dir():
            raise NotFoundError("id", f"there is no job {job_id[:80]!r}; see GET /v1/jobs.")
        return self._root / job_id

    def get(self, job_id: str) -> Job:
        try:
            return Job.read((self.folder(job_id) / RECORD).read_bytes())
        except (UnreadableError, FileNotFoundError) as error:
            reason = error if isinstance(error, UnreadableError) else f"its {RECORD} is missing"
            raise UnreadableError(f"Job {job_id} cannot be read: {reason}.") from None

    def find(self, job_id: str) -> Job | None:
        try:
            return self.get(job_id)
        except NotFoundError:
            return None

    def all(self) -> list[Job]:
        """Oldest first. A damaged record is logged and left out, so that the others go on."""
        jobs = [
            job
            for job_id in names_in(self._root)
            if (job := self._finished.get(job_id) or self._readable(job_id))
        ]
        self._finished = {job.id: job for job in jobs if job.finished}
        return sorted(jobs, key=lambda job: job.created)

    def unfinished(self) -> list[Job]:
        return [job for job in self.all() if not job.finished]

    def counts(self) -> dict[Status, int]:
        found = Counter(job.status for job in self.all())
        return {status: found[status] for status in STATUSES}

    def progress(self, job_id: str) -> JobProgress:
        try:
            return JobProgress.read((self.folder(job_id) / PROGRESS).read_bytes())
        except (FileNotFoundError, UnreadableError):  # only for show; the next report replaces it
            return JobProgress()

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
        with suppress(OSError), (self.folder(job_id) / LOG).open("a", encoding="utf-8") as file:
            file.write(f"{now():%Y-%m-%dT%H:%M:%SZ} {text}\n")

    def create(self, job: Job) -> Job:
        """Of several jobs with one id the first is kept, and returned to all."""
        try:
            create_folder(self._root / job.id, {RECORD: job.model_dump_json().encode()})
        except FileExistsError:
            return self.get(job.id)
        return job

    def locked(self, job_id: str, wait_s: float = LOCK_WAIT_S) -> AbstractContextManager[None]:
        return locked(self.folder(job_id), wait_s)

    def save(self, job: Job, **changes: Any) -> Job:
        """For callers that hold the lock, and have read `job` under it."""
        job = job.changed(**changes)
        job = job.changed(ended=now()) if job.finished else job
        replace_file(self.folder(job.id) / RECORD, job.model_dump_json().encode())
        if job.finished:
            shutil.rmtree(self.folder(job.id) / CHECKPOINTS, ignore_errors=True)
            remove_leases(self.folder(job.id))
            self.note(job.id, f"The job has ended: {job.status}. {job.error or ''}".strip())
        return job

    def cancel(self, job_id: str) -> Job:
        """Needs no worker: from here on a process that still runs the job can write nothing."""
        with self.locked(job_id):
            job = self.get(job_id)
            if job.status in ("succeeded", "failed"):
                raise ConflictError("id", f"job {job_id} has already {job.status}.")
            return job if job.finished else self.save(job, status="cancelled")

    def interrupt(self, job_id: str, attempt: int, cause: str, *, crashed: bool = True) -> None:
        """Queues the job again, unless that attempt is already over."""
        with self.locked(job_id, wait_s=5):  # a sweep that gives up comes round again
            job = self.get(job_id)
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

    def _readable(self, job_id: str) -> Job | None:
        try:
            return self.find(job_id)
        except UnreadableError as error:
            if job_id not in self._unreadable:
                self._unreadable.add(job_id)
                log.error("%s", error)
            return None
