"""Studies of a grid's own devices, with no model."""

import csv
import json

import pytest
from click.testing import CliRunner

from service.api.calls import as_json, event, refusal
from service.api.test_grids import TRIANGLE
from service.studies.study_calls import rows_of, run, submit
from voltfold.service.cli import main

GRID = {"model": None, "grid": "ieee39-machines", "t_end_s": 3, "default_limits": False}


def fault(clear_s):
    return {"events": [event("fault", 0, bus="16", clear_s=clear_s)]}


def test_a_study_of_a_grid_finds_what_its_simulations_show(client):
    path = run(client, **GRID, scenarios=[fault(0.05), fault(0.6)], limits={"frequency_max_hz": 61})
    result, (slipped, stable) = client.get(path).json()["result"], rows_of(client, path)
    assert (result["model"], result["grid"], result["notes"]) == (None, "ieee39-machines", [])
    assert (slipped["scenario"], slipped["verdict"]) == (1, "insecure")
    assert (stable["verdict"], stable["judged_by"]) == ("secure", "simulator")

    scenario = client.get(f"{path}/scenarios/0").json()
    options = {"grid": GRID["grid"], "t_end_s": 3, "dt_s": 0.002, "outputs": ["sources"]}
    [simulated] = as_json(client, scenario, **options)["rollouts"]
    peak_hz = max(map(max, simulated["sources"]["frequency_hz"]))
    low_hz, high_hz = stable["ranges"]["frequency_max_hz"]
    assert low_hz < peak_hz < high_hz < low_hz + 0.01


def test_its_range_of_each_metric_holds_the_value_in_the_smallest_steps(client):
    scenarios = [fault(0.04), fault(0.1), fault(0.14)]
    limits = {"angle_spread_degree": 170, "frequency_max_hz": 65}
    rows = rows_of(client, run(client, **GRID, scenarios=scenarios, limits=limits))
    for row in rows:
        # A limit on the value itself leaves the row unsure, and so sends it to the smallest steps.
        at_its_value = {"angle_spread_degree": row["angle_spread_degree"]}
        again = {"scenarios": [scenarios[row["scenario"]]], "limits": at_its_value}
        [exact] = rows_of(client, run(client, **GRID, **again, simulate_unsure=True))
        assert exact["error_share"] < row["error_share"] / 10
        for name in limits:
            assert row["ranges"][name][0] < exact[name] < row["ranges"][name][1]


def test_assumed_devices_give_no_secure_verdict_and_the_grid_cannot_be_deleted(client):
    client.post("/v1/grids", data={"name": "ours"}, files={"file": TRIANGLE}).raise_for_status()
    study = GRID | {"grid": "ours", "scenarios": [{}]}
    assert rows_of(client, run(client, **study))[0]["verdict"] == "unsure"
    assert rows_of(client, run(client, **study, accept_assumed=True))[0]["verdict"] == "secure"
    assert submit(client, **study).status_code == 202
    assert "is needed by job" in refusal(client.delete("/v1/grids/ours"), 409)[1]


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    [
        ({"grid": None}, 422, "model"),
        ({"model": "ieee14"}, 422, "model"),
        ({"grid": "nowhere"}, 404, "grid"),
        ({"scenarios": [{"parameters": {"30": {"k_p": 1}}}]}, 422, "scenarios[0].parameters"),
    ],
)
def test_a_study_of_a_grid_is_checked_before_it_is_queued(client, fields, status, field):
    assert refusal(submit(client, **GRID | fields), status)[0].startswith(field)


def test_the_command_gives_the_table_of_the_job(client, data_dir, tmp_path):
    settings, out = tmp_path / "settings.json", tmp_path / "table.csv"
    fields = {"limits": {"vm_min_pu": 0.92}, "t_end_s": 2}
    settings.write_text(json.dumps(fields))
    arguments = ["--grid", "ieee14-droop", "--settings", settings, "--out", out]
    said = CliRunner().invoke(main, ["study", *map(str, arguments), "--data-dir", str(data_dir)])
    path = run(client, model=None, grid="ieee14-droop", **fields)
    served = client.get(f"{path}/results", headers={"Accept": "text/csv"}).content
    assert (said.exit_code, out.read_bytes()) == (0, served)
    assert next(csv.DictReader(out.read_text().splitlines()))["name"] in said.output


def test_n_minus_1_trips_one_unit_of_a_plant_at_a_time(client):
    sizes = {"A": 3, "B": 1}
    units = {id: {"device": {"type": "classical"}, "rating_share": sizes[id]} for id in sizes}
    variant = {"name": "two", "dynamics": {"devices": {"32": {"type": "plant", "units": units}}}}
    client.post("/v1/grids/ieee39-machines/variants", json=variant).raise_for_status()
    rows = rows_of(client, run(client, **GRID | {"grid": "two"}, elements="sources"))
    nadirs_hz = {row["name"]: row["frequency_min_hz"] for row in rows}
    assert len(rows) == 11
    assert nadirs_hz["Trip unit 32:A"] < nadirs_hz["Trip unit 32:B"] < 60
