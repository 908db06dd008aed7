"""A long request is stored whole, and read only by those who ask for it."""

import io
import json
from datetime import timedelta
from pathlib import Path

import pytest

from service.api.calls import event, refusal
from service.studies import study_calls
from service.studies.study_calls import STUDY
from voltfold.grid_cases.stored import with_checksum
from voltfold.service.jobs.records import now
from voltfold.service.jobs.store import JobStore

SCENARIOS = [{"events": [event("load_step", bus="4", dp_mw=k / 100)]} for k in range(1, 201)]
LONG, BRIEF = STUDY | {"scenarios": SCENARIOS}, STUDY | {"scenarios": {"left_out": 200}}


def in_format_1(record, request_file, field):
    document = json.loads(record.read_bytes())
    del document["sha256"]
    document.pop("request_digest", None)
    record.write_bytes(
        with_checksum(json.dumps(document | {"format_version": 1, field: LONG}).encode())
    )
    request_file.unlink(missing_ok=True)


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def ids(request, client, data_dir):
    """Of a job and a schedule."""
    job = client.post("/v1/jobs", json=LONG, headers={"Idempotency-Key": "once"}).json()
    schedule = client.post("/v1/schedules", json={"cron": "0 2 * * *", "job": LONG}).json()
    assert job["request"] == schedule["job"] == LONG
    if request.param == 1:
        folder, record = (
            data_dir / "jobs" / job["id"],
            data_dir / f"schedules/{schedule['id']}.json",
        )
        in_format_1(folder / "job.json", folder / "request.json", "request")
        in_format_1(record, record.with_suffix(".request"), "job")
    return job["id"], schedule["id"]


def test_sweeps_lists_and_submissions_read_no_long_request(client, services, ids, monkeypatch):
    def look():
        services.reconciler.sweep()
        services.schedules.fire_due(now() - timedelta(days=1))
        client.get("/metrics").raise_for_status()
        assert client.get("/v1/jobs").json()["jobs"][-1]["request"] == BRIEF
        assert client.get(f"/v1/jobs/{ids[0]}?brief=true").json()["request"] == BRIEF
        assert client.get("/v1/schedules").json()["schedules"][0]["job"] == BRIEF
        assert study_calls.submit(client).status_code == 202

    def noting_open(file, *arguments, **options):
        if isinstance(file, Path) and any(name in str(file) for name in ids) and file.exists():
            opened.append(file)
        return real_open(file, *arguments, **options)

    opened, real_open = [], io.open
    look()
    monkeypatch.setattr(io, "open", noting_open)
    look()
    assert opened == []


def test_a_submission_looks_at_no_other_job(client, ids, monkeypatch):
    looked_at, record = [], JobStore.record
    monkeypatch.setattr(JobStore, "record", lambda *a: looked_at.append(a[1]) or record(*a))
    assert study_calls.submit(client).status_code == 202
    assert ids[0] not in looked_at


def test_a_job_keeps_its_whole_request_to_the_end(client, services, ids):
    path = f"/v1/jobs/{ids[0]}"
    assert client.get(path).json()["request"] == LONG
    services.jobs.save(services.jobs.record(ids[0]), crashes=1)
    study_calls.finish(services, ids[0])
    job = client.get(path).json()
    assert (job["request"], job["result"]["scenarios"]) == (LONG, 200)
    assert client.get(f"{path}/scenarios/199").json()["events"][0]["dp_mw"] == 2
    once = {"Idempotency-Key": "once"}
    assert client.post("/v1/jobs", json=LONG, headers=once).json() == job
    other = STUDY | {"scenarios": SCENARIOS[::-1]}
    assert client.post("/v1/jobs", json=other, headers=once).status_code == 409


def test_a_schedule_keeps_and_submits_its_whole_job(client, services, data_dir, ids):
    path = f"/v1/schedules/{ids[1]}"
    assert client.get(path).json()["job"] == LONG
    for days in (2, 4):
        services.schedules.fire_due(now() + timedelta(days=days))
        job_id = client.get(path).json()["last_run"]["job_id"]
        assert client.post(f"/v1/jobs/{job_id}/cancel").json()["request"] == LONG
        for change in ("pause", "resume"):
            assert client.post(f"{path}/{change}").json()["job"] == LONG
    client.delete(path).raise_for_status()
    assert list(data_dir.glob("schedules/[!.]*")) == []


def test_a_brief_request_cannot_pass_for_a_whole_one(client):
    assert refusal(client.post("/v1/jobs", json=BRIEF))[0] == "scenarios"


@pytest.mark.parametrize("ids", [2], indirect=True)
def test_a_damaged_request_is_named_and_can_be_deleted(client, data_dir, ids):
    files = data_dir / f"jobs/{ids[0]}/request.json", data_dir / f"schedules/{ids[1]}.request"
    for kind, name, file in zip(("jobs", "schedules"), ids, files, strict=True):
        assert client.get(f"/v1/{kind}").json()["unreadable"] == {}
        file.write_bytes(file.read_bytes().replace(b"0.01", b"0.02"))
        assert "checksum" in client.get(f"/v1/{kind}").json()["unreadable"][name]
        assert client.get(f"/v1/{kind}/{name}").status_code == 500
        assert client.delete(f"/v1/{kind}/{name}").status_code == 204
