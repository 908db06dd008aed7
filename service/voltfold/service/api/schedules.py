"""/v1/schedules."""

from contextlib import ExitStack
from datetime import datetime
from typing import Annotated, Self

from fastapi import APIRouter
from pydantic import Field

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.strict import Strict
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.jobs.kinds import JobRequest
from voltfold.service.jobs.records import Document, now
from voltfold.service.jobs.submission import checked
from voltfold.service.schedules.store import Firing, Schedule

router = APIRouter(prefix="/v1/schedules", tags=["schedules"])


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


@router.post("", status_code=201)
def add_schedule(body: ScheduleIn, services: ServicesDep) -> ScheduleOut:
    """The job is checked now, as if it were submitted."""
    job = body.job
    with ExitStack() as stack:
        try:
            stack.enter_context(checked(job, services.jobs, services.stores))
        except InputError as error:
            raise type(error)(f"job.{error.field}", error.problem) from None
        added = services.schedules.add(body.cron, body.timezone, job.as_given(), job.uses(), now())
    return ScheduleOut.of(added)


@router.get("")
def list_schedules(services: ServicesDep) -> ScheduleList:
    schedules, unreadable = services.schedules.all()
    return ScheduleList(
        schedules=[ScheduleOut.of(s) for s in schedules],
        unreadable={schedule_id: str(error) for schedule_id, error in unreadable.items()},
    )


@router.get("/{schedule_id}")
def get_schedule(schedule_id: str, services: ServicesDep) -> ScheduleOut:
    return ScheduleOut.of(services.schedules.get(schedule_id))


@router.post("/{schedule_id}/pause")
def pause_schedule(schedule_id: str, services: ServicesDep) -> ScheduleOut:
    return ScheduleOut.of(services.schedules.pause(schedule_id))


@router.post("/{schedule_id}/resume")
def resume_schedule(schedule_id: str, services: ServicesDep) -> ScheduleOut:
    """Slots that passed during the pause are not made up for."""
    return ScheduleOut.of(services.schedules.resume(schedule_id, now()))


@router.delete("/{schedule_id}", status_code=204)
def delete_schedule(schedule_id: str, services: ServicesDep) -> None:
    """Jobs that it has submitted go on."""
    services.schedules.delete(schedule_id)
