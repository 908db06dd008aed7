"""Finished jobs pile up without costing anything, until somebody deletes them."""

import shutil
from datetime import timedelta

import pytest

from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.store import JobStore

COUNT = 2000


@pytest.fixture
def history(data_dir):
    """As restored from a backup that left out the index. Every tenth has failed."""
    for number in range(COUNT):
        job = Job(
            id=f"job-{number}",
            request={"kind": "train"},
            schedule="nightly",
            created=now() - timedelta(days=COUNT - number),
            status="succeeded" if number % 10 else "failed",
        )
        (folder := data_dir / "jobs" / job.id).mkdir(parents=True)
        (folder / "job.json").write_bytes(job.dump())


@pytest.mark.usefixtures("history")
def test_only_unfinished_jobs_and_those_on_the_page_are_opened(client, services, monkeypatch):
    services.jobs.create(Job(id="waiting", request={"kind": "train"}, created=now()))
    services.reconciler.sweep()
    opened, get = set(), JobStore.record
    monkeypatch.setattr(JobStore, "record", lambda jobs, name: opened.add(name) or get(jobs, name))
    services.reconciler.sweep()
    assert JobStore(services.jobs.data_dir).counts()["failed"] == COUNT // 10  # after a restart
    query = {"status": "failed", "schedule": "nightly", "limit": 2, "offset": 1}
    page = client.get("/v1/jobs", params=query).json()
    assert [job["id"] for job in page["jobs"]] == ["job-1980", "job-1970"]
    assert page["total"] == COUNT // 10
    assert opened == {"waiting", "job-1980", "job-1970"}


def test_a_finished_job_is_deleted_with_its_results_and_nothing_else(kept, client, data_dir):
    def others():
        return {path for path in data_dir.rglob("*") if not path.is_relative_to(data_dir / "jobs")}

    jobs, before = client.get("/v1/jobs").json()["jobs"], others()
    for job in jobs:
        status = client.delete(f"/v1/jobs/{job['id']}").status_code
        assert status == (204 if job["ended"] else 409)
        assert bool(list(data_dir.rglob(f"*{job['id']}*"))) == (status == 409)
    assert (client.get("/v1/jobs").json()["total"], others()) == (2, before)


def test_a_folder_that_is_removed_by_hand_leaves_the_list(kept, client, data_dir):
    jobs = client.get("/v1/jobs").json()["jobs"]
    for job in (jobs[0], jobs[-1]):  # an unfinished one and a finished one
        shutil.rmtree(data_dir / "jobs" / job["id"])
    assert client.get("/v1/jobs").json()["jobs"] == jobs[1:-1]
    assert client.get("/v1/jobs").json()["total"] == len(jobs) - 2
