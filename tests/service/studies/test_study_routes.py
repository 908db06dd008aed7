"""Studies through the API."""

import csv
import io

import numpy as np
import pytest

from service.api.calls import as_npz, event, refusal
from service.studies.study_calls import finish, next_attempt, rows_of, run, submit
from stated_machines import HARD_FAULT, stated_card, stated_model, three_machines
from voltfold.service.studies import shards
from voltfold.service.studies.rows import Row

CSV = {"Accept": "text/csv"}
TRIP = {"events": [event("trip_branch", branch="3")]}


def test_an_n_minus_1_study_ranks_every_outage_as_the_simulator_would(client):
    path = run(client, contingencies="n-1", limits={"vm_min_pu": 0.92})
    rows, result = rows_of(client, path), client.get(path).json()["result"]
    assert [list(row) for row in rows] == [list(Row.model_fields)] * 24
    assert {e["at_s"] for row in rows for e in Row(**row).model_dump()["events"]} == {0}
    assert (result["model"], result["limits"]["vm_min_pu"]) == ("ieee14-droop@1", 0.92)
    assert [row["verdict"] for row in rows] == [
        verdict for verdict, count in result["verdicts"].items() for _ in range(count)
    ]

    scenarios = [{"events": row["events"]} for row in rows]
    truth = np.abs(as_npz(client, *scenarios, grid="ieee14-droop", dt_s=0.002)["voltages"])
    ours, lowest = (
        [row["vm_min_pu"] for row in rows],
        truth.min(axis=(1, 2), where=truth > 0, initial=1),
    )
    assert ours == sorted(ours) == pytest.approx(lowest, abs=5e-4)
    assert [row["verdict"] == "secure" for row in rows] == (lowest > 0.92).tolist()


def test_each_row_has_its_own_margin_and_the_summary_that_of_a_mild_one(client, services):
    grid = three_machines()
    version = services.models.add("mine", stated_model(grid, spread=0.01), stated_card(grid))
    stories = [event("load_step", bus="16", dp_mw=1)], [each.model_dump() for each in HARD_FAULT]
    path = run(client, model=str(version), scenarios=[{"events": each} for each in stories])
    hard, mild = (row["error_share"] for row in rows_of(client, path))
    assert mild == client.get(path).json()["result"]["error_share"] < hard
    table = csv.DictReader(io.StringIO(client.get(f"{path}/results", headers=CSV).text))
    assert [float(row["error_share"]) for row in table] == [hard, mild]


def test_pages_and_filters_add_up_to_the_whole_table(client):
    path = run(client, contingencies="n-2", elements="branches")
    whole, paged, offset = rows_of(client, path), [], 0
    while offset is not None:
        page = client.get(f"{path}/results", params={"offset": offset, "limit": 70}).json()
        paged, offset = paged + page["rows"], page["next_offset"]
    assert paged == whole
    assert sorted(row["scenario"] for row in whole) == list(range(190))
    for verdict in ("insecure", "unsure", "secure"):
        assert rows_of(client, path, verdict=verdict) == [
            r for r in whole if r["verdict"] == verdict
        ]
    assert rows_of(client, path, offset=10**30) == []
    lost_mw = [row["lost_load_mw"] for row in whole if row["severity"] is None]
    assert lost_mw == sorted(lost_mw, reverse=True)


def test_names_stay_text_in_a_spreadsheet(client):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", 'a,"b"\nc', "Größe"]
    path = run(client, scenarios=[TRIP | {"name": name} for name in names])
    reply = client.get(f"{path}/results", headers=CSV)
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    table, rows = list(csv.DictReader(io.StringIO(reply.text))), rows_of(client, path)
    assert [row["name"] for row in table] == [f"'{name}" for name in names[:6]] + names[6:]
    assert [row["name"] for row in rows] == names
    assert float(table[0]["vm_min_pu"]) == rows[0]["vm_min_pu"]


def test_monte_carlo_is_seeded_and_each_draw_can_be_rolled_out_again(client):
    draws = {"perturbation": 1, "load_step_mw": 20, "parameters": {"k_p": [4, 6]}}

    def study(**more):
        fields = {"model": "ieee14-fleet", "limits": {"vm_min_pu": 0.9}}
        return run(client, monte_carlo=draws | more, contingencies="n-1", **fields)

    path = study(count=150)
    rows = rows_of(client, path)
    assert rows_of(client, study(count=140)) == [row for row in rows if row["scenario"] < 140]
    assert rows_of(client, study(count=1, seed=1))[0] not in rows
    result = client.get(path).json()["result"]
    chance = result["probability_insecure"]
    assert 0 < chance["low"] < chance["estimate"] < chance["high"] < 1
    assert chance["estimate"] == sum(row["verdict"] == "insecure" for row in rows) / 150

    row = next(row for row in rows if row["scenario"] > 128 and row["status"] == "ok")
    scenario = client.get(f"{path}/scenarios/{row['scenario']}").json()
    again = as_npz(client, scenario, model=result["model"], dt_s=0.002)["voltages"]
    assert np.abs(again).min() == pytest.approx(row["vm_min_pu"], abs=2e-4)
    assert refusal(client.get(f"{path}/scenarios/150"), 404)[0] == "number"


def test_clearing_times_and_the_simulator_are_there_on_request(client):
    fault = {"events": [event("fault", 0, clear_s=0.1, bus="4")]}
    fields = {"scenarios": [fault, TRIP], "limits": {"vm_min_pu": 0.85}, "t_end_s": 11}
    assert {row["verdict"] for row in rows_of(client, run(client, **fields))} == {"unsure"}
    first, second = rows_of(
        client, run(client, critical_clearing=True, simulate_unsure=True, **fields)
    )
    assert (first["judged_by"], first["verdict"]) == ("simulator", "secure")
    assert 0.1 <= first["critical_clearing_s"] < first["insecure_clearing_s"]
    assert second["critical_clearing_s"] is None


def test_a_model_of_recordings_is_never_checked_against_the_simulator(client, services):
    version = services.models.resolve("ieee14-droop")
    card = services.models.card(version).model_copy(update={"dataset": "my-runs"})
    services.models.add("recorded", services.models.load(version), card)
    field, detail = refusal(submit(client, model="recorded@1", simulate_unsure=True))
    assert (field, "my-runs" in detail) == ("simulate_unsure", True)


def test_a_study_lasts_only_as_long_as_recordings_went_on_after_their_events(client, services):
    version = services.models.resolve("ieee14-droop")
    card = services.models.card(version)
    validation = card.validation.model_copy(update={"horizon_s": 4, "disturbed_s": 2.205})
    card = card.model_copy(update={"dataset": "my-runs", "validation": validation})
    services.models.add("recorded", services.models.load(version), card)

    def result(**fields):
        return client.get(run(client, model="recorded@1", **fields)).json()["result"]

    usual, longer = result(t_end_s=None), result(t_end_s=3)
    assert (usual["t_end_s"], usual["outside"]) == (2.2, 0)
    assert usual["verdicts"]["secure"] > 0 == longer["verdicts"]["secure"]
    assert "after a disturbance only" in longer["notes"][-1]
    later = result(t_end_s=None, scenarios=[{"events": [event("trip_branch", 1, branch="3")]}])
    assert (later["t_end_s"], later["outside"]) == (3.2, 0)
    trips = [{"events": [event("trip_branch", at_s, branch="3")]} for at_s in (1, 3.5)]
    mixed = result(t_end_s=None, scenarios=[trips[0], {"voltages": {"3": {"vm_pu": 0.99}}}])
    assert (mixed["t_end_s"], mixed["outside"]) == (2.2, 0)
    spread = result(t_end_s=None, scenarios=trips)
    assert (spread["t_end_s"], spread["outside"]) == (4, 1)
    assert "after a disturbance only" in spread["notes"][-1]


def test_a_draw_that_breaks_one_limit_may_still_break_another(client):
    draws = {"count": 40, "load_step_mw": 1e-3}
    peak_pu = rows_of(client, run(client, scenarios=[{}]))[0]["vm_max_pu"]
    limits = {"frequency_max_hz": 1, "vm_max_pu": peak_pu}  # the first is broken at rest
    path = run(client, monte_carlo=draws, limits=limits, default_limits=False)
    possible = sum(row["ranges"]["vm_max_pu"][1] > peak_pu for row in rows_of(client, path))
    result = client.get(path).json()["result"]
    assert result["verdicts"]["insecure"] == 40
    assert result["probability_by_cause"]["vm_max_pu"]["high"] >= possible / 40 > 0.5


def test_a_study_that_cannot_work_is_refused_at_once(client):
    nowhere = {"events": [event("trip_branch", branch="99")]}
    cases = [
        ({"contingencies": "n-3"}, "contingencies", 422),
        ({"model": "nobody"}, "model", 404),
        ({"limits": {"vm_minimum": 0.9}}, "limits.vm_minimum", 422),
        ({"limits": {"vm_min_pu": 92}}, "limits.vm_min_pu", 422),
        ({"limits": {"vm_min_pu": 1.1, "vm_max_pu": 0.9}}, "limits", 422),
        ({"scenarios": [TRIP, nowhere]}, "scenarios[1].events[0].branch", 422),
        ({"scenarios": [TRIP, {"voltages": {"4": {"vm_pu": 0.9}}}]}, "scenarios[1].voltages", 422),
        ({"scenarios": [TRIP], "contingencies": "n-1"}, "scenarios", 422),
        ({"critical_clearing": True}, "critical_clearing", 422),
        ({"fault": {"duration_s": 0.2}}, "fault", 422),
        ({"contingencies": "faults", "fault": {"duration_s": 3}}, "fault.duration_s", 422),
        ({"monte_carlo": {"count": 10**12}}, "monte_carlo.count", 413),
        ({"monte_carlo": {"count": 9, "parameters": {"k_p": [6, 4]}}}, "monte_carlo", 422),
        ({"monte_carlo": {"count": 9, "parameters": {"inertia_s": [1, 2]}}}, "monte_carlo", 422),
    ]
    for fields, field, status in cases:
        assert refusal(submit(client, **fields), status)[0] == field
    assert client.get("/v1/jobs").json()["total"] == 0


def test_results_are_refused_until_there_are_some_and_when_they_are_damaged(client, services):
    job_id = submit(client).json()["id"]
    assert "queued" in refusal(client.get(f"/v1/jobs/{job_id}/results"), 409)[1]
    finish(services, job_id)
    (services.jobs.folder(job_id) / "results/shard-0.jsonl").write_bytes(b"{}")
    for headers in ({}, CSV):
        reply = client.get(f"/v1/jobs/{job_id}/results", headers=headers)
        assert (reply.status_code, "damaged" in reply.text) == (500, True)


def test_a_resumed_study_keeps_its_sound_shards_and_its_model(client, services, monkeypatch):
    monkeypatch.setattr(shards, "_shard_size", lambda _: 5)
    expected, job_id = rows_of(client, run(client)), submit(client).json()["id"]
    made, make = [], shards.shard_content

    def until_the_fourth(study, numbers):
        made.append(numbers.start // 5)
        if len(made) == 4:
            raise KeyboardInterrupt
        return make(study, numbers)

    monkeypatch.setattr(shards, "shard_content", until_the_fourth)
    spec, attempt = next_attempt(services, job_id)
    with pytest.raises(KeyboardInterrupt):
        spec.run(services.stores, attempt)
    damaged = shards.shard_path(shards.Shards(attempt).folder, 1)
    damaged.write_bytes(damaged.read_bytes()[:-10])
    other = services.models.resolve("ieee14")
    newer = services.models.add(
        "ieee14-droop", services.models.load(other), services.models.card(other)
    )
    services.models.set_alias("production", newer)

    finish(services, job_id)
    assert made == [0, 1, 2, 3, 1, 3, 4]
    assert rows_of(client, f"/v1/jobs/{job_id}") == expected
