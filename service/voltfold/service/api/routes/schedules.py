"""/v1/schedules."""

from contextlib import ExitStack

from fastapi import APIRouter, Response

from voltfold.grid_cases.errors import InputError
from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.responses import with_whole_request
from voltfold.service.api.schemas.jobs import ScheduleIn, ScheduleList, ScheduleOut
from voltfold.service.jobs.records import now
from voltfold.service.jobs.schedules import Schedule
from voltfold.service.jobs.submission import checked

router = APIRouter(prefix="/v1/schedules", tags=["schedules"], route_class=LargeJsonRoute)


def _out(services: ServicesDep, schedule: Schedule, status: int = 200) -> Response:
    blocks = services.schedules.job_blocks(schedule.id)
    return with_whole_request(ScheduleOut.of(schedule), "job", blocks, status)


@router.post("", status_code=201, response_model=ScheduleOut)
def add_schedule(body: ScheduleIn, services: ServicesDep) -> Response:
    """The job is checked now, as if it were submitted."""
    job = body.job
    with ExitStack() as stack:
        try:
            stack.enter_context(checked(job, services.jobs, services.stores))
        except InputError as error:
            raise type(error)(f"job.{error.field}", error.problem) from None
        uses = job.needs(services.stores)
        added = services.schedules.add(body.cron, body.timezone, job.as_given(), uses, now())
    return _out(services, added, 201)


@router.get("")
def list_schedules(services: ServicesDep) -> ScheduleList:
    schedules, unreadable = services.schedules.all()
    return ScheduleList(
        schedules=[ScheduleOut.of(s) for s in schedules],
        unreadable={schedule_id: str(error) for schedule_id, error in unreadable.items()},
    )


@router.get("/{schedule_id}", response_model=ScheduleOut)
def get_schedule(schedule_id: str, services: ServicesDep) -> Response:
    return _out(services, services.schedules.get(schedule_id))


@router.post("/{schedule_id}/pause", response_model=ScheduleOut)
def pause_schedule(schedule_id: str, services: ServicesDep) -> Response:
    return _out(services, services.schedules.pause(schedule_id))


@router.post("/{schedule_id}/resume", response_model=ScheduleOut)
def resume_schedule(schedule_id: str, services: ServicesDep) -> Response:
    """Slots that passed during the pause are not made up for."""
    return _out(services, services.schedules.resume(schedule_id, now()))


@router.delete("/{schedule_id}", status_code=204)
def delete_schedule(schedule_id: str, services: ServicesDep) -> None:
    """Jobs that it has submitted go on."""
    services.schedules.delete(schedule_id)
