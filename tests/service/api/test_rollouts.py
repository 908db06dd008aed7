"""Starts, matrices, times and the two encodings."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from service.api.calls import (
    INSIDE,
    LOAD_ROWS,
    MODEL,
    NUDGE,
    SOURCE_ROWS,
    admittance,
    as_json,
    as_npz,
    complex_of,
    event,
    islanding,
    load_mismatch_pu,
    one,
    packed,
    parts,
    refusal,
    send,
    with_events,
)
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.service.api.schemas.rollouts import RolloutReply, SimulationReply

GRID = BUILTIN_GRIDS[MODEL]()
REST = GRID.operating_point
ALL_OUTPUTS = ["polar", "sources", "branches"]
MIXED = [
    NUDGE,
    with_events(*islanding()),
    with_events(event("fault", bus="4", clear_s=0.6)),
    with_events(event("trip_branch", branch="17"), event("trip_branch", branch="20")),
]


def test_an_empty_scenario_stays_at_the_operating_point(client):
    reply = client.post("/v1/rollouts", json={"model": MODEL, "scenarios": [{}]}).json()
    assert reply["model"] == "ieee14-droop@1"
    assert reply["bus_ids"] == [str(bus) for bus in range(1, 15)]
    assert reply["time_s"] == [k / 10 for k in range(101)]
    (rollout,) = reply["rollouts"]
    assert (rollout["status"], rollout["start_correction_pu"]) == ("ok", 0)
    assert rollout["trust"] == INSIDE
    assert not {"detail", "stopped_at_s", "sources", "branches"} & set(rollout)
    assert_allclose(complex_of(rollout["voltages"]), np.tile(REST, (101, 1)), atol=1e-9)


@pytest.mark.parametrize("name", BUILTIN_GRIDS)
def test_each_shipped_model_follows_its_simulator(client, name):
    starts = [{"voltages": parts(v)} for v in Sampler(BUILTIN_GRIDS[name](), 99).starts(16)]
    ours = as_npz(client, *starts, model=name, t_end_s=10)
    truth = as_npz(client, *starts, grid=name, t_end_s=10)
    assert set(ours["status"]) == set(truth["status"]) == {"ok"}
    assert np.mean(np.abs(ours["voltages"] - truth["voltages"]) ** 2) / 2 <= 1e-6
    assert ours["max_residual_pu"].max() <= 1e-10
    assert np.mean(ours["trust"] == "inside") > 0.8


def test_the_three_forms_of_voltages_are_one_start(client):
    start = REST.copy()
    start[2] = 0.95 * np.exp(-1j * np.radians(12))
    polar = {"vm_pu": np.abs(start).tolist(), "va_degree": np.angle(start, deg=True).tolist()}
    voltages = as_npz(client, {"voltages": parts(start)}, {"voltages": polar}, NUDGE)["voltages"]
    assert_allclose(voltages[0, 0, 2], start[2], atol=1e-12)
    assert_allclose(voltages[1:], voltages[[0, 0]], atol=1e-9)


def test_packed_voltages_are_the_same_start_to_the_last_bit(client):
    starts = Sampler(BUILTIN_GRIDS[MODEL](), 1).starts(3)
    as_text, as_bytes = ([{"voltages": form(v)} for v in starts] for form in (parts, packed))
    assert as_json(client, *as_bytes) == as_json(client, *as_text)


def test_half_of_a_bus_voltage_leaves_the_other_half(client):
    halves = {"voltages": {"1": {"vm_pu": 1.03}, "3": {"va_degree": -9}}}
    start = as_npz(client, halves)["voltages"][0, 0, [0, 2]]
    assert_allclose(np.abs(start), [1.03, abs(REST[2])])
    assert_allclose(np.angle(start), [np.angle(REST[0]), np.radians(-9)])


def test_loads_are_solved_and_the_correction_is_reported(client):
    given = REST * np.where(np.arange(14) == 1, 1, 1.02)
    rollout = one(client, {"voltages": parts(given)})
    voltages = complex_of(rollout["voltages"])
    assert_allclose(voltages[0, SOURCE_ROWS], given[SOURCE_ROWS], atol=1e-12)
    assert rollout["start_correction_pu"] == pytest.approx(np.abs(voltages[0] - given).max())
    assert rollout["start_correction_pu"] > 1e-3
    mismatch = np.abs(load_mismatch_pu(voltages, admittance())).max()
    assert mismatch <= 1e-10
    assert mismatch / 2 - 1e-13 <= rollout["max_residual_pu"] <= mismatch + 1e-13


@pytest.mark.parametrize("bus", ["14", "2"])
def test_moving_only_a_load_or_the_slack_is_refused(client, bus):
    field, detail = refusal(send(client, {}, {"voltages": {bus: {"vm_pu": 0.9}}}))
    assert field == "scenarios[1].voltages"
    assert "load_step" in detail
    assert "nearest" in detail


def test_the_nearest_start_moves_sources_too_and_is_nearer(client):
    given = REST.copy()
    given[13] *= 0.9
    scenario = {"voltages": parts(given)}
    start = as_npz(client, scenario, start="nearest")["voltages"][0, 0]
    assert np.abs(start - REST)[SOURCE_ROWS].max() > 1e-3
    assert np.linalg.norm(start - given) < np.linalg.norm(REST - given)
    assert np.abs(load_mismatch_pu(start, admittance())).max() <= 1e-10
    assert_array_equal(as_npz(client, scenario | {"start": "nearest"})["voltages"][0, 0], start)


def test_dense_sparse_and_event_outages_agree(client):
    y = admittance(7)
    row, col = np.nonzero(y)
    halves = {"row": [*row.tolist()] * 2, "col": [*col.tolist()] * 2}
    sparse = halves | parts(np.tile(y[row, col] / 2, 2))  # entries at one place add up
    by_event = with_events(event("trip_branch", 0, branch="7"))
    other = {"admittance": parts(admittance(3))}
    voltages = as_npz(client, by_event, {"admittance": parts(y)}, {"admittance": sparse}, other)[
        "voltages"
    ]
    assert_allclose(voltages[1:3], voltages[[0, 0]], atol=1e-9)
    assert np.abs(voltages[0] - REST).max() > 1e-2
    assert np.abs(load_mismatch_pu(voltages[1], y)).max() <= 1e-10
    assert np.abs(load_mismatch_pu(voltages[3], admittance(3))).max() <= 1e-10


def test_a_matrix_is_not_assumed_symmetric(client):
    y = admittance()
    y[3, 8] *= np.exp(0.1j)
    y[8, 3] *= np.exp(-0.1j)
    voltages = as_npz(client, {"admittance": parts(y)})["voltages"][0]
    assert np.abs(load_mismatch_pu(voltages, y)).max() <= 1e-10
    assert np.abs(load_mismatch_pu(voltages, y.T)).max() > 0.1


def test_dt_spaces_the_output_only_and_the_last_sample_is_the_end(client):
    fine, coarse = (as_npz(client, NUDGE, t_end_s=1, dt_s=dt) for dt in (0.05, 0.3))
    assert coarse["time_s"].tolist() == [0, 0.3, 0.6, 0.9, 1]
    assert_allclose(coarse["voltages"], fine["voltages"][:, [0, 6, 12, 18, 20]], atol=1e-6)


@pytest.mark.parametrize("reference", [MODEL, f"{MODEL}@1", f"{MODEL}@production"])
def test_the_reply_names_the_version_that_answered(client, reference):
    assert as_json(client, {}, model=reference)["model"] == f"{MODEL}@1"


def test_the_torch_engine_agrees_with_the_default(client):
    ours, torch = (as_npz(client, NUDGE, t_end_s=0.5, engine=e) for e in ("compiled", "torch"))
    assert_allclose(ours["voltages"], torch["voltages"], atol=1e-4)


def test_npz_and_json_say_the_same(client):
    arrays = as_npz(client, *MIXED, outputs=ALL_OUTPUTS)
    reply = as_json(client, *MIXED, outputs=ALL_OUTPUTS)
    assert (arrays["voltages"].dtype, arrays["voltages"].shape) == (np.complex128, (4, 21, 14))
    for name in ("model", "time_s", "bus_ids", "source_buses", "branch_ids"):
        assert arrays[name].tolist() == reply[name]
    for k, rollout in enumerate(reply["rollouts"]):
        assert_array_equal(arrays["voltages"][k], complex_of(rollout["voltages"]))
        assert arrays["status"][k] == rollout["status"]
        assert arrays["detail"][k] == rollout.get("detail", "")
        assert arrays["trust"][k] == rollout["trust"]["level"]
        assert arrays["trust_reasons"][k] == " ".join(rollout["trust"]["reasons"])
        assert arrays["bus_ids"][arrays["dead_buses"][k]].tolist() == rollout["dead_buses"]
        numbers = {name: rollout["voltages"][name] for name in ("vm_pu", "va_degree")}
        numbers |= {f"source_{name}": series for name, series in rollout["sources"].items()}
        numbers |= {f"branch_{name}": series for name, series in rollout["branches"].items()}
        for name in ("stopped_at_s", "max_residual_pu", "start_correction_pu", "load_break_at_s"):
            numbers[name] = rollout.get(name)
        for name, values in numbers.items():
            assert_array_equal(arrays[name][k], np.array(values, dtype=float), err_msg=name)


def test_a_reply_of_many_chunks_arrives_whole(client):
    single = as_npz(client, NUDGE, dt_s=0.001)["voltages"]
    many = as_npz(client, *[NUDGE] * 6, dt_s=0.001)["voltages"]
    assert many.nbytes > 2 * 2**20
    assert_allclose(many, single[[0] * 6], atol=1e-9)
    last = as_json(client, NUDGE, NUDGE, dt_s=0.001)["rollouts"][-1]
    assert_allclose(complex_of(last["voltages"]), single[0], atol=1e-9)


@pytest.mark.parametrize(
    ("accept", "sent"),
    [
        ("*/*", "application/json"),
        ("Application/X-NPZ, */*", "application/x-npz"),
        ("application/x-npz;q=0", "application/json"),
        ("application/json, application/x-npz; q=0.5", "application/json"),
    ],
)
def test_the_accept_header_chooses_the_encoding(client, accept, sent):
    assert send(client, {}, headers={"Accept": accept}).headers["content-type"] == sent


@pytest.mark.parametrize(
    ("path", "kind"), [("/v1/rollouts", RolloutReply), ("/v1/simulations", SimulationReply)]
)
def test_the_documented_example_runs_and_replies_fit_the_schema(client, path, kind):
    document = client.get("/openapi.json").json()
    operation = document["paths"][path]["post"]
    replies = operation["responses"]["200"]["content"]
    assert set(replies) == {"application/json", "application/x-npz"}
    assert replies["application/json"]["schema"]["$ref"].endswith(f"/{kind.__name__}")
    request = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    (example,) = document["components"]["schemas"][request.rpartition("/")[2]]["examples"]
    plain = kind.model_validate_json(client.post(path, json=example).content)
    assert [rollout.status for rollout in plain.rollouts] == ["ok", "ok"]
    full = example | {"scenarios": MIXED, "outputs": ALL_OUTPUTS}
    assert kind.model_validate_json(client.post(path, json=full).content).rollouts[1].detail


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    changes=st.dictionaries(
        st.sampled_from(["1", "3", "6", "8"]),
        st.fixed_dictionaries({"vm_pu": st.floats(0.9, 1.1), "va_degree": st.floats(-25, 15)}),
        min_size=1,
    ),
    place=st.integers(0, len(MIXED)),
)
def test_any_start_meets_the_loads_whatever_its_company(client, changes, place):
    scenario = {"voltages": changes}
    alone = as_npz(client, scenario)["voltages"][0]
    together = as_npz(client, *MIXED[:place], scenario, *MIXED[place:])["voltages"][place]
    assert_allclose(together, alone, rtol=0, atol=1e-9)
    assert np.abs(alone[:, LOAD_ROWS]).min() > 0.7
    assert np.abs(load_mismatch_pu(alone, admittance())).max() <= 1e-10
