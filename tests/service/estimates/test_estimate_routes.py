"""Estimates, `parameters` and `history` over HTTP, against the service's own simulator."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from service.api.calls import (
    NUDGE,
    admittance,
    as_json,
    as_npz,
    complex_of,
    event,
    one,
    parts,
    refusal,
    send,
)
from voltfold.service.cli import main

FLEET, GRID = "ieee14-fleet", "ieee14-droop"
TRUE = {
    "1": {"k_p": 7.1, "tau_p_s": 0.9},
    "3": {"k_p": 8.0, "tau_p_s": 1.5},
    "6": {"k_p": 6.5, "tau_p_s": 0.6},
    "8": {"k_p": 8.8, "tau_p_s": 1.9},
}
SWING = {"voltages": {bus: {"va_degree": a} for bus, a in zip(TRUE, (8, -6, -14, -6), strict=True)}}


def simulated(client, t_end_s=2, **fields):
    scenario = SWING | {"parameters": TRUE} | fields
    return complex_of(one(client, scenario, grid=GRID, t_end_s=t_end_s, dt_s=0.02)["voltages"])


def window_of(voltages):
    noise = np.random.default_rng(0).normal(0, 1e-4, (2, 101, 14))
    noisy = voltages[:101] + noise[0] + 1j * noise[1]
    return {"time_s": (0.02 * np.arange(101)).tolist(), "voltages": parts(noisy)}


def ask(client, window, **fields):
    return client.post("/v1/estimates", json={"model": FLEET} | window | fields)


def table(by_bus):
    return np.array([[by_bus[bus][name] for name in ("k_p", "tau_p_s")] for bus in TRUE])


@pytest.mark.parametrize("refine", [False, True])
def test_an_estimate_has_the_parameters_and_their_uncertainty(client, refine):
    reply = ask(client, window_of(simulated(client)), refine=refine).json()
    assert (reply["model"], reply["refined"]) == (f"{FLEET}@1", refine)
    assert (reply["too_quiet"], reply["trust"]) == ([], {"level": "inside", "reasons": []})
    error, uncertainty = table(reply["parameters"]) - table(TRUE), table(reply["uncertainty"])
    assert (np.abs(error) < 4 * uncertainty).all()
    assert (uncertainty < 0.03 * table(TRUE)).all()
    again = one(client, {"parameters": reply["parameters"]}, model=FLEET)
    assert again["trust"]["level"] == "inside"


def test_a_window_may_be_polar_and_under_another_matrix(client):
    matrix = parts(admittance(7))
    voltages = simulated(client, admittance=matrix)
    polar = {"vm_pu": np.abs(voltages).tolist(), "va_degree": np.angle(voltages, deg=True).tolist()}
    window = window_of(voltages) | {"voltages": polar}
    assert "load equations" in refusal(ask(client, window))[1]
    reply = ask(client, window, admittance=matrix).json()
    assert table(reply["parameters"]) == pytest.approx(table(TRUE), rel=0.03)


def test_a_quiet_window_gives_no_numbers(client):
    reply = ask(client, window_of(simulated(client, voltages=None))).json()
    assert (reply["parameters"], reply["uncertainty"], reply["too_quiet"]) == ({}, {}, list(TRUE))
    assert reply["trust"]["level"] == "outside"
    assert "too quiet" in reply["trust"]["reasons"][0]


def test_bad_windows_and_models_are_refused_by_field(client):
    window = window_of(simulated(client))
    re, im = window["voltages"].values()
    for change, field in [
        ({"model": GRID}, "model"),
        ({"time_s": window["time_s"][:-1]}, "voltages.re"),
        ({"voltages": {"re": re, "im": [*im[:7], im[7][:-1], *im[8:]]}}, "voltages.im[7]"),
        ({"voltages": {"re": re}}, "voltages.im"),
        ({"voltages": {"re": [], "im": []}, "time_s": []}, "time_s"),
        ({"admittance": {"re": [], "im": []}}, "admittance.re"),
        ({"refined": True}, "refined"),
    ]:
        assert refusal(ask(client, window, **change))[0] == field
    assert refusal(ask(client, window, model="nobody"), 404)[0] == "model"
    short = {"history": window | {"time_s": [t / 2 for t in window["time_s"]]}}
    assert refusal(send(client, {}, short, model=FLEET))[0] == "scenarios[1].history.time_s"
    for where in ({"grid": GRID}, {"model": GRID}):
        assert refusal(send(client, {"history": window}, **where))[0] == "scenarios[0].history"


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_a_history_is_continued_and_the_reply_says_with_which_parameters(client, engine):
    truth = simulated(client, 2.6, events=[event("trip_branch", 2.2, branch="7")])
    scenario = {"history": window_of(truth), "events": [event("trip_branch", 0.2, branch="7")]}
    options = {"model": FLEET, "engine": engine, "t_end_s": 0.6, "dt_s": 0.02}
    continued, plain = as_json(client, scenario, {}, **options)["rollouts"]
    assert np.abs(complex_of(continued["voltages"]) - truth[100:]).max() < 5e-4
    assert continued["trust"]["level"] == "inside"
    assert table(continued["parameters"]) == pytest.approx(table(TRUE), rel=0.03)
    assert "parameters" not in plain


def test_a_history_keeps_its_matrix_and_npz_has_its_parameters(client):
    matrix = parts(admittance(7))
    truth = simulated(client, 3, admittance=matrix)
    history = window_of(truth) | {"admittance": matrix}
    arrays = as_npz(client, {}, {"history": history}, model=FLEET, t_end_s=1, dt_s=0.02)
    assert np.abs(arrays["voltages"][1] - truth[100:]).max() < 5e-4
    assert arrays["source_buses"].tolist() == list(TRUE)
    assert np.isnan(arrays["k_p"][0]).all()
    assert arrays["tau_p_s"][1] == pytest.approx(table(TRUE)[:, 1], rel=0.03)


def test_parameters_move_the_model_as_they_move_the_simulator(client):
    scenarios = NUDGE, NUDGE | {"parameters": {"3": {"tau_p_s": 0.5}}}
    ours, true = (as_npz(client, *scenarios, **to) for to in ({"model": FLEET}, {"grid": GRID}))
    assert np.abs(ours["voltages"] - true["voltages"]).max() < 2e-4
    assert np.abs(np.diff(true["voltages"], axis=0)).max() > 2e-2
    beyond = one(client, {"parameters": {"3": {"k_p": 20}}}, model=FLEET)["trust"]
    assert beyond["level"] == "outside"
    assert "k_p of 20 is outside the validated range, 3.5 to 9.5" in beyond["reasons"][0]
    for values, field in [({"k_q": 1}, "k_q"), ({"k_p": "7"}, "k_p"), ({"k_p": -1}, "k_p")]:
        reply = send(client, {"parameters": {"3": values}}, model=FLEET)
        assert refusal(reply)[0] == f"scenarios[0].parameters.3.{field}"


def test_an_exported_model_gives_the_same_estimates(client):
    archive = client.get(f"/v1/models/{FLEET}/versions/1/archive").content
    assert client.post("/v1/models/copy/versions", files={"file": archive}).status_code == 201
    window = window_of(simulated(client))
    assert ask(client, window, model="copy@1").json() == ask(client, window).json() | {
        "model": "copy@1"
    }


def test_the_commands_estimate_and_continue_a_window(client, data_dir, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--data-dir", str(data_dir)])
        assert result.exit_code == 0, result.output
        return result.output

    window, file, plot = window_of(simulated(client)), tmp_path / "in.json", tmp_path / "out.png"
    file.write_text(json.dumps(window))
    assert json.loads(run("estimate", file, "--refine")) == ask(client, window, refine=True).json()
    file.write_text(json.dumps({"history": window}))
    assert "trust: inside" in run("rollout", "--model", FLEET, "--scenario", file, "--plot", plot)
    assert plot.stat().st_size > 10_000


def test_an_estimate_on_assumed_devices_is_outside_unless_they_are_accepted(client, services):
    models, version = services.models, services.models.resolve(FLEET)
    assumed = models.card(version).model_copy(update={"dynamics_assumed": True})
    models.add("guessed", models.load(version), assumed)
    window = window_of(simulated(client)) | {"model": "guessed@1"}
    trust = ask(client, window).json()["trust"]
    assert trust["level"] == "outside"
    assert "accept_assumed" in trust["reasons"][0]
    assert ask(client, window, accept_assumed=True).json()["trust"]["level"] == "inside"
