"""Whatever frees space or stops work does so with no space left."""

import errno
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from service.registry.test_registry import room_for
from service.stored.kept_data import KEPT, LISTINGS
from voltfold.service.jobs.attempt import Attempt, SupersededError
from voltfold.service.jobs.records import now
from voltfold.service.jobs.schedules import ScheduleStore
from voltfold.service.jobs.store import JobStore
from voltfold.service.registry.store import ModelStore


@contextmanager
def no_block():
    """As on ext4, where a folder takes a block and an empty file takes none."""

    def mkdir(path, *_, **__):
        raise FileExistsError if Path(path).exists() else OSError(errno.ENOSPC, "No space left")

    with room_for(0), pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "mkdir", mkdir)
        yield


@contextmanager
def no_inode():
    real_open = os.open

    def open_existing(path, flags, *more, **options):
        if flags & os.O_CREAT and not Path(path).exists():
            raise OSError(errno.ENOSPC, "No space left")
        return real_open(path, flags, *more, **options)

    with no_block(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "open", open_existing)
        yield


@pytest.fixture(params=[(), (".*",)], ids=["as used", "restored without locks and index"])
def stored(request, data_dir):
    shutil.copytree(KEPT / "0.1.0/data", data_dir, ignore=shutil.ignore_patterns(*request.param))


def listed(client, kind):
    listing = client.get(f"/v1/{kind}").raise_for_status().json()
    assert listing["unreadable"] == {}
    return listing[kind]


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("full", [no_block, no_inode])
def test_a_job_is_cancelled_for_good(client, services, data_dir, full):
    paths = sorted(data_dir.glob("jobs/*/checkpoints"))
    before = [client.get(f"/v1/jobs/{path.parent.name}").json() for path in paths]
    began = now().replace(microsecond=0).isoformat()[:16]
    with full():
        after = [client.post(f"/v1/jobs/{job['id']}/cancel").json() for job in before]
        assert [job for job in listed(client, "jobs") if not job["ended"]] == []
    for old, new in zip(before, after, strict=True):
        assert (new["status"], new["request"]) == ("cancelled", old["request"])
        assert new["ended"] >= began
        assert client.post(f"/v1/jobs/{old['id']}/cancel").json() == new
        with pytest.raises(SupersededError):
            Attempt(JobStore(data_dir), old["id"], old["attempts"]).finish({})
    assert (len(paths), list(data_dir.glob("jobs/*/checkpoints"))) == (2, [])
    assert JobStore(data_dir).counts() == services.jobs.counts()
    assert services.jobs.counts()["cancelled"] == 3


@pytest.mark.usefixtures("stored")
def test_all_that_is_stored_can_be_deleted(client, data_dir):
    def delete(path):
        reply = client.delete(f"/v1/{path}")
        assert reply.status_code == 204, reply.text

    with no_block():
        for schedule in listed(client, "schedules"):
            delete(f"schedules/{schedule['id']}")
        for job in listed(client, "jobs"):
            client.post(f"/v1/jobs/{job['id']}/cancel")
            delete(f"jobs/{job['id']}")
        for model in listed(client, "models"):
            if (data_dir / "models" / model["name"]).exists():
                for alias in model["aliases"]:
                    delete(f"models/{model['name']}/aliases/{alias}")
                delete(f"models/{model['name']}")
        for kind in ("datasets", "grids"):
            for folder in data_dir.glob(f"{kind}/[!.]*"):
                delete(f"{kind}/{folder.name}")
        for kind in LISTINGS:
            listed(client, kind)
    left = {path.name for path in data_dir.rglob("*") if path.is_file() and path.stat().st_size}
    assert left == {"aliases.json"}


@pytest.mark.parametrize("full", [no_block, no_inode])
def test_a_deleted_versions_number_is_not_given_out_again(client, services, data_dir, full):
    shipped = services.models.resolve("ieee14-droop")
    model = services.models.load(shipped), services.models.card(shipped)
    for _ in range(2):
        services.models.add("mine", *model)
    with full():
        assert client.delete("/v1/models/mine/versions/2").status_code == 204
        assert client.get("/v1/models/mine").json()["versions"] == [1]
    assert len(list(data_dir.rglob("weights.safetensors"))) == 1
    assert ModelStore(data_dir).add("mine", *model).number == 3
    assert sorted(path.name for path in data_dir.glob("models/mine/versions/*")) == ["1", "3"]


@pytest.mark.usefixtures("stored")
def test_a_removed_alias_and_a_pause_last_until_they_are_undone(client, services, data_dir):
    [due] = [schedule for schedule in services.schedules.all()[0] if schedule.next_run]
    with no_block():
        assert client.post(f"/v1/schedules/{due.id}/pause").json()["paused"]
        for schedule in services.schedules.all()[0]:
            assert schedule.next_run is None
        aliases = services.models.aliases("fleet")
        assert client.delete("/v1/models/fleet/aliases/production").status_code == 204
    jobs, models = JobStore(data_dir), ModelStore(data_dir)
    before = jobs.counts()
    ScheduleStore(data_dir, jobs).fire_due(due.next_run)
    assert (jobs.counts(), models.production("fleet")) == (before, None)
    assert not client.post(f"/v1/schedules/{due.id}/resume").json()["paused"]
    assert services.schedules.get(due.id).next_run
    client.put("/v1/models/fleet/aliases/production", json={"version": aliases["production"]})
    assert models.aliases("fleet") == aliases
