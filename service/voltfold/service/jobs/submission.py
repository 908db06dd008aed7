"""Turns a request into a stored job."""

import uuid

from voltfold.grid_cases.stored import digest
from voltfold.service.errors import ConflictError, OverloadedError
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.store import JobStore
from voltfold.service.limits import limits
from voltfold.service.store.files import is_name
from voltfold.service.store.stores import Stores

ID_LENGTH = 20


def submit(jobs: JobStore, stores: Stores, spec: JobSpec, key: str | None = None) -> Job:
    """With a key the id follows from it, so that any number of repeats make one job."""
    with jobs.uses_locked():
        job_id = _id_from(key or uuid.uuid4().hex)
        # A deleted job's model still bears its id, and a new job would take it for its own work.
        while (job := jobs.find(job_id)) is None and _made_a_model(job_id, stores, spec):
            job_id = _id_from(job_id)
        if job is None:
            limit = limits().queued_jobs
            if len(jobs.unfinished()) >= limit.most:
                raise OverloadedError(f"The queue is at {limit}; {limit.way_out}.")
            spec.check(stores)
            return jobs.create(
                Job(id=job_id, request=spec.as_given(), uses=spec.uses(), created=now())
            )
    if job.request != spec.as_given():
        raise ConflictError(
            "Idempotency-Key",
            f"was used for another request, job {job.id}; give each request a key of its own.",
        )
    return job


def _id_from(text: str) -> str:
    return digest(text.encode())[:ID_LENGTH]


def _made_a_model(job_id: str, stores: Stores, spec: JobSpec) -> bool:
    names = (use.name.partition("@")[0] for use in spec.uses() if use.kind == "model")
    return any(stores.models.made_by(name, job_id) for name in filter(is_name, names))
