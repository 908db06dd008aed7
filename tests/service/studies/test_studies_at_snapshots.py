"""Studies at other operating points, through the API."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from service.api.calls import as_npz, event, refusal
from service.studies.study_calls import finish, next_attempt, rows_of, run, submit
from stated_machines import stated_card, stated_model, three_machines
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.service.cli import main
from voltfold.service.studies import shards

GRID = "three-machines"
STUDY = {"model": "mine@1", "t_end_s": 3, "default_limits": False}
SNAPSHOTS = f"/v1/grids/{GRID}/snapshots"
# Bus 3 exports over branches 4 and 5. It stays in step at 60 MW, and not at 150 MW.
FAULT = {
    "events": [event("fault", 0, clear_s=0.2, bus="17"), event("trip_branch", 0.2, branch="4")]
}
STRESSED = {"sources": {"3": {"p_mw": 150}}, "loads": {"16": {"p_mw": 190}, "17": {"p_mw": 20}}}


@pytest.fixture
def client(client, services):
    grid = three_machines()
    services.grids.add(grid)
    services.models.add("mine", stated_model(grid, spread=0.002), stated_card(grid))
    return client


def store(client, name, **dispatch):
    client.post(SNAPSHOTS, json={"name": name, "dispatch": dispatch}).raise_for_status()


def result_of(client, path):
    return client.get(path).json()["result"]


def test_a_dispatch_sent_as_voltages_is_refused_and_is_insecure_once_it_is_called_one(client):
    v = redispatched(three_machines(), Dispatch(**STRESSED)).operating_point
    sent = FAULT | {"voltages": {"re": v.real.tolist(), "im": v.imag.tolist()}}
    field, detail = refusal(submit(client, **STUDY, scenarios=[FAULT, sent]))
    assert (field, '"steady"' in detail, '"keep_sources"' in detail) == ("scenarios[1].start", 1, 1)

    store(client, "stressed", **STRESSED)
    ways = [
        FAULT,
        sent | {"start": "keep_sources"},
        sent,
        FAULT | {"snapshot": "stressed"},
        FAULT | {"dispatch": STRESSED},
    ]
    path = run(client, **STUDY, scenarios=ways, start="steady")
    rows = sorted(rows_of(client, path), key=lambda row: row["scenario"])
    assert [row["broken"] for row in rows] == [[], [], *[["pole_slip"]] * 3]
    assert [row["snapshot"] for row in rows] == [None, None, None, "stressed", None]
    assert client.get(f"{path}/scenarios/2").json()["start"] == "steady"


def test_what_is_out_of_service_is_in_no_list_and_no_metric(client):
    store(client, "light", load_scale=0.8)
    store(client, "repairs", load_scale=0.6, sources_out=["3"], branches_out=["3", "5"])
    limits = {"vm_min_pu": 0.5, "angle_spread_degree": 120}
    path = run(client, **STUDY, snapshots=["light", "repairs"], limits=limits)
    rows = rows_of(client, path)
    counts = [
        (s["name"], sum(s["verdicts"].values())) for s in result_of(client, path)["snapshots"]
    ]
    assert counts == [("light", 8), ("repairs", 5)]
    for name in ("light", "repairs"):
        alone = rows_of(client, run(client, **STUDY, snapshot=name, limits=limits))
        together = [row | {"scenario": 0} for row in rows if row["snapshot"] == name]
        assert together == [row | {"scenario": 0} for row in alone]
    assert not [r for r in together if "3" in (v for k, v in r.items() if k.endswith("_bus"))]

    resting = STUDY | {"default_limits": True, "limits": limits, "scenarios": [{}]}
    [row] = rows_of(client, run(client, **resting, snapshot="repairs"))
    assert (row["verdict"], row["recovery_s"], row["lost_load_mw"]) == ("secure", 0, 0)
    assert row["severity"] == pytest.approx(0, abs=1e-6)


def test_a_rows_scenario_rolls_out_at_its_operating_point(client):
    store(client, "light", load_scale=0.8)
    store(client, "repairs", load_scale=0.6, sources_out=["3"], branches_out=["3"])
    more = {"load_scale": 1.1, "sources": {"1": {"p_mw": 50, "vm_pu": 1.02}}}
    own = {"dispatch": {"loads": {"16": {"p_mw": 70}}}, "voltages": {"2": {"vm_pu": 0.98}}}
    for kind in (
        {"contingencies": "faults"},
        {"scenarios": [FAULT, own | {"events": [event("trip_branch", branch="5")]}]},
        {"monte_carlo": {"count": 3, "perturbation": 0.3, "load_step_mw": 10}},
    ):
        path = run(client, **STUDY, **kind, snapshots=["light", "repairs"], dispatch=more)
        rows = [row for row in rows_of(client, path) if row["verdict"] == "secure"]
        for row in {
            row["snapshot"]: row for row in sorted(rows, key=lambda r: r["scenario"])
        }.values():
            scenario = client.get(f"{path}/scenarios/{row['scenario']}").json()
            again = as_npz(client, scenario, model="mine@1", t_end_s=3, dt_s=0.002, fine=True)
            after = np.abs(again["voltages"][0, again["time_s"] >= row["vm_max_at_s"] - 0.002])
            assert after.max() == pytest.approx(row["vm_max_pu"], abs=2e-4)
        assert {row["snapshot"] for row in rows} == {"light", "repairs"}


def test_latest_is_pinned_at_the_first_start_and_kept_from_pruning(client, services, monkeypatch):
    store(client, "early", load_scale=0.9)
    job_id = submit(client, **STUDY, snapshot="@latest").json()["id"]
    store(client, "noon", load_scale=1.0)
    spec, attempt = next_attempt(services, job_id)
    monkeypatch.setattr(shards, "shard_content", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        spec.run(services.stores, attempt)
    monkeypatch.undo()
    store(client, "evening", load_scale=1.1)
    store(client, "night", load_scale=0.5)
    job = STUDY | {"kind": "study", "scenarios": [{"snapshot": "evening"}]}
    client.post("/v1/schedules", json={"cron": "0 * * * *", "job": job}).raise_for_status()
    pruned = client.delete(SNAPSHOTS, params={"keep": 1}).json()
    assert pruned == {"deleted": ["early"], "needed": ["evening", "noon"]}

    finish(services, job_id)
    path = f"/v1/jobs/{job_id}"
    assert {row["snapshot"] for row in rows_of(client, path)} == {"noon"}
    assert client.get(f"{path}/scenarios/0").json()["snapshot"] == "noon"
    client.delete(f"{SNAPSHOTS}/noon").raise_for_status()
    assert "deleted" in refusal(client.get(f"{path}/scenarios/0"), 409)[1]
    store(client, "noon", load_scale=0.7)
    assert "replaced" in refusal(client.get(f"{path}/scenarios/0"), 409)[1]


def test_operating_points_that_cannot_work_are_refused_at_once(client):
    store(client, "repairs", branches_out=["4"])
    shift = {"from": ["3"], "to": ["2"]}
    cases = [
        ({"snapshot": "nowhere"}, "snapshot", 404),
        ({"snapshots": ["repairs", "nowhere"]}, "snapshots", 404),
        ({"snapshots": []}, "snapshots", 422),
        ({"snapshots": ["repairs"], "snapshot": "repairs"}, "snapshots", 422),
        (
            {"snapshots": ["repairs"], "scenarios": [{}, FAULT]},
            "scenarios[1].events[1].branch",
            422,
        ),
        ({"dispatch": {"load_scale": 50}}, "dispatch", 422),
        ({"start": "steady"}, "start", 422),
        ({"transfer": shift | {"to": ["3"]}}, "transfer.to", 422),
        ({"transfer": shift | {"from": ["16"]}}, "transfer.from", 422),
        ({"transfer": shift | {"from": []}}, "transfer.from", 422),
        ({"transfer": shift, "monte_carlo": {"count": 2}}, "transfer", 422),
        ({"redispatch": {}}, "redispatch", 422),
    ]
    for fields, field, status in cases:
        assert refusal(submit(client, **STUDY | fields), status)[0] == field


def test_the_transfer_limit_comes_with_its_scenario_and_a_dispatch_that_is_secure(client):
    store(client, "export", loads=STRESSED["loads"])
    study = STUDY | {"snapshot": "export", "scenarios": [{}, FAULT | {"name": "Tie"}]}
    path = run(client, **study, transfer={"from": ["3"], "to": ["1", "2"], "max_mw": 100})
    result = result_of(client, path)
    found = result["transfer"]
    assert client.get(path).json()["request"]["transfer"]["from"] == ["3"]
    assert (result["limiting_scenario"], found["name"]) == (1, "Tie")
    assert 0 < result["transfer_limit_mw"] < found["insecure_mw"] < 1.1 * found["secure_mw"]

    truth = study | {"model": None, "grid": GRID}
    at_limit = run(client, **truth, dispatch=found["dispatch"])
    assert result_of(client, at_limit)["verdicts"]["secure"] == 2
    assert found["dispatch"]["sources"]["3"]["p_mw"] == pytest.approx(60 + found["secure_mw"])


def test_a_redispatch_for_a_row_gives_the_verdict_that_it_promises(client, services):
    path = run(client, **STUDY, scenarios=[{}, FAULT | {"dispatch": STRESSED}])
    reply = client.post(f"{path}/scenarios/1/redispatches", json={"count": 2})
    finish(services, reply.json()["id"])
    found = result_of(client, reply.headers["location"])["redispatches"]
    assert [(each["lowered"], each["verdict"]) for each in found] == [
        ("3", "secure"),
        ("3", "insecure"),
    ]
    assert found[1]["shift_mw"] == pytest.approx(30, abs=0.2)  # all that bus 2 has left
    [row] = rows_of(client, run(client, **STUDY, dispatch=found[0]["dispatch"], scenarios=[FAULT]))
    assert (row["verdict"], row["broken"]) == ("secure", [])

    reply = client.post(f"{path}/scenarios/0/redispatches")
    finish(services, reply.json()["id"])
    result = result_of(client, reply.headers["location"])
    assert (result["redispatches"], "needs no" in result["notes"][-1]) == ([], True)


def test_changes_are_matched_by_contingency_with_the_last_study_of_the_same_list(client):
    store(client, "repairs", branches_out=["4"])
    first = run(client, **STUDY)
    assert client.get(f"{first}/changes").json()["since"] is None
    other = run(client, **STUDY, elements="sources")
    second = run(client, **STUDY, contingencies="n-1", snapshot="repairs")
    found = client.get(f"{second}/changes").json()
    assert (f"/v1/jobs/{found['since']}", found["notes"]) == (first, [])
    assert [(each["change"], each["name"]) for each in found["changes"]] == [
        ("worse", "Trip branch 5 (16-17)"),
        ("gone", "Trip branch 4 (16-17)"),
    ]
    worse = found["changes"][0]
    assert (worse["before"]["scenario"], worse["now"]["scenario"]) == (4, 3)
    assert found["counts"] == {"worse": 1, "new": 0, "better": 0, "gone": 1, "unchanged": 6}
    chosen = client.get(f"{second}/changes", params={"since": other.rpartition("/")[2]}).json()
    assert chosen["counts"]["new"] == 4
    assert refusal(client.get(f"{second}/changes", params={"since": "0" * 20}), 404)[0] == "since"


def test_the_command_takes_snapshots_and_does_the_searches(client, data_dir, tmp_path):
    store(client, "export", loads=STRESSED["loads"])
    store(client, "stressed", **STRESSED)
    settings, table = tmp_path / "settings.json", tmp_path / "table.csv"
    settings.write_text(json.dumps(STUDY | {"scenarios": [FAULT]}))

    def said(*arguments):
        given = ["study", "--settings", settings, "--data-dir", data_dir, *arguments]
        done = CliRunner().invoke(main, list(map(str, given)))
        assert done.exit_code == 0, done.output
        return done.output

    shift = "--transfer-from", "3", "--transfer-to", "1, 2", "--transfer-max-mw", 5
    assert "secure up to 5 MW" in said("--snapshot", "export", "--out", table, *shift)
    output = said("--snapshot", "@latest", "--since", table, "--redispatch", 0)
    assert "Scenario 0: secure to insecure" in output
    assert "lower bus 3 by" in output


def test_pruning_leaves_the_newest_snapshot_to_a_job_that_waits_for_it(client, services):
    store(client, "old", load_scale=0.9)
    store(client, "new")
    job_id = submit(client, **STUDY, snapshot="@latest", scenarios=[{}]).json()["id"]
    pruned = client.delete(SNAPSHOTS, params={"keep": 0}).json()
    assert pruned == {"deleted": ["old"], "needed": ["new"]}
    finish(services, job_id)
    assert client.delete(SNAPSHOTS, params={"keep": 0}).json()["deleted"] == ["new"]


def test_a_row_is_not_taken_from_another_grid_of_the_same_name(client, services):
    grid = replace(three_machines(), name="again")
    services.grids.add(grid)
    path = run(client, model=None, grid="again", elements="branches", t_end_s=0.5)
    assert client.get(f"{path}/scenarios/0").json()["events"][0]["branch"] == "1"
    client.delete("/v1/grids/again").raise_for_status()
    services.grids.add(replace(grid, branches=grid.branches[::-1]))
    for reply in (
        client.get(f"{path}/scenarios/0"),
        client.post(f"{path}/scenarios/0/redispatches"),
    ):
        assert "replaced" in refusal(reply, 409)[1]


def test_no_snapshot_is_stored_that_could_not_be_read_again(client):
    store(client, "high", tap_scale={"3": 1.25}, sources={"3": {"vm_pu": 1.2}})
    more = {"tap_scale": {"3": 1.22}, "sources": {"3": {"vm_pu": 1.45}}}
    reply = client.post(SNAPSHOTS, json={"name": "higher", "snapshot": "high", "dispatch": more})
    assert "far from the grid's" in refusal(reply)[1]
    assert [each["name"] for each in client.get(SNAPSHOTS).json()["snapshots"]] == ["high"]
