"""Storing snapshots, and rolling out from them."""

import numpy as np
import pytest

from grid_cases.importers.samples import branch, bus, case, gen
from service.api.calls import as_json, as_npz, complex_of, event, one, parts, refusal, send

GRID = "ieee39-machines"
URL = f"/v1/grids/{GRID}/snapshots"
PEAK = {"load_scale": 1.03, "sources": {"30": {"p_mw": 300, "vm_pu": 1.04}}, "branches_out": ["7"]}
FAULT = {"events": [event("fault", 0.2, clear_s=0.28, bus="16")]}


def stored(client, name="peak", dispatch=PEAK, url=URL, **fields):
    reply = client.post(url, json={"name": name, "dispatch": dispatch, **fields})
    assert reply.status_code == 201, reply.text
    return reply.json()


def names(client, url=URL):
    return [each["name"] for each in client.get(url).json()["snapshots"]]


def two_buses(load_mw, more=()):
    return case([bus(1, 3), bus(2, pd=load_mw), *more], [gen(1)], [branch(1, 2)]).encode()


def test_a_snapshot_is_stored_listed_shown_and_deleted(client):
    shown = stored(client)
    assert (shown["name"], shown["grid"], shown["units_out"]) == ("peak", GRID, [])
    assert shown["sources"][0]["p_mw"] == pytest.approx(300)
    assert client.get(f"{URL}/peak").json()["report"] == shown["report"]
    later = stored(client, "later", {"sources_out": ["37"]}, snapshot="peak")
    assert (later["units_out"], later["sources"][0]["p_mw"]) == (["37:1"], pytest.approx(300))
    assert names(client) == ["later", "peak"]
    assert client.get(f"{URL}/@latest").json()["name"] == "later"
    assert refusal(client.post(URL, json={"name": "Peak", "dispatch": {}}), 409)[0] == "name"
    assert refusal(client.post(URL, json={"name": "../x", "dispatch": {}}))[0] == "name"
    assert client.delete(f"{URL}/later").status_code == 204
    assert "it has peak" in refusal(client.get(f"{URL}/later"), 404)[1]
    assert refusal(client.get("/v1/grids/none/snapshots"), 404)[0] == "grid"
    assert GRID in [each["name"] for each in client.get("/v1/grids").json()["grids"]]


def test_a_file_is_stored_or_refused_whole_and_goes_with_its_grid(client):
    url, grid = "/v1/grids/mine/snapshots", {"name": "mine", "load_model": "impedance"}
    client.post("/v1/grids", data=grid, files={"file": two_buses(50)})
    reply = client.post(url, data={"name": "noon"}, files={"file": two_buses(70)})
    assert (reply.status_code, reply.json()["loads"][0]["p_mw"]) == (201, pytest.approx(70))
    other = case([bus(1, 3), bus(5, pd=1)], [gen(1)], [branch(1, 5)]).encode()
    field, detail = refusal(client.post(url, data={"name": "x"}, files={"file": other}))
    assert (field, "Buses that the grid lacks (1): 5" in detail) == ("file", True)
    assert refusal(client.post(url, data={"name": "x"}))[0] == "file"
    assert names(client, url) == ["noon"]
    assert client.delete("/v1/grids/mine").status_code == 204
    client.post("/v1/grids", data=grid, files={"file": two_buses(50)})
    assert names(client, url) == []


def test_pruning_keeps_the_newest(client):
    for name in "cab":
        stored(client, name, {})
    assert refusal(client.delete(URL))[0] == "keep"
    assert client.delete(URL, params={"keep": 1}).json() == {"deleted": ["a", "c"], "needed": []}
    assert names(client) == ["b"]


def test_a_damaged_snapshot_is_named_and_is_never_passed_over_as_the_latest(client, data_dir):
    stored(client, "old", {})
    stored(client, "new", {})
    (data_dir / "snapshots" / GRID / "new" / "snapshot.json").write_text("{")
    assert list(client.get(URL).json()["unreadable"]) == ["new"]
    assert client.get(f"{URL}/@latest").status_code == 500
    assert client.delete(f"{URL}/new").status_code == 204
    assert client.get(f"{URL}/@latest").json()["name"] == "old"


@pytest.mark.parametrize("target", [{"model": GRID}, {"grid": GRID}])
def test_every_way_to_give_an_operating_point_gives_the_same_rollout(client, target):
    shown = stored(client, dispatch=PEAK | {"load_scale": 1, "loads": {"4": {"p_mw": 560}}})
    dispatch = PEAK | {"load_scale": 1, "loads": {"4": {"p_mw": 560}}}
    steady = {"voltages": shown["operating_point"], "admittance": shown["admittance"]}
    ways = [{"snapshot": "peak"}, {"snapshot": "@latest"}, {"dispatch": dispatch}]
    ways += [steady | {"start": "steady"}]
    arrays = as_npz(client, *(way | FAULT for way in ways), FAULT, *ways, **target)
    first, rest = arrays["voltages"][0], complex_of(shown["operating_point"])
    assert np.abs(arrays["voltages"][:4] - first).max() < 1e-7
    assert np.abs(arrays["voltages"][4] - first).max() > 1e-2
    assert np.abs(arrays["voltages"][5:] - rest).max() < 1e-9
    assert set(arrays["trust"]) == {"inside"}
    assert not arrays["start_offset_mw"].any()
    for way in ways[:3]:
        assert (
            np.abs(complex_of(one(client, FAULT, **way, **target)["voltages"]) - first).max() < 1e-7
        )


def test_a_scenarios_changes_come_after_its_requests(client):
    stored(client)
    scenarios = {}, {"dispatch": {"sources": {"32": {"p_mw": 600}}}}
    fields = {"snapshot": "peak", "dispatch": {"sources": {"33": {"p_mw": 610}}}}
    arrays = as_npz(client, *scenarios, grid=GRID, outputs=["sources", "branches"], **fields)
    np.testing.assert_allclose(
        arrays["source_p_mw"][:, -1][:, [0, 2, 3]], [[300, 650, 610], [300, 600, 610]]
    )
    assert not arrays["branch_p_from_mw"][..., 6].any()


def test_a_dispatch_that_is_sent_as_a_disturbance_shows_in_the_reply(client):
    shown = stored(client, dispatch={"sources": {"30": {"p_mw": 330}, "31": {"p_mw": 600}}})
    voltages = shown["operating_point"]
    assert one(client, {"voltages": voltages}, model=GRID)["start_offset_mw"] == pytest.approx(
        80, abs=2
    )
    turned = complex_of(client.get("/v1/grids/ieee14-droop").json()["operating_point"])
    turned[2] *= np.exp(0.1j)
    reply = as_json(client, {}, {"voltages": parts(turned)}, outputs=["sources"])["rollouts"]
    at_rest, moved = (np.array(each["sources"]["p_mw"][0]) for each in reply)
    assert reply[1]["start_offset_mw"] == pytest.approx(np.abs(moved - at_rest).max())


def test_refusals_name_the_scenario(client, set_limits):
    def asked(*scenarios, **fields):
        return send(client, *scenarios, model=GRID, **fields)

    assert refusal(asked({}, snapshot="none"), 404)[0] == "snapshot"
    assert refusal(asked({}, {"snapshot": "../.."}), 404)[0] == "scenarios[1].snapshot"
    assert refusal(asked({"dispatch": {"load_scale": 9}}))[0] == "scenarios[0].dispatch"
    few = {"voltages": {"30": {"vm_pu": 1}}, "start": "steady"}
    assert "give those of all buses" in refusal(asked(few))[1]
    set_limits(snapshots=2)
    scaled = [{"dispatch": {"load_scale": 1 + k / 100}} for k in range(3)]
    assert asked(*scaled[:2] * 3).status_code == 200
    assert "VOLTFOLD_MAX_SNAPSHOTS" in refusal(asked(*scaled), 413)[1]
