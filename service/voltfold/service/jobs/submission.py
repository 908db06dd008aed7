"""Turns a request into a stored job."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import UnreadableError, digest
from voltfold.service.errors import ConflictError, OverloadedError
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Job, Use, now
from voltfold.service.jobs.store import JobStore
from voltfold.service.limits import limits
from voltfold.service.storage.files import is_name
from voltfold.service.stores import Stores

ID_LENGTH = 20


def submit(jobs: JobStore, stores: Stores, spec: JobSpec, key: str | None = None) -> Job:
    """With a key the id follows from it, so that any number of repeats make one job."""
    first_id = _id_from(key or uuid.uuid4().hex)
    _, job = _own_id(first_id, jobs, stores, spec)
    if job is None:
        _refuse_if_full(jobs)
        with checked(spec, jobs, stores):
            job_id, job = _own_id(first_id, jobs, stores, spec)  # a repeat may have come meanwhile
            if job is None:
                _refuse_if_full(jobs)
                return jobs.create(
                    Job(id=job_id, request=spec.as_given(), uses=spec.needs(stores), created=now())
                )
    if jobs.get(job.id).request != spec.as_given():
        raise ConflictError(
            "Idempotency-Key",
            f"was used for another request, job {job.id}; give each request a key of its own.",
        )
    return job


@contextmanager
def checked(spec: JobSpec, jobs: JobStore, stores: Stores) -> Iterator[None]:
    """While inside, the job can work, and nothing that it needs is deleted."""
    present = [use for use in spec.needs(stores) if _is_present(use, stores)]
    spec.check(stores)  # it may take minutes, so it holds up no other submission or delete
    with jobs.uses_locked():
        if not all(_is_present(use, stores) for use in present):
            spec.check(stores)
        yield


def _is_present(use: Use, stores: Stores) -> bool:
    if use.kind == "snapshot":
        grid, _, name = use.name.partition("/")
        return name in stores.snapshots.names(grid)
    if use.kind != "model":
        return use.name in (stores.grids if use.kind == "grid" else stores.datasets).names()
    try:
        stores.models.resolve(use.name)
    except (InputError, UnreadableError):
        return False
    return True


def _refuse_if_full(jobs: JobStore) -> None:
    limit = limits().queued_jobs
    if jobs.has_unfinished(limit.most):
        raise OverloadedError(f"The queue is at {limit}; {limit.way_out}.")


def _own_id(job_id: str, jobs: JobStore, stores: Stores, spec: JobSpec) -> tuple[str, Job | None]:
    """A deleted job's model still bears its id, and a new job would take it for its own work."""
    while (job := jobs.find(job_id)) is None and _made_a_model(job_id, stores, spec):
        job_id = _id_from(job_id)
    return job_id, job


def _id_from(text: str) -> str:
    return digest(text.encode())[:ID_LENGTH]


def _made_a_model(job_id: str, stores: Stores, spec: JobSpec) -> bool:
    names = (use.name.partition("@")[0] for use in spec.uses() if use.kind == "model")
    return any(stores.models.made_by(name, job_id) for name in filter(is_name, names))
