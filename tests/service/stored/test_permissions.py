"""What Voltfold stores is its user's alone, unless the directory is shared on purpose."""

import os
import stat

import pytest

from service.stored.kept_data import KEPT
from service.studies import study_calls
from voltfold.service.jobs.leases import holding, lease_path


@pytest.fixture
def modes(client, services, data_dir):
    """Stores one of each kind, under the widest umask, and gives the permissions that occur."""

    def modes():
        archive = (KEPT / "0.1.0/exported.zip").read_bytes()
        client.post("/v1/models/mine/versions", files={"file": archive}).raise_for_status()
        schedule = {"cron": "0 2 * * *", "job": study_calls.STUDY}
        client.post("/v1/schedules", json=schedule).raise_for_status()
        job_id = study_calls.run(client).rpartition("/")[2]
        with holding(lease_path(services.jobs.folder(job_id), 2)):
            client.get("/v1/jobs").raise_for_status()
        paths = list(data_dir.rglob("*"))
        return {stat.S_IMODE(path.stat().st_mode) & 0o777 for path in paths}

    before = os.umask(0)
    yield modes
    os.umask(before)


def test_a_new_data_directory_and_all_in_it_are_private(modes, data_dir):
    assert modes() == {0o600, 0o700}
    assert stat.S_IMODE(data_dir.stat().st_mode) == 0o700


def test_a_directory_that_all_may_read_gets_private_files(modes, data_dir):
    data_dir.mkdir(0o755)
    assert modes() == {0o600, 0o700}


def test_a_directory_that_a_group_shares_stays_shared(modes, data_dir):
    data_dir.mkdir()
    data_dir.chmod(0o2770)
    assert modes() == {0o660, 0o770}
