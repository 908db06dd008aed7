"""Training jobs that name a dataset."""

import json
from dataclasses import replace

import pytest

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.models.progress import Progress
from voltfold.service.jobs.kinds import spec_of

TRAIN = {"kind": "train", "model": "mine", "grid": "ours", "dataset": "runs"}


class CutOffError(Exception):
    pass


def add_runs(client, path, sizes_mw, **form):
    steps = [[{"type": "load_step", "at_s": 0.1, "bus": "9", "dp_mw": mw}] for mw in sizes_mw]
    scenarios = [{"events": events} for events in steps]
    question = {"grid": "ours", "t_end_s": 1, "dt_s": 0.02, "scenarios": scenarios}
    runs = client.post("/v1/simulations", json=question, headers={"Accept": "application/x-npz"})
    form["events"] = json.dumps(dict(enumerate(steps)))
    reply = client.post(f"/v1/datasets{path}", data=form, files={"file": runs.content})
    assert reply.status_code == 201, reply.text


@pytest.fixture(autouse=True)
def _recordings(client, services):
    services.grids.add(replace(BUILTIN_GRIDS["ieee14-droop"](), name="ours"))
    add_runs(client, "", range(2, 7), name="runs", grid="ours")


def test_a_dataset_must_be_of_the_jobs_grid_and_large_enough(client):
    add_runs(client, "", [3], name="few", grid="ours")
    for changes, words in (({"grid": "ieee14"}, "not of 'ieee14'"), ({"dataset": "few"}, "has 1")):
        problem = client.post("/v1/jobs", json=TRAIN | changes).json()
        assert (problem["status"], problem["field"]) == (422, "dataset")
        assert words in problem["detail"]


def test_a_job_keeps_its_dataset_and_a_dataset_its_grid(client):
    job_id = client.post("/v1/jobs", json=TRAIN).json()["id"]
    for path in ("/v1/datasets/runs", "/v1/grids/ours"):
        assert f"needed by job {job_id}" in client.delete(path).json()["detail"]
    client.post(f"/v1/jobs/{job_id}/cancel")
    paths = "/v1/grids/ours", "/v1/datasets/runs", "/v1/grids/ours"
    assert [client.delete(path).status_code for path in paths] == [409, 204, 204]


def test_a_job_resumes_on_the_same_runs_and_starts_over_on_more(
    client, services, jobs, next_attempt
):
    def log_of_an_attempt():
        attempt, before = next_attempt(TRAIN), len(jobs.log_tail("a"))

        def cut_off_at_a_checkpoint(share, stage, loss):
            if loss is not None and any(attempt.folder.rglob("*.safetensors")):
                raise CutOffError

        attempt.progress = Progress(cut_off_at_a_checkpoint)
        with pytest.raises(CutOffError):
            spec_of(TRAIN).run(services.stores, attempt)
        return jobs.log_tail("a")[before:]

    log_of_an_attempt()
    assert "Resuming" in log_of_an_attempt()
    add_runs(client, "/runs/runs", [9])
    log = log_of_an_attempt()
    assert ("starting over" in log, "Resuming" in log) == (True, False)
