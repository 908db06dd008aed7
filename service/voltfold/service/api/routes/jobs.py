"""/v1/jobs."""

from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Response
from fastapi.responses import PlainTextResponse

from voltfold.service.api.dependencies import ServicesDep
from voltfold.service.api.json_body import LargeJsonRoute
from voltfold.service.api.responses import with_whole_request
from voltfold.service.api.schemas.jobs import JobEntry, JobList, JobOut
from voltfold.service.jobs.kinds import JobRequest
from voltfold.service.jobs.records import Job, Status
from voltfold.service.jobs.submission import submit

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], route_class=LargeJsonRoute)
_LOCATION = {"description": "The job's path", "required": True, "schema": {"type": "string"}}


def _out(services: ServicesDep, job: Job, status: int = 200, *, brief: bool = False) -> Response:
    progress = services.jobs.progress(job.id)
    out = JobOut.of(job, progress, losses=progress.losses)
    blocks = None if brief else services.jobs.request_blocks(job.id)
    return with_whole_request(out, "request", blocks, status)


@router.post(
    "",
    status_code=202,
    response_model=JobOut,
    responses={202: {"headers": {"Location": _LOCATION}}},
)
def submit_job(
    body: Annotated[JobRequest, Body()],
    services: ServicesDep,
    key: Annotated[
        str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255)
    ] = None,
) -> Response:
    """Checks the request and stores it.

    A repeat with the same key and body gives the same job, until that job is deleted. The same key
    with another body is a 409.
    """
    job = submit(services.jobs, services.stores, body, key)
    services.reconciler.wake()
    reply = _out(services, job, 202)
    reply.headers["Location"] = f"{router.prefix}/{job.id}"
    return reply


@router.get("")
def list_jobs(
    services: ServicesDep,
    status: Status | None = None,
    schedule: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> JobList:
    """Newest first."""
    page = services.jobs.page(limit, offset, status, schedule)
    return JobList(
        jobs=[JobEntry.of(job, services.jobs.progress(job.id)) for job in page.jobs],
        total=page.total,
        unreadable={job_id: str(error) for job_id, error in page.unreadable.items()},
    )


@router.get("/{job_id}", response_model=JobOut)
def get_job(job_id: str, services: ServicesDep, brief: bool = False) -> Response:
    """With its whole request. For polling, `brief` gives that as a list does."""
    return _out(services, services.jobs.record(job_id), brief=brief)


@router.get("/{job_id}/log", response_class=PlainTextResponse)
def get_log(job_id: str, services: ServicesDep) -> Response:
    """Its last megabyte."""
    headers = {"X-Content-Type-Options": "nosniff"}
    return PlainTextResponse(services.jobs.log_tail(job_id), headers=headers)


@router.post("/{job_id}/cancel", response_model=JobOut)
def cancel_job(job_id: str, services: ServicesDep) -> Response:
    """Takes effect at once, whether or not the job's worker is alive."""
    return _out(services, services.jobs.cancel(job_id))


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, services: ServicesDep) -> None:
    """A finished or damaged job, with its log and results. Models that it made stay."""
    services.jobs.delete(job_id)
