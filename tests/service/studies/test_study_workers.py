"""A study on real RQ workers."""

import re
import shutil
import signal

import pytest

from service.jobs.deployment import Deployment, wait_for
from service.studies.study_calls import run
from skipping import skip_unless_in_ci
from voltfold.service.jobs.store import JobStore

# Three shards.
FIELDS = {"t_end_s": 1, "monte_carlo": {"count": 2 * 4096 + 100, "seed": 3}}
CSV = {"Accept": "text/csv"}


@pytest.fixture
def deployment(tmp_path):
    if not shutil.which("redis-server"):
        skip_unless_in_ci("redis-server is not installed")
    (folder := tmp_path / "deployment").mkdir()
    with Deployment(folder, redis=True) as started:
        yield started


def test_two_workers_of_which_one_is_killed_give_the_same_table_as_one(deployment, client, request):
    deployment.start("redis", "worker", "server")
    job_id = deployment.submit({"kind": "study", "model": "ieee14-droop"} | FIELDS)
    folder = deployment.data_dir / "jobs" / job_id

    def shards_done():
        return re.findall(r"Shard (\d+) is done", (folder / "log.txt").read_text())

    # Held still with its first shard claimed, so that the test does not depend on anyone's pace.
    first = deployment.process_of(job_id)
    request.addfinalizer(lambda: first.is_running() and first.kill())
    wait_for(lambda: list(folder.glob("checkpoints/shards/.claim-*")), "a claim", every_s=0.01)
    with JobStore(deployment.data_dir).locked(job_id):
        first.send_signal(signal.SIGSTOP)
    deployment.start("worker-2")
    wait_for(shards_done, "a shard from the second worker")
    deployment.kill("worker")

    job = deployment.ended(job_id)
    assert (job["status"], job["attempts"]) == ("succeeded", 2), job["error"]
    assert sorted(shards_done()) == ["0", "1", "2"]
    assert "Another worker joins in" in (folder / "log.txt").read_text()
    table = deployment.http.get(f"/v1/jobs/{job_id}/results", headers=CSV).text
    alone = client.get(f"{run(client, **FIELDS)}/results", headers=CSV).text
    assert table.count("\n") == FIELDS["monte_carlo"]["count"] + 1
    assert table.splitlines() == alone.splitlines()
