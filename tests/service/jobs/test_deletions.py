"""What jobs and schedules need is not deleted, also when the two come at the same moment."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest
from httpx import HTTPStatusError

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.service.jobs.kinds.train import TrainJob
from voltfold.service.jobs.schedules import ScheduleStore
from voltfold.service.jobs.store import JobStore

TRAIN = {"kind": "train", "model": "mine", "grid": "ours"}


@pytest.fixture(autouse=True)
def _a_grid_and_two_versions(services):
    services.grids.add(replace(BUILTIN_GRIDS["ieee14"](), name="ours"))
    shipped = services.models.resolve("ieee14-fleet")
    for _ in range(2):
        services.models.add("mine", services.models.load(shipped), services.models.card(shipped))


def ask_for(client, route, job):
    body = job if route == "jobs" else {"cron": "0 2 * * *", "job": job}
    return client.post(f"/v1/{route}", json=body).raise_for_status().json()["id"]


def test_what_an_unfinished_job_names_cannot_be_deleted(client):
    job_id = ask_for(client, "jobs", TRAIN)
    for path in "/v1/grids/ours", "/v1/models/mine":
        assert f"needed by job {job_id}" in client.delete(path).json()["detail"]
    assert client.delete("/v1/datasets/mine").status_code == 404
    # Old versions can go while new ones are trained.
    assert client.delete("/v1/models/mine/versions/1").status_code == 204
    client.post(f"/v1/jobs/{job_id}/cancel")
    assert client.delete("/v1/grids/ours").status_code == 204


@pytest.mark.parametrize("kind", ["augment", "study"])
def test_the_version_or_alias_that_a_schedule_starts_from_stays(client, kind):
    client.put("/v1/models/mine/aliases/staging", json={"version": 2})
    for model, path in ("mine@1", "versions/1"), ("mine@staging", "aliases/staging"):
        schedule_id = ask_for(client, "schedules", {"kind": kind, "model": model})
        assert f"needed by schedule {schedule_id}" in client.delete(f"/v1/models/mine/{path}").text


@pytest.mark.parametrize("route", ["jobs", "schedules"])
def test_a_check_holds_up_no_delete_and_its_job_is_then_refused(client, monkeypatch, route):
    check = TrainJob.check

    def check_and_then_delete(*arguments):
        check(*arguments)
        assert client.delete("/v1/grids/ours").status_code == 204

    monkeypatch.setattr(TrainJob, "check", check_and_then_delete)
    with pytest.raises(HTTPStatusError, match="404"):
        ask_for(client, route, TRAIN)
    assert client.get(f"/v1/{route}").json()[route] == []


@pytest.mark.parametrize(
    ("route", "store", "storing"),
    [("jobs", JobStore, "create"), ("schedules", ScheduleStore, "add")],
)
def test_a_delete_just_before_a_job_is_stored_is_refused(
    client, monkeypatch, route, store, storing
):
    keep, deletes = getattr(store, storing), []

    def delete_and_then_keep(*arguments):
        deletes.append(thread.submit(client.delete, "/v1/grids/ours"))
        wait(deletes, timeout=0.3)
        return keep(*arguments)

    monkeypatch.setattr(store, storing, delete_and_then_keep)
    with ThreadPoolExecutor(1) as thread:
        user = ask_for(client, route, TRAIN)
    assert user in deletes[0].result().json()["detail"]
