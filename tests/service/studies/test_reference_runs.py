"""The loop with a user's simulator, whose part the built-in one plays on a grid of its own."""

import io
import json
import zipfile
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner
from pydantic import TypeAdapter

from service.api.calls import event, refusal
from service.studies.study_calls import finish, rows_of, run
from small_grids import ring, simulated
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.recordings.reading import read_upload
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training import learning
from voltfold.models.grid.training.train import train
from voltfold.models.progress import NO_PROGRESS
from voltfold.service.cli import main
from voltfold.service.registry.promotion import Candidate, publish
from voltfold.service.storage.datasets import dataset_of

NOON = {"sources": {"2": {"p_mw": 58}}}
# The fifth is held out.
FIRST_RUNS = {
    f"first_{branch}.csv": {"events": [event("trip_branch", 0.1, branch=branch)], "t_end_s": 1}
    for branch in "12345"
} | {"step.csv": {"events": [event("load_step", 0.1, bus="4", dp_mw=20)], "t_end_s": 1}}
# It is longer than those runs, so nothing in it is secure.
STUDY = {
    "model": "mine",
    "t_end_s": 2,
    "default_limits": False,
    "contingencies": "faults",
    "fault": {"duration_s": 0.04, "x_pu": 0.5},
}


def with_devices(*devices, **changes):
    sources = zip(ring().sources, devices, strict=True)
    return replace(ring(), sources=tuple(replace(s, device=d, **changes) for s, d in sources))


@cache
def true_grid(inertia_s=4):
    machines = (ClassicalMachine(inertia_s=h, damping_pu=10, x_pu=1 / h) for h in (6, 3, inertia_s))
    return with_devices(*machines)


def recorded(listing, grid=None):
    """A zip of the runs that an events.json asks for, with that file as it is."""
    grid, file = grid or true_grid(), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("events.json", listing)
        for name, asked in json.loads(listing).items():
            noon = asked.get("snapshot") and redispatched(grid, Dispatch.model_validate(NOON))
            events = TypeAdapter(tuple[Event, ...]).validate_python(asked["events"])
            dt_s = 1 / asked.get("frames_per_s", 50)
            made = simulated(grid, [Scenario(events=events, snapshot=noon)], asked["t_end_s"], dt_s)
            v, text = made.voltages[0], io.StringIO()
            titles = [f"{part}_pu_{bus}" for part in ("re", "im") for bus in grid.bus_ids]
            header = ",".join(["time_s", *titles])
            np.savetxt(text, np.c_[made.time_s, v.real, v.imag], "%.9f", ",", "\n", header, "", "")
            archive.writestr(name, text.getvalue())
    return file.getvalue()


@cache
def first_version():
    grid = with_devices(Droop(), Droop(), Droop(), assumed=True)
    upload = read_upload(recorded(json.dumps(FIRST_RUNS)), grid)
    dataset = dataset_of("runs", upload.runs)
    model, card = train(grid, TrainingSettings(seed=3), NO_PROGRESS, dataset=dataset)
    return grid, upload, Candidate(model, card, dataset)


@pytest.fixture
def client(client, services):
    grid, upload, candidate = first_version()
    services.grids.add(grid)
    services.datasets.create("runs", grid, upload)
    publish(services.models, "mine", candidate)
    client.post("/v1/grids/ring/snapshots", json={"name": "noon", "dispatch": NOON})
    return client


def compare(client, content, **form):
    return client.post("/v1/comparisons", data={"model": "mine"} | form, files={"file": content})


def test_the_exported_runs_go_back_unchanged_and_settle_the_study(client, services, monkeypatch):
    study = run(client, **STUDY, snapshot="noon")
    assert not rows_of(client, study, verdict="secure")
    found = client.get(f"{study}/next-runs", params={"count": 4}).json()
    listing = client.get(f"{study}/next-runs/events.json", params={"count": 4}).text
    assert json.loads(listing) == found["events"]
    assert (found["dataset"], len(found["runs"])) == ("runs", 4)
    for each in found["events"].values():
        fault, trip = each["events"]
        assert (fault["at_s"], fault["clear_s"], trip["at_s"]) == (0.2, 0.24, 0.24)
        assert (each["snapshot"], each["t_end_s"], each["frames_per_s"]) == ("noon", 2.2, 80)
    client.post("/v1/datasets/runs/runs", files={"file": recorded(listing)}).raise_for_status()

    monkeypatch.setattr(learning, "first_pass", None)  # no source searches afresh
    job = client.post("/v1/jobs", json={"kind": "train", "model": "mine", "start_from": "mine"})
    assert "needed by job" in client.delete("/v1/datasets/runs").text
    finish(services, job.json()["id"])
    old, new = client.get("/v1/models/mine").json()["cards"].values()
    assert (new["started_from"], new["settings"]["seed"]) == ("mine@1", 3)
    assert new["source_kinds"] == old["source_kinds"]
    held_out = [each["file"] for each in found["runs"] if each["held_out"]]
    assert (new["validation"]["held_out_runs"], held_out) == (["first_5.csv"], [])
    again = run(client, **STUDY | {"model": "mine@2"}, snapshot="noon")
    assert len(rows_of(client, again, verdict="unsure")) < found["unsure"] / 2


def test_rows_that_no_dataset_could_take_are_named(client):
    fault = {"events": [event("fault", 0, clear_s=0.05, bus="4", x_pu=0.5)]}
    scenarios = [fault | {"dispatch": NOON}, fault | {"snapshot": "noon"}, fault, {}]
    study = run(client, model="mine", t_end_s=2, scenarios=scenarios)
    client.delete("/v1/grids/ring/snapshots/noon").raise_for_status()
    found = client.get(f"{study}/next-runs").json()
    assert [each["scenario"] for each in found["runs"]] == [2]
    for words in ("Store a dispatch as a snapshot", "snapshot has been deleted"):
        assert words in " ".join(found["notes"])
    client.delete("/v1/models/mine?with_aliases=true").raise_for_status()
    assert "mine@1 has been deleted" in refusal(client.get(f"{study}/next-runs"), 409)[1]


def test_a_comparison_shows_a_wrong_model_and_stores_nothing(client, data_dir):
    events = [event("fault", 0.1, clear_s=0.2, bus="5", x_pu=0.5)]
    listing = json.dumps({"a.csv": {"events": events, "t_end_s": 1, "frames_per_s": 100}})
    before = sorted(data_dir.rglob("*"))
    [right] = compare(client, recorded(listing)).json()["runs"]
    found = compare(client, recorded(listing, true_grid(1)), buses="3, 5").json()
    [wrong] = found["runs"]
    assert sorted(data_dir.rglob("*")) == before
    assert right["swing_error"] < 0.002 < 0.1 < wrong["swing_error"]
    assert (wrong["trust"], wrong["within_estimate"]) == ("inside", False)
    assert found["inside_but_beyond_estimate"] == 1

    scenario = Scenario(events=TypeAdapter(tuple[Event, ...]).validate_python(events))
    vm_pu = np.abs(simulated(true_grid(1), [scenario], 1, 0.001).voltages[0])
    lowest, nadir = wrong["metrics"]["vm_min_pu"], wrong["metrics"]["frequency_min_hz"]
    assert lowest["reference"] == pytest.approx(np.delete(vm_pu, range(100, 200), 0).min(), 2e-5)
    assert abs(lowest["model"] - lowest["reference"]) > 1e-4
    assert (nadir["reference"], nadir["low"] < nadir["model"] < nadir["high"]) == (None, True)
    curves = wrong["curves"]
    assert curves["buses"] == ["3", "5"]
    assert curves["reference"]["vm_pu"][1] == pytest.approx(vm_pu[::10, 4], abs=1e-6)
    assert refusal(compare(client, recorded(listing), buses="9"))[0] == "buses"


def test_a_start_must_be_a_model_of_that_grid(client):
    for fields, field in (
        ({"start_from": "mine@9"}, "start_from"),
        ({"start_from": "mine", "grid": "ieee14"}, "start_from"),
        ({}, "grid"),
    ):
        reply = client.post("/v1/jobs", json={"kind": "train", "model": "mine"} | fields)
        assert reply.json()["field"] == field


def test_the_loop_on_the_command_line(client, data_dir, tmp_path):
    def command(*words):
        result = CliRunner().invoke(main, [*map(str, words), "--data-dir", str(data_dir)])
        assert result.exit_code == 0, result.output
        return result.output

    settings, listing, runs = (tmp_path / name for name in ("s.json", "events.json", "runs.zip"))
    settings.write_text(json.dumps(STUDY))
    command("study", "--settings", settings, "--next-runs", listing, "--next-runs-count", 2)
    runs.write_bytes(recorded(listing.read_text()))
    shown = command("compare", runs, "--model", "mine", "--plot", tmp_path / "both.png")
    assert "outside  run_02.csv" in shown
    command("dataset", "add", runs)
    assert "Saved mine@2" in command("train", "--start-from", "mine")
