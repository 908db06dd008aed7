"""Models of plugin systems through the jobs, the registry and the routes."""

import io
import json
import re
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner

from voltfold.models.model_file import model_files
from voltfold.models.systems import fput
from voltfold.models.systems.plugin import Work
from voltfold.service.cli import main
from voltfold.service.registry.promotion import Candidate, publish

SMALL = {"segments": 16, "runs": 6, "epochs": 8}
TRAIN = {"kind": "train", "model": "lattice", "system": "fput"}
MEASURED = {"kind": "train", "model": "arms", "system": "double-pendulum"}
ROLLOUTS = "/v1/systems/fput/rollouts"
REST = {"state": [0] * 32}


@pytest.fixture(scope="module")
def trained():
    return fput.plugin.train(fput.FputSettings(**SMALL), Work())


@pytest.fixture
def lattice(services, trained):
    version, verdict = publish(services.models, "lattice", Candidate(trained, trained.card))
    assert verdict.promoted
    return version


def refused(reply):
    return reply.status_code, reply.json().get("field")


def after(time_s, states):
    return {"scenarios": [{"history": {"time_s": time_s, "states": states}}]}


def test_the_built_in_systems_are_listed_with_their_settings(client):
    listing = client.get("/v1/systems").json()
    systems = {system["name"]: system for system in listing["systems"]}
    assert listing["broken"] == {}
    assert (systems["fput"]["kind"], systems["rlc"]["kind"]) == ("constrained", "hybrid")
    assert systems["n-pendulum"]["settings"]["properties"]["arms"]["default"] == 4
    assert refused(client.get("/v1/systems/fpu")) == (404, "system")


def test_a_rollout_keeps_the_energy_in_json_and_in_npz(client, lattice):
    body = client.get("/v1/systems/fput/example", params={"model": "lattice"}).json()
    body |= {"t_end_s": 5, "dt_s": 0.5}
    reply = client.post(ROLLOUTS, json=body).json()
    (rollout,) = reply["rollouts"]
    assert (reply["model"], reply["time_s"][-2:]) == ("lattice@1", [4.5, 5])
    assert (rollout["status"], rollout["trust"]["level"]) == ("ok", "inside")
    x, v = np.split(np.array(rollout["states"]), 2, axis=1)
    stretch = np.roll(x, -1, axis=1) - x
    assert np.ptp((v**2 / 2 + stretch**2 / 2 + 0.25 * stretch**3 / 3).sum(axis=1)) < 1e-13
    assert np.abs(v).max() > 0.05
    content = client.post(ROLLOUTS, json=body, headers={"Accept": "application/x-npz"}).content
    assert np.load(io.BytesIO(content))["states"].tolist() == [rollout["states"]]
    metrics = client.get("/metrics").text
    assert 'voltfold_rollouts_total{model="lattice",status="ok",trust="inside"} 2' in metrics
    assert 'voltfold_model_age_seconds{model="lattice"}' in metrics


def test_a_failed_rollout_says_why_its_states_are_null(client, lattice):
    body = {"model": "lattice", "scenarios": [{"state": [1e200, 0] * 16}, REST]}
    failed, fine = client.post(ROLLOUTS, json=body).json()["rollouts"]
    assert (failed["status"], failed["trust"]["level"]) == ("no_solution", "outside")
    assert failed["detail"]
    assert failed["states"][-1][0] is None
    assert fine["status"] == "ok"


@pytest.mark.parametrize(
    ("change", "status", "field"),
    [
        ({"scenarios": [REST, {"state": [1, 2]}]}, 422, "scenarios[1].state"),
        ({"scenarios": [{}]}, 422, "scenarios[0].state"),
        ({"scenarios": [{"state": [float("nan")] * 32}]}, 422, "scenarios[0].state[0]"),
        ({"scenarios": [REST | {"parameters": {"k": 1}}]}, 422, "scenarios[0].parameters"),
        (after([0, 1], [[0], [0, 1]]), 422, "scenarios[0].history.states[1]"),
        (after([1, 0], [[0], [0]]), 422, "scenarios[0].history.time_s"),
        ({"t_end_s": 3000}, 422, "t_end_s"),
        ({"dt_s": 1e-5}, 413, "dt_s"),
        ({"dt_s": 1e-3, "scenarios": [REST] * 100}, 413, "scenarios"),
        ({"model": "nobody"}, 404, "model"),
    ],
)
def test_a_bad_rollout_request_names_its_field(client, lattice, change, status, field):
    body = json.dumps({"model": "lattice", "scenarios": [REST]} | change)
    reply = client.post(ROLLOUTS, content=body, headers={"Content-Type": "application/json"})
    assert refused(reply) == (status, field)


@pytest.mark.parametrize(
    ("path", "body", "way_out"),
    [
        ("/v1/rollouts", {"scenarios": [{}]}, ROLLOUTS),
        ("/v1/jobs", {"kind": "study", "contingencies": "n-1"}, ROLLOUTS),
        ("/v1/systems/n-pendulum/rollouts", {"scenarios": [REST]}, ROLLOUTS),
        (ROLLOUTS, {"model": "ieee14", "scenarios": [REST]}, "POST /v1/rollouts"),
        ("/v1/jobs", {"kind": "augment"}, "only hybrid systems"),
        ("/v1/systems/fput/estimates", {"time_s": [0, 1], "states": [[0] * 32] * 2}, "only hybrid"),
    ],
)
def test_a_model_of_another_kind_is_refused_with_the_way_out(client, lattice, path, body, way_out):
    reply = client.post(path, json={"model": "lattice"} | body)
    assert refused(reply) == (422, "model")
    assert way_out in reply.json()["detail"]


@pytest.mark.parametrize(
    ("job", "status", "field"),
    [
        (TRAIN | {"epochs": 0}, 422, "epochs"),
        (TRAIN | {"arms": 2}, 422, "arms"),
        (TRAIN | {"grid": "ieee14"}, 422, "grid"),
        (TRAIN | {"system": "fpu"}, 422, "system"),
        (TRAIN | {"model": "no name"}, 422, "model"),
        (TRAIN | {"model": "ieee14"}, 409, "model"),
        (TRAIN | {"system": "n-pendulum"}, 409, "model"),
        ({"kind": "train", "model": "lattice", "grid": "ieee14"}, 409, "model"),
        (MEASURED, 422, "measurements"),
        (MEASURED | {"measurements": "."}, 422, "measurements"),
    ],
)
def test_a_job_that_cannot_work_is_refused_at_once(client, lattice, job, status, field):
    assert refused(client.post("/v1/jobs", json=job)) == (status, field)


def test_only_a_better_model_of_the_same_lattice_is_promoted(client, lattice, run_job):
    worse = run_job(**TRAIN | SMALL | {"epochs": 4})
    assert (worse["model"], worse["promoted"]) == ("lattice@2", False)
    assert "worse than" in worse["reason"]
    assert "cannot stand in" in run_job(**TRAIN | SMALL | {"alpha": 0.1})["reason"]
    client.put("/v1/models/lattice/aliases/production", json={"version": 2})
    assert run_job(**TRAIN | SMALL)["promoted"]
    assert client.post("/v1/models/lattice/rollback").json()["aliases"] == {"production": 2}
    model = client.get("/v1/models/lattice").json()
    assert (model["system"], model["cards"]["3"]["settings"]["alpha"]) == ("fput", 0.1)


def test_an_exported_model_answers_alike_under_another_name(client, lattice):
    archive = client.get("/v1/models/lattice/versions/1/archive").content
    assert client.post("/v1/models/copy/versions", files={"file": archive}).status_code == 201
    body = client.get("/v1/systems/fput/example", params={"model": "lattice"}).json()
    ours, copied = (client.post(ROLLOUTS, json=body | {"model": m}) for m in ("lattice", "copy@1"))
    assert ours.json()["rollouts"] == copied.json()["rollouts"]
    mixed = client.post("/v1/models/ieee14/versions", files={"file": archive})
    assert refused(mixed) == (409, "model")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"width": 16', b'"width": 4096'),
        (b'"horizon_s": 25.0', b'"horizon_s": 2500.0'),
        (b'"system": "fput"', b'"system": "absent"'),
        (b'"weights_digest": "', b'"weights_digest": "0'),
    ],
)
def test_an_archive_that_does_not_hang_together_is_refused(client, trained, old, new):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in model_files(trained, trained.card).items():
            unsealed = re.sub(rb'^\{"sha256":"\w+",', b"{", content)
            archive.writestr(name, unsealed.replace(old, new))
    reply = client.post("/v1/models/copy/versions", files={"file": buffer.getvalue()})
    assert refused(reply) == (422, "file")


def test_a_plugin_that_fails_in_the_warm_up_holds_nothing_up(
    services, lattice, monkeypatch, caplog
):
    monkeypatch.setattr(services.models, "names", lambda: ["lattice"])
    monkeypatch.setattr(fput.Fput, "rate", lambda *_: 1 / 0)
    services.warm_up()
    assert services.ready.is_set()
    assert "lattice fails on its first rollout" in caplog.text


def test_a_hybrid_model_is_trained_augmented_and_asked(client, run_job):
    first = run_job(kind="train", model="circuit", system="rlc", runs=8, epochs=1)
    name, (low, high) = next(iter(first["ranges"].items()))
    second = run_job(kind="augment", model="circuit@1", ranges={name: [low, 2 * high]}, epochs=1)
    assert (second["model"], second["ranges"][name]) == ("circuit@2", [low, 2 * high])
    unknown = {"kind": "augment", "model": "circuit@1", "ranges": {"k_p": [1, 2]}}
    assert refused(client.post("/v1/jobs", json=unknown)) == (422, "ranges")

    path = "/v1/systems/rlc"
    body = client.get(f"{path}/example", params={"model": "circuit@2"}).json()
    reply = client.post(f"{path}/rollouts", json=body | {"dt_s": 0.1}).json()
    history = {"time_s": reply["time_s"], "states": reply["rollouts"][0]["states"]}
    estimate = client.post(f"{path}/estimates", json=history | {"model": "circuit@2"}).json()
    (rollout,) = client.post(f"{path}/rollouts", json=body | after(**history)).json()["rollouts"]
    assert rollout["parameters"] == estimate["parameters"]
    assert rollout["states"][0] == history["states"][-1]


def test_the_command_trains_a_system_and_lists_it(data_dir):
    def voltfold(words):
        return CliRunner().invoke(main, [*words.split(), "--data-dir", str(data_dir)]).output

    small = "--method snde --set gamma=2 --set segments=16 --runs 6 --epochs 3"
    assert "Saved fput@1" in voltfold(f"train --system fput {small}")
    assert "system fput" in voltfold("models list")
    assert "horizon_s: is not a setting here" in voltfold("train --system fput --horizon-s 3")
    assert "--grid or --system" in voltfold("train")


def test_reproduce_writes_the_table_and_the_plot(tmp_path):
    words = ["reproduce", "fput", "--effort", "0.02", "--out", str(tmp_path)]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output
    assert "| diverges on long rollouts |" in (tmp_path / "report.md").read_text()
    assert (tmp_path / "errors.csv").read_text().startswith("Model,")
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
