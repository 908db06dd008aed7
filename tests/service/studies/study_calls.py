"""Runs a study's job in the test's own process, as a runner's child would."""

from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds import spec_of

STUDY = {"kind": "study", "model": "ieee14-droop", "t_end_s": 2}


def submit(client, **fields):
    return client.post("/v1/jobs", json=STUDY | fields)


def next_attempt(services, job_id, device="cpu"):
    job = services.jobs.get(job_id)
    job = services.jobs.save(job, status="running", attempt=job.attempt + 1)
    return spec_of(job.request), Attempt(services.jobs, job_id, job.attempt, device)


def finish(services, job_id, device="cpu"):
    spec, attempt = next_attempt(services, job_id, device)
    attempt.finish(spec.run(services.stores, attempt))


def run(client, **fields):
    """Gives the job's path."""
    reply = submit(client, **fields)
    assert reply.status_code == 202, reply.text
    finish(client.app.state.services, reply.json()["id"])
    return reply.headers["location"]


def rows_of(client, path, **query):
    return client.get(f"{path}/results", params=query).raise_for_status().json()["rows"]
