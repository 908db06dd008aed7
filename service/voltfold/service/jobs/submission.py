"""Turns a request into a stored job."""

import uuid

from voltfold.grid_cases.stored import digest
from voltfold.service.errors import ConflictError, OverloadedError
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.store import JobStore
from voltfold.service.limits import limits
from voltfold.service.store.stores import Stores


def submit(jobs: JobStore, stores: Stores, spec: JobSpec, key: str | None = None) -> Job:
    """With a key the id follows from it, so that any number of repeats make one job."""
    job_id = (uuid.uuid4().hex if key is None else digest(key.encode()))[:20]
    job = jobs.find(job_id)
    if job is None:
        limit = limits().queued_jobs
        if len(jobs.unfinished()) >= limit.most:
            raise OverloadedError(f"The queue is at {limit}; {limit.way_out}.")
        spec.check(stores)
        job = jobs.create(Job(id=job_id, request=spec.as_given(), uses=spec.uses(), created=now()))
    if job.request != spec.as_given():
        raise ConflictError(
            "Idempotency-Key",
            f"was used for another request, job {job.id}; give each request a key of its own.",
        )
    return job
