"""/v1/datasets."""

import io
import json
import re

import numpy as np
import pytest

from grid_cases.recordings.samples import (
    EVENTS,
    assert_run,
    many_runs,
    noisy,
    one_run,
    powers_mva,
    simulated,
    table,
    terminals,
    text,
    trip,
)

pytestmark = pytest.mark.usefixtures("grid")


def upload(client, content, **fields):
    form = {"name": "runs", "grid": "ring"} | fields
    return client.post("/v1/datasets", data=form, files={"file": ("runs.zip", content)})


def test_an_upload_is_stored_described_extended_and_deleted(client, services):
    rows = table(noisy(simulated(), 1e-4))
    rows[30][3] = ""
    created = upload(client, one_run(rows))
    assert created.status_code == 201
    found = client.get("/v1/datasets/runs").json()
    assert found == created.json()
    assert found["noise_pu"] == pytest.approx(1e-4, rel=0.15)
    (run,) = found["runs"]
    assert (run["name"], run["frames"], run["duration_s"]) == ("run.csv", 60, 1.2)
    assert run["events"] == EVENTS
    assert found["report"] == ["run.csv: Rows with missing values are dropped: 31."]

    more = {"file": one_run(table(simulated([trip(1)])), [trip(1)])}
    added = client.post("/v1/datasets/runs/runs", files=more)
    assert added.status_code == 201
    assert [each["run_count"] for each in added.json()["uploads"]] == [1, 1]
    assert_run(services.datasets.load("runs").runs[1], [trip(1)])

    assert client.get("/v1/datasets").json() == {"datasets": [{"name": "runs"}], "unreadable": {}}
    assert client.delete("/v1/datasets/runs").status_code == 204
    assert client.get("/v1/datasets/runs").status_code == 404
    assert client.post("/v1/datasets/runs/runs", files=more).status_code == 404


@pytest.mark.parametrize(
    ("listed", "fields", "status", "message"),
    [
        ([[trip(1)], []], {}, 422, "run_1.csv: the load equations do not hold from 0.22 s"),
        (None, {"grid": "ieee14"}, 422, "bus 8 of grid 'ieee14' is missing"),
        (None, {"grid": "nowhere"}, 404, "there is no grid 'nowhere'"),
        (None, {"name": "../runs"}, 422, "is not a name"),
        (None, {"tolerance_pu": "1"}, 422, "tolerance_pu: must be above 0"),
        (None, {"noise": "1"}, 422, "noise: is not a known field"),
    ],
)
def test_a_refused_upload_stores_nothing(client, listed, fields, status, message):
    reply = upload(client, many_runs([[trip(1)], [trip(2)]], listed), **fields)
    assert (reply.status_code, message in reply.json()["detail"]) == (status, True)
    assert client.get("/v1/datasets").json() == {"datasets": [], "unreadable": {}}


def test_a_taken_name_is_a_conflict(client):
    upload(client, one_run(table()))
    reply = upload(client, many_runs([[trip(1)]]))
    assert reply.status_code == 409
    assert "POST /v1/datasets/runs/runs" in reply.json()["detail"]


def test_a_simulations_reply_is_a_dataset_given_its_request(client, services):
    events = [
        [trip(3, at_s=0.0)],
        [{"type": "fault", "at_s": 0.1, "clear_s": 0.2, "bus": "14"}],
        [{"type": "trip_source", "at_s": 0.1, "bus": "3"}],
        [trip(14, at_s=0.1)],  # cuts off the source at bus 8, which then trips
        [trip(branch, at_s=0.1) for branch in (8, 9, 16, 17)],  # splits the grid
    ]
    scenarios = [{"events": each} for each in events]
    body = {"grid": "ieee14-droop", "t_end_s": 0.4, "dt_s": 0.02, "scenarios": scenarios}
    reply = client.post("/v1/simulations", json=body, headers={"Accept": "application/x-npz"})
    as_text = upload(client, reply.content, grid="ieee14-droop", events=json.dumps(body))
    assert as_text.json()["report"] == ["Run 4 is left out: its status is not ok."]
    files = {"file": reply.content, "events": ("request.json", json.dumps(body))}
    client.post("/v1/datasets", data={"name": "again", "grid": "ieee14-droop"}, files=files)
    for name in "runs", "again":
        stored = [run.voltages for run in services.datasets.load(name).runs]
        np.testing.assert_array_equal(stored, np.load(io.BytesIO(reply.content))["voltages"][:4])


def test_a_refused_upload_need_not_be_sent_again_to_leave_its_failed_run_out(client):
    refused = upload(client, many_runs([[trip(1)], [trip(2)]], [[trip(1)], []]))
    held = re.search(r"held=(\w+)", refused.json()["detail"])[1]
    form = {"name": "runs", "grid": "ring", "held": held}
    assert client.post("/v1/datasets", data=form).status_code == 422
    assert client.post("/v1/datasets", data=form | {"held": "0"}).status_code == 404
    stored = client.post("/v1/datasets", data=form | {"leave_out_failed": "true"}).json()
    assert [run["name"] for run in stored["runs"]] == ["run_0.csv"]
    assert stored["report"][0].startswith("run_1.csv is left out: the load equations")
    assert client.post("/v1/datasets/runs/runs", data={"events": "[]"}).json()["field"] == "file"


def test_a_terminal_in_one_mapped_file_is_stored_with_its_powers(client, services):
    mva = powers_mva(simulated())
    content = text(terminals(simulated(), mva, buses=[2])).replace("p_mw_2", "Output")
    fields = {"events": json.dumps(EVENTS), "columns": '{"Output": "p_mw_2"}'}
    assert upload(client, content, **fields).json()["runs"][0]["terminals"] == ["2"]
    (run,) = services.datasets.load("runs").runs
    np.testing.assert_allclose(100 * run.powers_pu[:, 1], mva[:, 1], atol=1e-4)


def test_a_dataset_keeps_its_own_copy_of_a_snapshot(client, services):
    def store_noon(load_scale):
        body = {"name": "noon", "dispatch": {"load_scale": load_scale}}
        assert client.post("/v1/grids/ring/snapshots", json=body).status_code == 201
        request = {"grid": "ring", "snapshot": "noon", "t_end_s": 1, "dt_s": 0.02}
        request |= {"scenarios": [{"events": [trip(1)]}], "accept_assumed": True}
        reply = client.post(
            "/v1/simulations", json=request, headers={"Accept": "application/x-npz"}
        )
        return {"file": reply.content, "events": json.dumps(request)}

    first = store_noon(1.1)
    created = client.post("/v1/datasets", data={"name": "runs", "grid": "ring"}, files=first)
    assert created.json()["runs"][0]["snapshot"] == "noon"
    client.delete("/v1/grids/ring/snapshots/noon")
    second = store_noon(0.8)
    stale = client.post("/v1/datasets/runs/runs", files=first).json()["detail"]
    assert "does not start at the operating point of snapshot 'noon'" in stale
    assert client.post("/v1/datasets/runs/runs", files=second).status_code == 201
    client.delete("/v1/grids/ring/snapshots/noon")
    loads_pu = [run.snapshot.demand_pu.real.sum() for run in services.datasets.load("runs").runs]
    assert loads_pu == pytest.approx([1.1 * 1.95, 0.8 * 1.95])
