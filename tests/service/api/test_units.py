"""Machines and plants over HTTP: the `units` output, the error estimate, and what is refused."""

import numpy as np
import pytest

from service.api.calls import as_json, as_npz, event, one, refusal, send, with_events
from stated_machines import (
    CALIBRATION,
    CLEARED_FAULT,
    CONTROLLED,
    HARD_FAULT,
    stated_card,
    stated_model,
    three_machines,
    unit_curves,
)
from voltfold.service.inference.batch_policy import POLICIES, BatchPolicy
from voltfold.service.inference.encoding import to_json
from voltfold.service.inference.predictor import Predictor
from voltfold.service.inference.requests import InferenceRequest

GRID = three_machines()
NAMES = ["rotor_angle_degree", "speed_deviation_pu", "field_voltage_pu", "p_mw", "q_mvar"]
FAULT, HARD = (with_events(*(e.model_dump() for e in f)) for f in (CLEARED_FAULT, HARD_FAULT))
MILD = with_events(event("load_step", bus="16", dp_mw=1))
MACHINE = {"device": CONTROLLED.model_dump()}
PLANT = {"type": "plant", "units": {"G": MACHINE, "PV": {"device": {"type": "droop"}}}}


@pytest.fixture(autouse=True)
def _machines(services):
    services.grids.add(GRID)
    model = stated_model(GRID, spread=0.01)
    services.models.set_alias("production", services.models.add("mine", model, stated_card(GRID)))


def variant(client, device):
    body = {"name": "plant", "dynamics": {"devices": {"2": device}}}
    return client.post(f"/v1/grids/{GRID.name}/variants", json=body)


@pytest.mark.parametrize("target", [{"grid": GRID.name}, {"model": "mine", "fine": True}])
def test_units_come_alike_in_json_and_npz(client, target):
    reply, arrays = (
        ask(client, FAULT, {}, outputs=["units"], **target) for ask in (as_json, as_npz)
    )
    assert reply["unit_ids"] == arrays["unit_ids"].tolist() == ["1:1", "2:1", "3:1"]
    assert list(reply["rollouts"][0]["units"]) == NAMES
    assert "source_p_mw" not in arrays
    truth = unit_curves(GRID, CLEARED_FAULT, 2, 0.1)
    for name in NAMES:
        listed = np.array([each["units"][name] for each in reply["rollouts"]], dtype=float)
        assert np.array_equal(listed, arrays[f"unit_{name}"], equal_nan=True)
        allowed = 1e-3 * np.nanmax(np.ptp(truth[name], axis=0))
        assert listed[0] == pytest.approx(truth[name], abs=allowed, nan_ok=True)
    assert np.isnan(arrays["unit_field_voltage_pu"][0, 0]).tolist() == [True, False, False]


def test_a_plants_units_are_listed_and_add_up_to_its_source(client):
    document = variant(client, PLANT).json()
    assert [(u["id"], u["bus"], u["type"], u["rating_mva"]) for u in document["units"]] == [
        ("1:1", "1", "classical", 200),
        ("2:G", "2", "round_rotor", 50),
        ("2:PV", "2", "droop", 50),
        ("3:1", "3", "round_rotor", 100),
    ]
    trip = with_events(event("load_step", bus="16", dp_mw=9), event("trip_source", 1, bus="2"))
    ours = as_npz(client, trip, grid="plant", outputs=["units", "sources"])
    assert ours["unit_ids"].tolist() == [unit["id"] for unit in document["units"]]
    assert ours["unit_p_mw"][0, 0] == pytest.approx([unit["p_mw"] for unit in document["units"]])
    assert ours["unit_p_mw"][0, :, 1:3].sum(axis=1) == pytest.approx(ours["source_p_mw"][0, :, 1])
    mean_hz = 60 * (1 + ours["unit_speed_deviation_pu"][0, :, 1:3].mean(axis=1))
    assert mean_hz == pytest.approx(ours["source_frequency_hz"][0, :, 1], nan_ok=True)
    assert np.isnan(ours["unit_rotor_angle_degree"][0, 0]).tolist() == [False, False, True, False]
    assert np.isnan(ours["unit_rotor_angle_degree"][0, -1]).tolist() == [False, True, True, False]


def test_a_reply_counts_five_numbers_a_unit(client, set_limits):
    variant(client, PLANT)
    numbers = 21 * (2 * 5 + 5 * 4)
    for most, status in ((numbers, 200), (numbers - 1, 413)):
        set_limits(json_values=most)
        assert send(client, {}, grid="plant", outputs=["units"]).status_code == status


def test_slices_and_merging_change_no_bit(client, services, monkeypatch):
    scenarios, options = [FAULT, MILD, HARD] * 3, {"model": "mine", "outputs": ["units"]}
    whole, arrays = as_json(client, *scenarios, **options), as_npz(client, *scenarios, **options)
    monkeypatch.setitem(POLICIES, "compiled", BatchPolicy(1, 0, lanes=2))
    assert as_json(client, *scenarios, **options) == whole
    np.testing.assert_equal(as_npz(client, *scenarios, **options), arrays)

    version = services.models.resolve("mine")
    predictor = Predictor.of_model(version, services.models.load(version))
    request = InferenceRequest(t_end_s=2, scenarios=scenarios, outputs=["units"])
    plan = predictor.plan(request, request.scenarios_on(predictor.grid, services.snapshots))
    merged = predictor.predict(plan, request)
    assert b"".join(to_json(merged.part(2, 3))) == send(client, HARD, **options).content


def test_each_scenario_has_its_own_error_estimate(client):
    reply, arrays = (ask(client, MILD, HARD, model="mine") for ask in (as_json, as_npz))
    mild, hard = (each["trust"]["error_estimate"] for each in reply["rollouts"])
    assert arrays["error_estimate"].tolist() == [mild, hard]
    assert mild == CALIBRATION.mild_error < hard < 0.1


def test_a_shipped_models_estimate_bounds_its_error(client):
    step = with_events(event("load_step", bus="4", dp_mw=20))
    ours, true = (as_npz(client, step, **to) for to in ({}, {"grid": "ieee14-droop"}))
    error = np.linalg.norm(ours["voltages"] - true["voltages"])
    moved = np.linalg.norm(true["voltages"] - true["voltages"][:, :1])
    assert error / moved < ours["error_estimate"][0] <= 0.1


def test_there_is_no_estimate_for_a_simulation_or_beyond_what_was_validated(client):
    for target in ({"grid": GRID.name}, {"model": "mine", "t_end_s": 11}):
        assert one(client, MILD, **target)["trust"]["error_estimate"] is None
        assert np.isnan(as_npz(client, MILD, **target)["error_estimate"]).all()


def test_a_models_document_labels_its_parameters(client):
    labels = client.get("/v1/models/mine").json()["parameter_labels"]
    assert (labels["inertia_s"], labels["governor.droop_pu"]) == ("Inertia H (s)", "Droop R (pu)")
    assert labels["governor.valve_max_pu"] == "Valve max (pu)"


def plant(**second):
    return {"type": "plant", "units": {"A": MACHINE, "B": MACHINE | second}}


@pytest.mark.parametrize(
    ("device", "field", "words"),
    [
        (plant(device={"type": "dvoc"}), "", "needs a reactance above 0"),
        (plant(power_share=1), "", "for all units or for none"),
        (plant(power_share=-1), ".units.B.power_share", "greater than or equal to 0"),
        (plant(rating_share=0), ".units.B.rating_share", "greater than"),
        (plant(device=plant()), ".units.B.device.type", "must be one of"),
        ({"type": "plant", "units": {"A": MACHINE | {"power_share": 0}}}, "", "not 0 for all"),
        ({"type": "plant", "units": {}}, ".units", "at least 1"),
        ({"type": "plant", "units": {"A:B": MACHINE}}, ".units.A:B", "pattern"),
        ({"type": "round_rotor", "stabiliser": {"type": "generic_stabiliser"}}, "", "the exciter"),
        ({"type": "round_rotor", "xd_transient_pu": 2}, "", "at least the transient one"),
        ({"type": "round_rotor", "x_leakage_pu": 0.22}, "", "above x_leakage_pu"),
        ({"type": "round_rotor", "x_subtransient_pu": 0}, ".x_subtransient_pu", "greater than 0"),
        ({"type": "round_rotor", "exciter": {"type": "scrx"}}, ".exciter.type", "'dc_exciter'"),
        ({"type": "classical", "exciter": {"type": "dc_exciter"}}, ".exciter", "not a known"),
        ({"type": "gentpj"}, ".type", "'round_rotor'"),
        ({"type": "neural_droop"}, ".type", "must be one of"),
    ],
)
def test_an_impossible_device_is_refused(client, device, field, words):
    found, detail = refusal(variant(client, device))
    assert (found, words in detail) == (f"dynamics.devices.2{field}", True), detail
