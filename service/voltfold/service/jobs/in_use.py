"""Keeps what jobs and schedules need from being deleted."""

from voltfold.grid_cases.stored import NewerFormatError
from voltfold.grid_cases.wording import some_of
from voltfold.service.errors import ConflictError
from voltfold.service.jobs.records import UsedKind
from voltfold.service.jobs.store import JobStore
from voltfold.service.schedules.store import ScheduleStore


def refuse_if_in_use(jobs: JobStore, schedules: ScheduleStore, kind: UsedKind, name: str) -> None:
    open_jobs, (readable, unreadable) = jobs.open_jobs(), schedules.all()
    for error in (*open_jobs.unreadable.values(), *unreadable.values()):
        if isinstance(error, NewerFormatError):
            raise ConflictError(kind, f"{name!r} may be needed by a later release's work. {error}")
    needs = {f"job {job.id}": job.uses for job in open_jobs.jobs}
    needs |= {f"schedule {schedule.id}": schedule.uses for schedule in readable}
    if users := [user for user, uses in needs.items() if any(u.needs(kind, name) for u in uses)]:
        raise ConflictError(
            kind,
            f"{name!r} is needed by {some_of(users)}. Let a job finish or cancel it, and delete a"
            " schedule, first.",
        )
