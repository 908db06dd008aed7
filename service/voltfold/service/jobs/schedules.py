"""The schedules, and their firing. Every replica fires them; a slot still gives one job."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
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
from voltfold.service.jobs.records import Document, Job, RequestFile, Split, Use
from voltfold.service.jobs.store import JobStore
from voltfold.service.limits import limits
from voltfold.service.storage.files import (
    NAME,
    if_there_is_room,
    locked,
    make_empty_file,
    names_in,
    replace_file,
)
from voltfold.service.storage.inspection import remembered

# After a schedule's id. The last is empty, and there only if a pause found no room in the record.
RECORD, REQUEST, PAUSED = ".json", ".request", ".paused"

log = logging.getLogger(__name__)


class Firing(Strict):
    at: datetime
    job_id: str


class Schedule(Stored):
    format_version: int = 2  # 1 has no request's file
    id: str
    cron: str
    timezone: str
    job: Document
    """Brief, as a `ScheduleStore` gives it."""
    request_digest: str | None = None
    """Of the file with the whole job, if that is too long for the record."""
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
        is_paused = self._path(schedule_id, PAUSED).exists()
        with self._reading(schedule_id):
            names = schedule_id + RECORD, schedule_id + REQUEST
            schedule = remembered(self._brief, schedule_id, self._root, *names)
        return schedule.model_copy(update={"next_run": None}) if is_paused else schedule

    def job_blocks(self, schedule_id: str) -> Iterator[bytes] | None:
        """The whole job as JSON, unless `get` gives all of it."""
        with self._reading(schedule_id):
            schedule = self._stored(schedule_id)
            if file := self._request_file(schedule):
                return file.blocks()
            return iter([content]) if (content := Split.of(schedule.job).content) else None

    def all(self) -> tuple[list[Schedule], dict[str, UnreadableError]]:
        """Oldest first; and those that cannot be read, with the reason."""
        schedules, unreadable = [], {}
        for schedule_id in self._ids():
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
        if len(self._ids()) >= limit.most:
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
        return self._write(schedule)

    def pause(self, schedule_id: str) -> Schedule:
        with self._changing(schedule_id, to_free=True) as schedule:
            with if_there_is_room():
                return self._save(schedule, next_run=None)
            make_empty_file(self._path(schedule_id, PAUSED))
            return self.get(schedule_id)

    def resume(self, schedule_id: str, now: datetime) -> Schedule:
        """Slots that passed during the pause are not made up for."""
        with self._changing(schedule_id) as schedule:
            next_run = schedule.next_run or next_slot(schedule.cron, schedule.timezone, now)
            return self._save(schedule, next_run=next_run)

    def delete(self, schedule_id: str) -> None:
        with locked(self._root, to_free=True):
            with unless_damaged():
                self.get(schedule_id)
            for suffix in (RECORD, REQUEST, PAUSED):
                self._path(schedule_id, suffix).unlink(missing_ok=True)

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
        with self._reading(schedule.id):
            stored = self._stored(schedule.id)
            request = file.load() if (file := self._request_file(stored)) else stored.job
        job = Job(id=job_id, request=request, uses=schedule.uses, schedule=schedule.id, created=now)
        fired = Firing(at=self._jobs.create(job).created, job_id=job_id)
        self._save(schedule, next_run=next_run, last_run=fired)
        log.info("Schedule %s submitted job %s.", schedule.id, job_id)

    @contextmanager
    def _changing(self, schedule_id: str, *, to_free: bool = False) -> Iterator[Schedule]:
        with locked(self._root, to_free=to_free):
            yield self.get(schedule_id)

    def _save(self, schedule: Schedule, **changes: Any) -> Schedule:
        with self._reading(schedule.id):
            stored = self._stored(schedule.id)  # in format 1, with a job that `schedule` cuts short
        schedule = self._write(stored.model_copy(update={"next_run": schedule.next_run} | changes))
        self._path(schedule.id, PAUSED).unlink(missing_ok=True)
        return schedule

    def _write(self, schedule: Schedule) -> Schedule:
        split, request_path = Split.of(schedule.job), self._path(schedule.id, REQUEST)
        schedule = schedule.model_copy(
            update={
                "format_version": Schedule.model_fields["format_version"].default,
                "job": split.brief,
                "request_digest": schedule.request_digest or split.digest,
            }
        )
        try:
            if split.content:
                replace_file(request_path, split.content)
            replace_file(self._path(schedule.id), schedule.dump())
        finally:
            if not self._path(schedule.id).exists():
                request_path.unlink(missing_ok=True)
        return schedule

    @contextmanager
    def _reading(self, schedule_id: str) -> Iterator[None]:
        try:
            with reading(f"Schedule {schedule_id}"):
                yield
        except UnreadableError:
            if not self._path(schedule_id).exists():
                raise _missing(schedule_id) from None
            raise

    def _stored(self, schedule_id: str) -> Schedule:
        with opening("file"):
            schedule = Schedule.read(self._path(schedule_id).read_bytes())
        require(schedule.id == schedule_id, "its file is that of another schedule")
        return schedule

    def _brief(self, schedule_id: str) -> Schedule:
        schedule = self._stored(schedule_id)
        if file := self._request_file(schedule):
            file.check()
        return schedule.model_copy(update={"job": Split.of(schedule.job).brief})

    def _request_file(self, schedule: Schedule) -> RequestFile | None:
        digest = schedule.request_digest
        return RequestFile(self._path(schedule.id, REQUEST), digest) if digest else None

    def _ids(self) -> list[str]:
        return [name.removesuffix(RECORD) for name in names_in(self._root) if name.endswith(RECORD)]

    def _path(self, schedule_id: str, suffix: str = RECORD) -> Path:
        if not NAME.fullmatch(schedule_id):
            raise _missing(schedule_id)
        return self._root / f"{schedule_id}{suffix}"


def _missing(schedule_id: str) -> NotFoundError:
    return NotFoundError("id", f"there is no schedule {schedule_id[:80]!r}; see GET /v1/schedules.")


_FORM = 'give minute, hour, day of month, month and day of week, such as "0 2 * * *".'


def next_slot(cron: str, timezone: str, after: datetime) -> datetime:
    """In UTC, and strictly later than `after`."""
    # With a sixth field, cron dialects disagree on which one is the seconds.
    if len(cron.split()) != 5:
        raise InputError("cron", f"needs five fields; {_FORM}")
    try:
        slots = CronSim(cron, after.astimezone(_zone(timezone)))
    except CronSimError as error:
        raise InputError("cron", f"{str(error).lower()}; {_FORM}") from None
    # In the hour that repeats in autumn, a later time on the wall can be an earlier instant.
    for slot in slots:
        if slot.astimezone(UTC) > after:
            return slot.astimezone(UTC)
    raise InputError("cron", f"is never due; {_FORM}")


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        # Places only: the nearest abbreviation to CEST is EST, which is six hours away.
        places = sorted(zone for zone in available_timezones() if "/" in zone)
        like = [*get_close_matches(name, places, 1), "Europe/Berlin"][0]
        raise InputError(
            "timezone", f"{name!r} is not known; give an IANA name, such as {like!r} or 'UTC'."
        ) from None
