"""Each limit, lowered through its variable: a request at it passes, and one just past it not."""

import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import ByteSize, TypeAdapter

from grid_cases.importers.samples import branch, bus, case, gen
from grid_cases.recordings.samples import many_runs, ring, step
from service.api.calls import MODEL, NPZ, event, send, with_events
from service.stored.kept_data import KEPT
from service.studies import study_calls
from service.studies.study_calls import STUDY, submit
from voltfold.grid_cases.errors import InputError
from voltfold.service.api.middleware.body_limit import BodySize
from voltfold.service.cli import main
from voltfold.service.jobs.processes import _without_secrets
from voltfold.service.limits import Limits

PAGE = (Path(__file__).parents[3] / "docs/api.md").read_text()
DOCUMENTED = {
    name.lower(): (default, int(status))
    for name, default, status in re.findall(
        r"\| `VOLTFOLD_MAX_(\w+)` \| (.+?) \|.* (\d+) \|$", PAGE, re.MULTILINE
    )
}
TRIANGLE = case(
    buses=[bus(1, 3), bus(2, 2), bus(3, pd=80, qd=20)],
    gens=[gen(1, pmax=100), gen(2, pg=30, pmax=50)],
    branches=[branch(1, 2), branch(2, 3), branch(1, 3)],
)
RUNS = many_runs([[step(2)]])
FILES = zipfile.ZipFile(io.BytesIO(RUNS)).infolist()
BODY = json.dumps({"model": MODEL, "t_end_s": 1, "scenarios": [{}, {}, {}]})
DISPATCHES = [{"dispatch": {"load_scale": scale}} for scale in (0.9, 1.1)]
STEP, TUNED = event("load_step", bus="4", dp_mw=1), {"parameters": {"3": {"k_p": 6}}}


def post_body(client):
    return client.post("/v1/rollouts", content=BODY, headers={"Content-Type": "application/json"})


def memory_to_read(body):
    size = BodySize(is_form=False, declared_bytes=len(body))
    size.add(body)
    return size.parsed_bytes


def upload_grid(client):
    return client.post("/v1/grids", data={"name": "mine"}, files={"file": TRIANGLE})


def upload_runs(client):
    if "ring" not in client.app.state.services.grids.names():
        client.app.state.services.grids.add(ring())
    form = {"name": "mine", "grid": "ring"}
    return client.post("/v1/datasets", data=form, files={"file": RUNS})


def ask_a_system(client):
    stored = client.app.state.services.jobs.data_dir / "models/lattice"
    shutil.copytree(KEPT / "0.1.0/data/models/lattice", stored, dirs_exist_ok=True)
    example = client.get("/v1/systems/fput/example", params={"model": "lattice@1"}).json()
    body = example | {"t_end_s": 0.2, "dt_s": 0.1, "scenarios": example["scenarios"] * 2}
    return client.post("/v1/systems/fput/rollouts", json=body)


def second(path, body):
    def post(client):
        if not client.get(path).json()[path.removeprefix("/v1/")]:
            client.post(path, json=body).raise_for_status()
        return client.post(path, json=body)

    return post


# A request, and how much it has of what the limit counts.
TRIALS = {
    "body_bytes": (post_body, len(BODY)),
    "body_containers": (post_body, 5),
    "body_values": (post_body, 4),
    "parsed_bytes": (post_body, memory_to_read(BODY.encode())),
    "grid_file_bytes": (upload_grid, len(TRIANGLE)),
    "unpacked_bytes": (upload_runs, sum(file.file_size for file in FILES)),
    "zip_files": (upload_runs, len(FILES)),
    "buses": (upload_grid, 3),
    "scenarios": (post_body, 3),
    "events": (lambda client: send(client, with_events(STEP, STEP)), 2),
    "horizon_s": (lambda client: send(client, {}), 2),
    "samples": (lambda client: send(client, {}), 21),
    "own_devices": (lambda client: send(client, TUNED, {}, grid=MODEL), 2 * 4),
    "snapshots": (lambda client: send(client, *DISPATCHES * 2), 2),
    "snapshot_buses": (lambda client: send(client, *DISPATCHES), 2 * 14),
    "json_values": (lambda client: send(client, {}, {}), 2 * 21 * 28),
    "npz_values": (lambda client: send(client, {}, headers=NPZ), 21 * 28),
    "rollout_values": (lambda client: send(client, {}, {}), 21 * 28),
    "computed_values": (lambda client: send(client, {}, {}, buses=["4"]), 2 * 21 * 28),
    "scenario_buses": (lambda client: send(client, {}, {}, buses=["4"]), 2 * 14),
    "system_scenarios": (ask_a_system, 2),
    "system_samples": (ask_a_system, 3),
    "study_scenarios": (lambda client: submit(client, monte_carlo={"count": 7}), 7),
    "listed_scenarios": (lambda client: submit(client, scenarios=[{}, {}]), 2),
    "verdict_scenarios": (lambda client: client.post("/v1/verdicts", json=json.loads(BODY)), 3),
    "study_horizon_s": (submit, 2),
    "queued_jobs": (second("/v1/jobs", STUDY), 2),
    "schedules": (second("/v1/schedules", {"cron": "0 2 * * *", "job": STUDY}), 2),
}
# These take several clients or a wait: see test_health, test_under_load and test_warm_up.
UNDER_LOAD = {"queued_requests", "in_flight_bytes", "client_pause_s", "warm_up_wait_s"}


def test_the_docs_and_the_trials_cover_each_limit():
    size = TypeAdapter(ByteSize).validate_python
    stated = {name: size(default.replace(",", "")) for name, (default, _) in DOCUMENTED.items()}
    assert stated == {name: limit.most for name, limit in Limits()._asdict().items()}
    assert TRIALS.keys() | UNDER_LOAD == stated.keys()


@pytest.mark.parametrize("name", TRIALS)
def test_a_limit_holds_exactly(client, set_limits, name):
    ask, amount = TRIALS[name]
    send(client, {})  # from now on, small requests take the short way
    set_limits(**{name: amount - 1})
    refused = ask(client)
    assert refused.status_code == DOCUMENTED[name][1], refused.text
    pattern = rf"limit of {amount - 1:,} [\w ]+ \(VOLTFOLD_MAX_{name.upper()}\); \w+"
    assert re.search(pattern, refused.json()["detail"])
    set_limits(**{name: amount})
    accepted = ask(client)
    assert accepted.is_success, accepted.text


@pytest.mark.parametrize("name", ["horizon_s", "events"])
def test_nobody_is_told_to_continue_a_run_from_its_voltages(client, set_limits, name):
    set_limits(**{name: 1})
    detail = TRIALS[name][0](client).json()["detail"]
    assert "raise the limit. A second request cannot continue it" in detail


def test_a_job_cannot_swell_in_memory_either(client, set_limits):
    set_limits(body_containers=10)
    assert submit(client, scenarios=[{}] * 10).status_code == 413


def test_a_count_too_large_for_a_float_is_over_the_limit(client):
    assert submit(client, monte_carlo={"count": 10**400}).status_code == 413


def test_the_openapi_document_shows_the_limits_in_force(client, set_limits):
    set_limits(scenarios=200_000, horizon_s=60, study_horizon_s=30)
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    fields = schemas["RolloutRequest"]["properties"]
    assert (fields["scenarios"]["maxItems"], fields["t_end_s"]["maximum"]) == (200_000, 60)
    assert schemas["StudyJob"]["properties"]["t_end_s"]["anyOf"][0]["maximum"] == 30


def test_a_finished_study_outlasts_a_lowered_limit(client, set_limits):
    path = study_calls.run(client, scenarios=[with_events(STEP, STEP), {}])
    set_limits(events=1, listed_scenarios=1, study_horizon_s=1)
    assert len(client.get(f"{path}/scenarios/0").json()["events"]) == 2


@pytest.mark.parametrize("text", ["0", "-1", "many", "1.5", "3 MiB", "inf", "9" * 30])
def test_a_bad_value_is_refused(text):
    with pytest.raises(InputError, match=r"VOLTFOLD_MAX_EVENTS: must be a whole .* it is 1000\."):
        Limits.from_environment({"VOLTFOLD_MAX_EVENTS": text})


def test_a_size_may_have_a_unit_and_an_empty_variable_is_unset():
    given = {"VOLTFOLD_MAX_BODY_BYTES": "2GiB", "VOLTFOLD_MAX_EVENTS": ""}
    limits = Limits.from_environment(given)
    assert (limits.body_bytes.most, limits.events.most) == (2**31, 1000)


def test_the_command_line_keeps_to_the_limits_and_refuses_a_misspelt_one(data_dir, set_limits):
    command = ["rollout", "--data-dir", str(data_dir)]
    set_limits(samples=100)
    assert "(VOLTFOLD_MAX_SAMPLES); raise dt_s" in CliRunner().invoke(main, command).output
    set_limits(scenario=5)
    assert "nearest name is VOLTFOLD_MAX_SCENARIOS" in CliRunner().invoke(main, command).output


def test_a_job_inherits_the_limits_and_the_measurements_but_no_secret(monkeypatch):
    passed = {"VOLTFOLD_MAX_EVENTS", "VOLTFOLD_MEASUREMENTS"}
    for name in (*passed, "VOLTFOLD_ADMIN_KEY", "VOLTFOLD_REDIS_URL"):
        monkeypatch.setenv(name, "5")
    assert {name for name in _without_secrets() if name.startswith("VOLTFOLD_")} == passed
