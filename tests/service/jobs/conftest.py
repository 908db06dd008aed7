"""Deployments for the tests with real processes, and job records for those without."""

import shutil

import pytest

from service.jobs.deployment import QUICK, Deployment
from skipping import skip_unless_in_ci
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.store import JobStore


@pytest.fixture(scope="module")
def _deployments(tmp_path_factory):
    """Started once for each queue, as a server takes seconds to start."""
    started = {}

    def get(queue):
        if queue == "redis" and not shutil.which("redis-server"):
            skip_unless_in_ci("redis-server is not installed")
        if queue not in started:
            started[queue] = Deployment(tmp_path_factory.mktemp(queue), redis=queue == "redis")
        return started[queue]

    yield get
    for deployment in started.values():
        deployment.__exit__()


def _in_order(deployment):
    """Whatever a test has killed or left running, the next one finds all parts up and idle."""
    deployment.start()
    yield deployment
    print(deployment.logs())  # shown if the test has failed
    jobs = JobStore(deployment.data_dir)
    for job in jobs.unfinished():
        jobs.cancel(job.id)
    for part in set(deployment.processes) - set(deployment.parts):
        deployment.kill(part)


@pytest.fixture(params=["embedded", "redis"])
def deployment(request, _deployments):
    yield from _in_order(_deployments(request.param))


@pytest.fixture
def with_redis(_deployments):
    yield from _in_order(_deployments("redis"))


@pytest.fixture
def jobs(data_dir):
    return JobStore(data_dir)


@pytest.fixture
def next_attempt(jobs):
    """Starts another attempt at the job `a`, as a runner would, but in this process."""

    def start(request=QUICK | {"model": "mine"}):
        job = jobs.create(Job(id="a", request=request, created=now()))
        job = jobs.save(job, status="running", attempt=job.attempt + 1)
        return Attempt(jobs, job.id, job.attempt)

    return start
