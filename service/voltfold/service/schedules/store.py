"""The schedules, and their firing. Every replica fires them; a slot still gives one job."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import (
    Stored,
    UnreadableError,
    opening,
    reading,
    require,
    unless_damaged,
)
from voltfold.grid_cases.strict import Strict
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.jobs.records import Document, Job, Use
from voltfold.service.jobs.store import JobStore
from voltfold.service.limits import limits
from voltfold.service.schedules.cron import next_slot
from voltfold.service.store.files import NAME, locked, names_in, replace_file

log = logging.getLogger(__name__)


class Firing(Strict):
    at: datetime
    job_id: str


class Schedule(Stored):
    id: str
    cron: str
    timezone: str
    job: Document
    uses: tuple[Use, ...]
    created: AwareDatetime
    next_run: AwareDatetime | None
    """None while paused."""
    last_run: Firing | None = None
    last_skipped: Firing | None = None
    """The last slot that passed because that job of this schedule was still unfinished."""


class ScheduleStore:
    def __init__(self, data_dir: Path, jobs: JobStore) -> None:
        self._root, self._jobs = data_dir / "schedules", jobs

    def get(self, schedule_id: str) -> Schedule:
        path = self._path(schedule_id)
        with reading(f"Schedule {schedule_id}"), opening("file"):
            try:
                schedule = Schedule.read(path.read_bytes())
            except FileNotFoundError:
                raise _missing(schedule_id) from None
            require(schedule.id == schedule_id, "its file is that of another schedule")
            return schedule

    def all(self) -> tuple[list[Schedule], dict[str, UnreadableError]]:
        """Oldest first; and those that cannot be read, with the reason."""
        schedules, unreadable = [], {}
        for schedule_id in (name.removesuffix(".json") for name in names_in(self._root)):
            try:
                with suppress(NotFoundError):  # deleted just now
                    schedules.append(self.get(schedule_id))
            except UnreadableError as error:
                unreadable[schedule_id] = error
        return sorted(schedules, key=lambda schedule: schedule.created), unreadable

    def add(
        self, cron: str, timezone: str, job: Document, uses: tuple[Use, ...], now: datetime
    ) -> Schedule:
        limit = limits().schedules
        if len(names_in(self._root)) >= limit.most:
            raise ConflictError("body", f"would go over {limit}; {limit.way_out}.")
        schedule = Schedule(
            id=uuid.uuid4().hex[:12],
            cron=cron,
            timezone=timezone,
            job=job,
            uses=uses,
            created=now,
            next_run=next_slot(cron, timezone, now),
        )
        return self._save(schedule)

    def pause(self, schedule_id: str) -> Schedule:
        with self._changing(schedule_id) as schedule:
            return self._save(schedule, next_run=None)

    def resume(self, schedule_id: str, now: datetime) -> Schedule:
        """Slots that passed during the pause are not made up for."""
        with self._changing(schedule_id) as schedule:
            next_run = schedule.next_run or next_slot(schedule.cron, schedule.timezone, now)
            return self._save(schedule, next_run=next_run)

    def delete(self, schedule_id: str) -> None:
        with locked(self._root):
            with unless_damaged():
                self.get(schedule_id)
            self._path(schedule_id).unlink()

    def fire_due(self, now: datetime) -> None:
        """Raises at the end if a schedule is broken, having served the others."""
        schedules, unreadable = self.all()
        problems = list(map(str, unreadable.values()))
        for found in schedules:
            if found.next_run is not None and found.next_run <= now:
                try:
                    with suppress(NotFoundError), self._changing(found.id) as schedule:
                        self._fire(schedule, now)
                except (InputError, UnreadableError, OSError) as error:
                    problems.append(f"Schedule {found.id} cannot fire: {error}")
        if problems:
            raise UnreadableError(" ".join(problems))

    def _fire(self, schedule: Schedule, now: datetime) -> None:
        slot = schedule.next_run
        if slot is None or slot > now:  # paused, or fired by another replica
            return
        # From now, not from the slot: all missed slots collapse into this one.
        next_run = next_slot(schedule.cron, schedule.timezone, now)
        # A crash between the two writes below finds the same id, and so the same job.
        job_id = f"{schedule.id}-{slot:%Y%m%dT%H%MZ}"
        for other in self._jobs.unfinished():
            if other.schedule == schedule.id and other.id != job_id:
                skipped = Firing(at=now, job_id=other.id)
                self._save(schedule, next_run=next_run, last_skipped=skipped)
                log.warning("Schedule %s skips a slot: %s is unfinished.", schedule.id, other.id)
                return
        job = Job(
            id=job_id, request=schedule.job, uses=schedule.uses, schedule=schedule.id, created=now
        )
        fired = Firing(at=self._jobs.create(job).created, job_id=job_id)
        self._save(schedule, next_run=next_run, last_run=fired)
        log.info("Schedule %s submitted job %s.", schedule.id, job_id)

    @contextmanager
    def _changing(self, schedule_id: str) -> Iterator[Schedule]:
        with locked(self._root):
            yield self.get(schedule_id)

    def _save(self, schedule: Schedule, **changes: Any) -> Schedule:
        schedule = schedule.model_copy(update=changes)
        replace_file(self._path(schedule.id), schedule.dump())
        return schedule

    def _path(self, schedule_id: str) -> Path:
        if not NAME.fullmatch(schedule_id):
            raise _missing(schedule_id)
        return self._root / f"{schedule_id}.json"


def _missing(schedule_id: str) -> NotFoundError:
    return NotFoundError("id", f"there is no schedule {schedule_id[:80]!r}; see GET /v1/schedules.")
