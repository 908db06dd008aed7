"""Jobs, their schedules and a study's pages, as the API shows them."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field

from voltfold.grid_cases.strict import Strict
from voltfold.service.jobs.kinds import JobRequest
from voltfold.service.jobs.records import Document, Job, JobProgress, Loss, Status
from voltfold.service.jobs.schedules import Firing, Schedule
from voltfold.service.studies.rows import Row


class JobEntry(Strict):
    id: str
    kind: str
    status: Status
    progress: float
    """From 0 to 1."""
    stage: str | None
    """What a running job is doing, like `time_left_s`, which is a rough guess."""
    time_left_s: float | None
    result: Document | None
    error: str | None
    request: Document
    """In a list, a field of over 4 kB is `{"left_out": its number of entries}`."""
    schedule: str | None
    """The schedule that submitted it."""
    attempts: int
    created: datetime
    started: datetime | None
    ended: datetime | None

    @classmethod
    def of(cls, job: Job, progress: JobProgress, **more: object) -> Self:
        running = job.status == "running"
        derived = {
            "kind": job.request.get("kind", ""),
            "progress": 1.0 if job.status == "succeeded" else progress.share,
            "stage": progress.stage if running else None,
            "time_left_s": progress.time_left_s if running else None,
            "attempts": job.attempt,
        }
        copied = {name: value for name, value in job if name in cls.model_fields}
        return cls.model_validate(copied | derived | more)


class JobOut(JobEntry):
    losses: list[Loss]
    """Thinned to at most 1000 points."""


class JobList(Strict):
    jobs: list[JobEntry]
    total: int
    """Of those that match, on all pages."""
    unreadable: dict[str, str]
    """Jobs that cannot be read, and why: those of this page, and all that may be unfinished."""


class ScheduleIn(Strict):
    cron: Annotated[str, Field(max_length=500, examples=["0 2 * * *"])]
    """Minute, hour, day of month, month and day of week."""
    timezone: Annotated[str, Field(max_length=64)] = "UTC"
    """An IANA name, such as Europe/Berlin."""
    job: JobRequest


class ScheduleOut(Strict):
    id: str
    cron: str
    timezone: str
    job: Document
    """In a list, a field of over 4 kB is `{"left_out": its number of entries}`."""
    paused: bool
    created: datetime
    next_run: datetime | None
    last_run: Firing | None
    last_skipped: Firing | None
    """The last slot that passed because that job of this schedule was still unfinished."""

    @classmethod
    def of(cls, schedule: Schedule) -> Self:
        copied = {name: value for name, value in schedule if name in cls.model_fields}
        return cls(**copied, paused=schedule.next_run is None)


class ScheduleList(Strict):
    schedules: list[ScheduleOut]
    unreadable: dict[str, str]
    """Schedules that cannot be read, and so do not fire, and why."""


class Page(Strict):
    rows: list[Row]
    """The worst first."""
    total: int
    """Of those that match, on all pages."""
    next_offset: int | None
    """Null on the last page."""
