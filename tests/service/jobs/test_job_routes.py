"""/v1/jobs, with no runner started, so that jobs stay queued."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from click.testing import CliRunner

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.errors import InputError
from voltfold.service.cli import main
from voltfold.service.services import Services

TRAIN = {"kind": "train", "model": "mine", "grid": "ieee14"}


def submit(client, key=None, **changes):
    headers = {"Idempotency-Key": key} if key else {}
    return client.post("/v1/jobs", json=TRAIN | changes, headers=headers)


def test_a_submitted_job_is_stored_and_can_be_read(client):
    reply = submit(client, seed=3)
    job = reply.json()
    assert reply.status_code == 202
    assert (job["status"], job["progress"], job["result"], job["error"]) == (
        "queued",
        0,
        None,
        None,
    )
    assert job["request"] == TRAIN | {"seed": 3}
    assert client.get(reply.headers["Location"]).json() == job
    assert client.get(f"/v1/jobs/{job['id']}/log").text == ""


@pytest.mark.parametrize(
    ("changes", "status", "field", "words"),
    [
        ({"kind": "dance"}, 422, "body", "one of: train"),
        ({"kind": ["train"]}, 422, "body", "one of: train"),
        ({"model": "../mine"}, 422, "model", "is not a name"),
        ({"model": "mine@2"}, 422, "model", "is not a name"),
        ({"grid": "ieee15"}, 404, "grid", "there are ieee14"),
        ({"dataset": "none"}, 404, "dataset", "there is no dataset"),
        ({"epoks": 3}, 422, "epoks", "check its spelling"),
        ({"runs": 10**9}, 422, "runs", "5000"),
    ],
)
def test_a_job_that_cannot_work_is_refused_at_once(client, changes, status, field, words):
    problem = submit(client, **changes).json()
    assert (problem["status"], problem["field"]) == (status, field)
    assert words in problem["detail"]
    assert client.get("/v1/jobs").json() == {"jobs": [], "total": 0, "unreadable": {}}


def test_a_grid_that_cannot_be_trained_on_is_refused_at_once(client, services):
    grid = BUILTIN_GRIDS["ieee14"]()
    slacks = (*grid.slacks, *(source.bus for source in grid.sources))
    services.grids.add(replace(grid, name="stiff", sources=(), slacks=slacks))
    assert submit(client, grid="stiff", architecture="dense").json()["field"] == "architecture"


def test_repeats_with_one_key_make_one_job(client):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: submit(client, "../any text"), range(8)))
    assert {reply.status_code for reply in replies} == {202}
    assert len({reply.json()["id"] for reply in replies}) == 1
    assert submit(client, "../any text", seed=1).json()["field"] == "Idempotency-Key"
    assert submit(client, "x" * 256).status_code == 422
    submit(client, "another")
    assert client.get("/v1/jobs").json()["total"] == 2


def test_the_key_of_a_deleted_job_makes_a_job_that_trains_afresh(client, services):
    shipped, ids = services.models.resolve("ieee14"), []
    for _ in range(3):
        ids.append(submit(client, "nightly").json()["id"])
        assert services.models.made_by("mine", ids[-1]) is None
        model, card = services.models.load(shipped), services.models.card(shipped)
        services.models.add("mine", model, card, ids[-1])
        assert submit(client, "nightly").json()["id"] == ids[-1]
        services.jobs.cancel(ids[-1])
        services.jobs.delete(ids[-1])


def test_jobs_are_listed_newest_first_in_pages_and_counted(client, services):
    ids = [submit(client, seed=seed).json()["id"] for seed in range(4)]
    for _ in range(2):  # a repeat is harmless
        assert client.post(f"/v1/jobs/{ids[1]}/cancel").json()["status"] == "cancelled"

    def listed(**query):
        page = client.get("/v1/jobs", params=query).json()
        return [job["id"] for job in page["jobs"]], page["total"]

    assert listed(limit=2, offset=1) == ([ids[2], ids[1]], 4)
    assert listed(status="queued") == ([ids[3], ids[2], ids[0]], 3)
    assert listed(schedule="none") == ([], 0)
    counts = {"queued": 3, "running": 0, "succeeded": 0, "failed": 0, "cancelled": 1}
    assert services.jobs.counts() == counts


@pytest.mark.parametrize("job_id", ["nothing", "%2e%2e", "a%00b", "x" * 300])
def test_an_unknown_job_is_not_found(client, job_id):
    submit(client)
    for method, tail in (("GET", ""), ("GET", "/log"), ("POST", "/cancel")):
        assert client.request(method, f"/v1/jobs/{job_id}{tail}").status_code == 404


def test_a_damaged_record_is_reported_and_hides_no_other(client, services):
    damaged, sound = (submit(client).json()["id"] for _ in range(2))
    (services.jobs.folder(damaged) / "job.json").write_text('{"format_version": 99}')
    assert "upgrade Voltfold" in client.get(f"/v1/jobs/{damaged}").json()["detail"]
    assert [job["id"] for job in client.get("/v1/jobs").json()["jobs"]] == [sound]


def test_a_full_queue_refuses_new_jobs_but_answers_repeats(client, set_limits):
    set_limits(queued_jobs=1)
    assert [submit(client, key).status_code for key in ("a", "b", "a")] == [202, 503, 202]


def test_a_worker_without_redis_says_what_to_do(data_dir):
    result = CliRunner().invoke(main, ["worker", "--data-dir", str(data_dir)])
    assert result.exit_code == 1
    assert "VOLTFOLD_REDIS_URL: is not set" in result.output


@pytest.mark.parametrize("url", ["127.0.0.1:6379", "redis://:hunter2/x@127.0.0.1"])
def test_a_malformed_redis_url_is_refused_without_being_quoted(data_dir, url):
    with pytest.raises(InputError, match="must look like") as refusal:
        Services.at(data_dir, "cpu", url)
    assert "hunter2" not in str(refusal.value)
