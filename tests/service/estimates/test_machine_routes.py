"""Machines' estimates over HTTP and on the command line, and the job that makes their encoder."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from augmented_machines import LISTED, TRUE, as_csv, augmented, terminal_of, true_run, window_of
from service.api.calls import as_npz, one, parts, refusal
from stated_machines import three_machines
from voltfold.grid_cases.network.elements import BusLabel
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.service.cli import main
from voltfold.service.jobs.kinds.learning import last_augmentation
from voltfold.service.registry.promotion import Candidate, judge, publish

MODEL, GRID, KV = "plant", three_machines(), 230.0


@pytest.fixture(autouse=True)
def _published(services):
    model, card = augmented()
    labels = {bus: BusLabel(base_kv=KV) for bus in GRID.bus_ids[:3]}
    services.grids.add(grid := replace(GRID, bus_labels=labels))
    assert publish(services.models, MODEL, Candidate(replace(model, grid=grid), card))[1].promoted


def voltages(run=None, samples=slice(251)):
    window = window_of(run or true_run(), samples=samples)
    return {"time_s": window.time_s.tolist(), "voltages": parts(window.voltages), "events": LISTED}


def terminal():
    window = terminal_of(true_run(), 1)
    voltage, power_mva = window.voltages[:, 0], 100 * window.power_pu[:, 0]
    series = np.abs(voltage), np.angle(voltage, deg=True), power_mva.real, power_mva.imag
    named = zip(("vm_pu", "va_degree", "p_mw", "q_mvar"), series, strict=True)
    own = {name: values.tolist() for name, values in named}
    return {"time_s": window.time_s.tolist(), "terminal": {"bus": "2"} | own, "events": LISTED}


def ask(client, window, **fields):
    return client.post("/v1/estimates", json={"model": MODEL, "refine": True} | window | fields)


def assert_true(reply, buses="123"):
    assert (list(reply["parameters"]), reply["trust"]["level"]) == (list(buses), "inside")
    for bus in buses:
        assert reply["parameters"][bus] == pytest.approx(TRUE[bus], rel=0.05)
        assert reply["uncertainty"][bus].keys() == TRUE[bus].keys()


def test_every_form_of_a_window_gives_the_parameters(client):
    assert_true(ask(client, voltages()).json())
    reply = ask(client, terminal(), curves=True).json()
    assert_true(reply, "2")
    assert reply["model_parameters"] == {"2": {"inertia_s": 4, "droop_pu": 0.05, "avr_gain": 50}}
    assert (reply["rating_mva"], list(reply["curves"])) == ({"2": 100}, ["2"])
    sources = window_of(true_run()).voltages[:, [2, 0, 1]]
    polar = {
        "vm_kv": (KV * abs(sources)).tolist(),
        "va_degree": np.angle(sources, deg=True).tolist(),
    }
    assert_true(ask(client, voltages(), voltages=polar, bus_ids=["3", "1", "2"]).json())
    on_the_day = [1.8e9 + time_s for time_s in voltages()["time_s"]]
    assert_true(ask(client, voltages(), time_s=on_the_day).json())


def test_an_estimate_and_a_history_take_an_operating_point(client):
    dispatch = {"load_scale": 0.8}
    run = true_run(snapshot=redispatched(GRID, Dispatch(**dispatch)))
    assert "name the snapshot" in refusal(ask(client, voltages(run)))[1]
    assert_true(ask(client, voltages(run), dispatch=dispatch).json())
    client.post(f"/v1/grids/{GRID.name}/snapshots", json={"name": "night", "dispatch": dispatch})
    assert_true(ask(client, voltages(run), snapshot="night").json())
    history = voltages(run, slice(151))
    scenarios = (
        {"history": history | {"snapshot": "night"}},
        {"history": history, "dispatch": dispatch},
    )
    arrays = as_npz(client, *scenarios, model=MODEL, t_end_s=2, dt_s=0.02)
    assert np.abs(arrays["voltages"] - run.voltages[0, 150:]).max() < 0.01
    assert np.isnan(arrays["droop_pu"][0]).tolist() == [True, False, True]


def test_bad_windows_are_refused_by_field(client):
    whole, own = voltages(), terminal()
    two = {name: [row[:2] for row in rows] for name, rows in whole["voltages"].items()}
    for window, field in [
        (whole | own, "voltages"),
        ({"time_s": whole["time_s"]}, "voltages"),
        (whole | {"voltages": two, "bus_ids": ["1", "2"]}, "bus_ids"),
        (whole | {"voltages": two, "bus_ids": ["1", "1"]}, "bus_ids"),
        (whole | {"voltages": two, "bus_ids": ["1", "99"]}, "bus_ids[1]"),
        (
            whole | {"events": [{"type": "trip_branch", "at_s": 1, "branch": "99"}]},
            "events[0].branch",
        ),
        (own | {"terminal": own["terminal"] | {"bus": "16"}}, "terminal.bus"),
        (own | {"terminal": own["terminal"] | {"p_mw": [1.0]}}, "terminal.p_mw"),
        (own | {"terminal": own["terminal"] | {"vm_pu": None}}, "terminal.vm_pu"),
        (own | {"terminal": own["terminal"] | {"vm_pu": [KV] * 251}}, "terminal"),
    ]:
        assert refusal(ask(client, window))[0] == field
    assert "augment" in refusal(ask(client, whole, model="ieee39-machines"))[1]


def test_a_file_is_read_like_a_run_of_a_dataset(client):
    def upload(content, **files):
        form = {"model": MODEL, "refine": True}
        return client.post("/v1/estimates/file", data=form, files={"file": content, **files})

    text = as_csv(window_of(true_run()), GRID.bus_ids)
    for events in (LISTED, {"run.csv": LISTED}):
        assert_true(upload(text, events=json.dumps(events).encode()).json())
    saved = as_csv(terminal_of(true_run(), 1), ["2"]).replace(b",", b";").replace(b"\n", b"\r\n")
    assert_true(upload(b"\xef\xbb\xbf" + saved).json(), "2")
    assert refusal(upload(text, events=b'[{"type": "fault"}]'))[0].startswith("events")
    assert refusal(upload(b"nothing of use"))[0] == "file"


def test_an_estimate_goes_into_a_rollout_a_simulation_and_a_version(client, services):
    reply = ask(client, voltages()).json()
    found = {name: reply[name] for name in ("parameters", "uncertainty")}
    options, event = {"t_end_s": 3, "dt_s": 0.02}, {"events": LISTED}
    assert one(client, event | found, model=MODEL, **options)["trust"]["level"] == "inside"
    stored = client.post(f"/v1/models/{MODEL}/versions/1/estimates", json=found)
    assert (stored.status_code, stored.json()["model"]) == (201, f"{MODEL}@2")
    true = true_run(t_end_s=3).voltages
    for scenario, to in [(event, {"model": f"{MODEL}@2"}), (event | found, {"grid": GRID.name})]:
        assert np.abs(as_npz(client, scenario, **to, **options)["voltages"] - true).max() < 0.01
    for parameters, field in [
        ({}, "parameters"),
        ({"1": {"droop_pu": 1}}, "parameters.1.droop_pu"),
    ]:
        refused = client.post(
            f"/v1/models/{MODEL}/versions/1/estimates", json={"parameters": parameters}
        )
        assert refusal(refused)[0] == field
    study = {"kind": "study", "model": f"{MODEL}@2", "simulate_unsure": True}
    assert "holds estimated parameters" in refusal(client.post("/v1/jobs", json=study))[1]
    # Training on the old runs would quietly take the estimate away again.
    assert services.models.production(MODEL).number == 1
    client.put(f"/v1/models/{MODEL}/aliases/production", json={"version": 2})
    verdict = judge(services.models, MODEL, Candidate(*augmented()), {})
    assert (verdict.promoted, "holds estimated parameters" in verdict.reason) == (False, True)


def test_the_commands_augment_a_grid_and_store_an_estimate(services, data_dir, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--data-dir", str(data_dir)])
        assert result.exit_code == 0, result.output
        return result

    budget = "--runs", 20, "--epochs", 2, "--learner", "aphynity"
    made = run(
        "augment", "--model", "own", "--grid", GRID.name, "--scale", "inertia_s", 0.5, 1, *budget
    )
    assert "Saved own@1, now in production" in made.output
    assert last_augmentation(services.models, "own").scale.inertia_s == (0.5, 1)
    (file := tmp_path / "unit.csv").write_bytes(as_csv(terminal_of(true_run(), 1), ["2"]))
    result = run("estimate", file, "--model", "own", "--refine", "--store")
    assert_true(json.loads(result.stdout), "2")
    assert "Saved own@2" in result.stderr


def test_a_job_on_a_grid_is_checked_and_can_be_scheduled(client):
    job = {"kind": "augment", "model": "new", "grid": GRID.name, "scale": {"droop_pu": [0.5, 2]}}
    assert client.post("/v1/schedules", json={"cron": "0 2 * * *", "job": job}).status_code == 201
    assert refusal(client.post("/v1/jobs", json=job | {"model": "new@1"}))[0] == "model"
    assert refusal(client.post("/v1/jobs", json=job | {"scale": {"k_p": [1, 2]}}))[0] == "scale.k_p"
