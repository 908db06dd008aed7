"""Reading, uploading, varying and deleting grids."""

import errno
import json

import numpy as np
import pandapower as pp
import pytest
from numpy.testing import assert_allclose

from grid_cases.importers.samples import branch, bus, case, feeder, gen
from service.api.calls import (
    MODEL,
    admittance,
    as_npz,
    complex_of,
    event,
    load_mismatch_pu,
    one,
    refusal,
    send,
    with_events,
)
from voltfold.service.storage import files

BUILT_IN = ["ieee14", "ieee14-droop", "ieee39-machines", "rts96"]
TRIANGLE = case(
    buses=[bus(10, 3), bus(20, 2), bus(35, pd=80, qd=20)],
    gens=[gen(10, pmax=100), gen(20, pg=30, pmax=50)],
    branches=[branch(10, 20), branch(20, 35), branch(10, 35), branch(10, 35, status=0)],
)
MACHINE = {"type": "classical", "inertia_s": 4, "damping_pu": 10, "x_pu": 0.3}


def upload(client, text=TRIANGLE, **fields):
    file = {"file": ("../any name.txt", text)}
    return client.post("/v1/grids", data={"name": "mine"} | fields, files=file)


def names(client):
    return [entry["name"] for entry in client.get("/v1/grids").json()["grids"]]


def test_a_built_in_grid_is_described_in_full(client):
    assert names(client) == BUILT_IN
    grid = client.get("/v1/grids/ieee14").json()
    assert (grid["name"], grid["base_mva"], grid["frequency_hz"]) == ("ieee14", 100, 50)
    assert grid["bus_kinds"][:4] == ["source", "slack", "source", "load"]
    assert grid["bus_rows"] == {bus: row for row, bus in enumerate(grid["bus_ids"])}
    assert grid["branches"][0] == {"id": "1", "from_bus": "1", "to_bus": "2", "in_service": True}
    y = np.zeros((14, 14), dtype=complex)
    y[grid["admittance"]["row"], grid["admittance"]["col"]] = complex_of(grid["admittance"])
    assert_allclose(y, admittance(), atol=1e-12)
    assert np.abs(load_mismatch_pu(complex_of(grid["operating_point"]), y)).max() < 1e-10
    assert grid["sources"][0]["p_mw"] == pytest.approx(232)
    assert grid["loads"][1] == pytest.approx({"bus": "5", "p_mw": 7.6, "q_mvar": 1.6})


def test_the_description_can_be_sent_back_as_a_scenario(client):
    grid = client.get(f"/v1/grids/{MODEL}").json()
    scenario = {"voltages": grid["operating_point"], "admittance": grid["admittance"]}
    last = complex_of(one(client, scenario, outputs=["branches"])["voltages"])[-1]
    assert_allclose(last, complex_of(grid["operating_point"]), atol=1e-9)


def test_an_uploaded_case_keeps_its_ids_and_can_be_simulated(client):
    reply = upload(client, frequency_hz="60", load_break_pu="0.5")
    assert reply.status_code == 201, reply.text
    grid = reply.json()
    assert grid == client.get("/v1/grids/mine").json()
    assert names(client) == [*BUILT_IN, "mine"]
    assert grid["bus_ids"] == ["10", "20", "35"]
    assert (grid["frequency_hz"], grid["load_break_pu"], grid["dynamics_assumed"]) == (
        60,
        0.5,
        True,
    )
    assert [b["in_service"] for b in grid["branches"]] == [True, True, True, False]
    closing = with_events(event("close_branch", branch="4"))
    arrays = as_npz(client, closing, grid="mine", outputs=["sources", "branches"])
    flow = arrays["branch_p_from_mw"][0]
    assert (flow[:5, 3] == 0).all()
    assert_allclose(flow[5:, 3], flow[5:, 2])
    assert_allclose(arrays["source_p_mw"][0].sum(axis=1), 80, atol=1e-6)  # there are no losses
    assert_allclose(arrays["source_frequency_hz"][0, 0], 60)


def test_buses_behind_a_closed_switch_share_a_row(client):
    net = feeder()
    pp.create_switch(net, 5, pp.create_bus(net, 20, index=50), "b")
    pp.create_gen(net, 50, p_mw=1, vm_pu=1.04, sn_mva=5)
    grid = upload(client, pp.to_json(net), frequency_hz="", load_model="", dynamics="").json()
    assert grid["bus_rows"]["50"] == grid["bus_rows"]["5"]
    assert {"line:4", "trafo:2"} <= {b["id"] for b in grid["branches"]}
    assert (grid["frequency_hz"], grid["load_break_pu"]) == (60, 0.7)
    trip = with_events(event("trip_branch", branch="line:4"))
    assert one(client, trip, grid="mine")["status"] == "ok"
    clash = {"voltages": {"5": {"vm_pu": 1.0}, "50": {"vm_pu": 1.01}}}
    assert "switch" in refusal(send(client, clash, grid="mine"))[1]


@pytest.mark.parametrize(
    ("load_model", "p_exponent", "q_exponent"),
    [
        ("impedance", 2, 2),
        ("current", 1, 1),
        ("power", 0, 0),
        ('{"p": {"current": 1}, "q": {"impedance": 1}}', 1, 2),
    ],
)
def test_loads_follow_the_load_model_in_a_fault(client, load_model, p_exponent, q_exponent):
    plain, grid = upload(client, name="plain").json(), upload(client, load_model=load_model).json()
    assert grid["operating_point"] == plain["operating_point"]
    assert grid["loads"] == [pytest.approx({"bus": "35", "p_mw": 80, "q_mvar": 20})]
    assert "load_model" in grid["report"][-1]
    fault = with_events(event("fault", bus="20", clear_s=0.75, x_pu=1.5))
    v = as_npz(client, fault, grid="mine")["voltages"][0]
    drawn_mva = 100 * v[:, 2] * np.conj((v[:, 0] + v[:, 1] - 2 * v[:, 2]) / 0.1j)
    ratio = np.abs(v[:, 2] / v[0, 2])
    assert 0.75 < ratio.min() < 0.95
    assert_allclose(drawn_mva, 80 * ratio**p_exponent + 20j * ratio**q_exponent, atol=1e-5)


def test_shares_may_come_as_a_file_and_a_variant_keeps_them(client, services):
    files = {"file": TRIANGLE, "load_model": '{"q": {"current": 1}}'.encode("utf-16")}
    form = {"name": "mine", "frequency_hz": "50"}
    assert client.post("/v1/grids", data=form, files=files).status_code == 201
    client.post("/v1/grids/mine/variants", json={"name": "other", "dynamics": {"all": MACHINE}})
    loads = services.grids.get("other").loads
    assert_allclose(loads.consumption_pu(np.zeros(3) + 0.8)[2].real, 0.8)
    assert (loads.power_pu[2].imag, loads.current_pu[2].real) == (0, 0)


def test_constant_power_has_no_solution_under_too_much_load(client):
    upload(client, load_break_pu="0")
    rollout = one(client, with_events(event("load_step", bus="35", dp_mw=5000)), grid="mine")
    assert (rollout["status"], rollout["stopped_at_s"]) == ("no_solution", 0.5)


@pytest.mark.parametrize(
    ("text", "fields", "field", "words"),
    [
        ("", {}, "file", "empty"),
        ("Dear colleague,", {}, "file", "neither"),
        (b"\x80\x04\x95", {}, "file", "pickle"),
        (TRIANGLE[:-30], {}, "file", "line"),
        (case(buses=[bus(1, 3), bus(2, pd=5000)]), {}, "file", "converge"),
        (TRIANGLE + "mpc = scale_load(2, mpc);", {}, "file", "line 18"),
        (TRIANGLE, {"name": "../up"}, "name", "not a name"),
        (TRIANGLE, {"name": ""}, "name", ""),
        (TRIANGLE, {"frequency_hz": "fifty"}, "frequency_hz", "number"),
        (TRIANGLE, {"frequency_hz": "0"}, "frequency_hz", "50 or 60"),
        (TRIANGLE, {"load_break_pu": "nan"}, "load_break_pu", "finite"),
        (TRIANGLE, {"load_model": "zip"}, "load_model", "impedance, current, power"),
        (TRIANGLE, {"load_model": '{"p": {"power": 0.5}}'}, "load_model", "add up to 1"),
        (TRIANGLE, {"frequency": "60"}, "frequency", "not a known field"),
        (TRIANGLE, {"dynamics": "{"}, "dynamics", "JSON"),
        (TRIANGLE, {"dynamics": '{"all": {"type": "droop", "kp": 1}}'}, "dynamics.all.kp", "known"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_refused_upload_names_the_cause_and_stores_nothing(
    client, data_dir, text, fields, field, words
):
    before = set(data_dir.rglob("*"))
    named, detail = refusal(upload(client, text, **fields))
    assert named == field
    assert words in detail
    assert set(data_dir.rglob("*")) == before


def test_an_upload_needs_a_file_of_a_sane_size(client, set_limits):
    assert refusal(client.post("/v1/grids", data={"name": "mine"}))[0] == "file"
    assert refusal(client.post("/v1/grids", data={"name": "mine", "file": "a.m"}))[0] == "file"
    set_limits(grid_file_bytes=100)
    assert refusal(upload(client), 413)[0] == "file"


def test_a_name_is_never_overwritten(client):
    first = upload(client).json()
    for name in ("mine", "rts96"):
        assert refusal(upload(client, case(), name=name), 409)[0] == "name"
    assert client.get("/v1/grids/mine").json() == first


def test_a_full_disk_is_named_and_leaves_nothing(client, data_dir, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", full)
    reply = upload(client)
    assert (reply.status_code, "disk is full" in reply.json()["detail"]) == (507, True)
    assert not list((data_dir / "grids").iterdir())


def test_stated_dynamics_are_not_assumed_and_are_simulated(client):
    dynamics = {"all": MACHINE, "ratings_mva": {"10": 200, "20": 100}}
    grid = upload(client, frequency_hz="50", dynamics=json.dumps(dynamics)).json()
    assert not grid["dynamics_assumed"]
    assert [(s["rating_mva"], s["device"]) for s in grid["sources"]] == [
        (200, MACHINE),
        (100, MACHINE),
    ]
    step = with_events(event("load_step", bus="35", dp_mw=30))
    settled_hz = one(client, step, grid="mine", t_end_s=30, outputs=["sources"])["sources"]
    # 30 MW against a damping of 10 on 300 MVA is 1% of the frequency.
    assert settled_hz["frequency_hz"][-1] == pytest.approx([49.5, 49.5], abs=1e-4)


def test_a_guessed_frequency_is_shown_and_takes_no_machines_or_recordings(client):
    dynamics = {"all": MACHINE}
    assert refusal(upload(client, dynamics=json.dumps(dynamics)))[0] == "frequency_hz"
    assert upload(client).json()["frequency_assumed"]
    for reply in (
        client.post("/v1/grids/mine/variants", json={"name": "other", "dynamics": dynamics}),
        client.post("/v1/datasets", data={"name": "runs", "grid": "mine"}, files={"file": b"PK"}),
    ):
        assert refusal(reply)[0] == "frequency_hz"
    assert names(client) == [*BUILT_IN, "mine"]


def test_a_variant_has_other_dynamics_and_leaves_the_original(client):
    original = upload(client, frequency_hz="50").json()
    body = {"name": "other", "dynamics": {"devices": {"20": MACHINE}, "ratings_mva": {"20": 60}}}
    reply = client.post("/v1/grids/mine/variants", json=body)
    assert reply.status_code == 201
    sources = client.get("/v1/grids/other").json()["sources"]
    assert [(s["device"]["type"], s["assumed"]) for s in sources] == [
        ("droop", True),
        ("classical", False),
    ]
    assert reply.json()["admittance"] == original["admittance"]
    assert client.get("/v1/grids/mine").json() == original


@pytest.mark.parametrize(
    ("dynamics", "field", "words"),
    [
        ({"devices": {"3": MACHINE | {"damping_pu": -50}}}, "dynamics", "bus 3"),
        ({"devices": {"4": MACHINE}}, "dynamics.devices.4", "not a source"),
        ({"devices": {"3": {"type": "steam"}}}, "dynamics.devices.3.type", "'classical'"),
        ({"all": MACHINE | {"inertia_s": "4"}}, "dynamics.all.inertia_s", "number"),
        ({"ratings_mva": {"3": True}}, "dynamics.ratings_mva.3", "number"),
    ],
)
def test_bad_dynamics_are_refused(client, dynamics, field, words):
    body = {"name": "other", "dynamics": dynamics}
    named, detail = refusal(client.post(f"/v1/grids/{MODEL}/variants", json=body))
    assert named == field
    assert words in detail
    assert names(client) == BUILT_IN


def test_a_deleted_grid_frees_its_name(client):
    upload(client)
    assert len(client.get("/v1/grids/mine").json()["bus_ids"]) == 3
    assert client.delete("/v1/grids/mine").status_code == 204
    assert refusal(client.get("/v1/grids/mine"), 404)[0] == "grid"
    assert refusal(client.delete("/v1/grids/mine"), 404)[0] == "grid"
    upload(client, case())
    assert len(client.get("/v1/grids/mine").json()["bus_ids"]) == 2


def test_a_grid_that_is_built_in_or_in_use_is_not_deleted(client, services):
    upload(client)
    shipped = services.models.resolve(MODEL)
    card = services.models.card(shipped).model_copy(update={"grid": "mine"})
    services.models.add("learned", services.models.load(shipped), card)
    assert "learned@1" in refusal(client.delete("/v1/grids/mine"), 409)[1]
    assert "built in" in refusal(client.delete("/v1/grids/rts96"), 409)[1]
    assert names(client) == [*BUILT_IN, "mine"]


def test_a_damaged_grid_is_named_and_can_be_deleted(client, data_dir):
    upload(client)
    (data_dir / "grids" / "mine" / "grid.json").write_text("{")
    reply = client.get("/v1/grids/mine")
    assert (reply.status_code, "'mine' cannot be read" in reply.json()["detail"]) == (500, True)
    assert client.delete("/v1/grids/mine").status_code == 204


def test_dynamics_may_be_a_file_and_a_case_must_be_one(client):
    files = {"file": TRIANGLE, "dynamics": json.dumps({"all": MACHINE})}
    grid = client.post("/v1/grids", data={"name": "mine", "frequency_hz": 60}, files=files).json()
    assert {source["device"]["type"] for source in grid["sources"]} == {"classical"}
    problem = client.post("/v1/grids", data={"name": "other", "file": "case.m"}).json()
    assert (problem["field"], "put an @" in problem["detail"]) == ("file", True)


def test_a_grid_that_is_asked_for_as_a_model_is_to_be_trained_first(client):
    name = upload(client).json()["name"]
    problem = client.post("/v1/rollouts", json={"model": name, "scenarios": [{}]}).json()
    assert (problem["status"], "Train a model of it" in problem["detail"]) == (404, True)
