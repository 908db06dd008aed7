"""Bad input gets a 4xx problem document that names the field."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from service.api.calls import (
    MODEL,
    NPZ,
    NUDGE,
    admittance,
    event,
    one,
    packed,
    parts,
    refusal,
    send,
    with_events,
)
from voltfold.models.grid.simulation.reference.dense_system import DenseNetwork
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.service.limits import Limits

JSON = {"Content-Type": "application/json"}
ONES, SQUARE = [1] * 14, [[1] * 14] * 14
ENTRY = {"row": [0], "col": [0], "re": [1], "im": [1]}
NAN, INFINITY = float("nan"), float("inf")


def post(client, body):
    """Python's encoder writes NaN and Infinity, as careless clients do."""
    text = body if isinstance(body, str | bytes) else json.dumps(body)
    return client.post("/v1/rollouts", content=text, headers=JSON)


BAD_OPTIONS = [
    ({"t_end_s": 0}, "t_end_s", "greater than"),
    ({"t_end_s": 1e9}, "t_end_s", "3,600"),
    ({"t_end_s": NAN}, "t_end_s", "finite"),
    ({"t_end_s": "10"}, "t_end_s", "number"),
    ({"t_end_s": 10**400}, "t_end_s", "number"),
    ({"dt_s": True}, "dt_s", "number"),
    ({"dt_s": -0.1}, "dt_s", "greater than"),
    ({"dt_s": None}, "dt_s", "number"),
    ({"t_end": 10}, "t_end", "not a known field"),
    ({"grid": MODEL}, "grid", "not a known field"),
    ({"scenarios": []}, "scenarios", "at least 1"),
    ({"scenarios": {}}, "scenarios", "list"),
    ({"scenarios": [{}] * (Limits().scenarios.most + 1)}, "scenarios", "100,000"),
    ({"scenarios": [{}, 3]}, "scenarios[1]", "object"),
    ({"start": "near"}, "start", "'nearest'"),
    ({"outputs": ["flows"]}, "outputs[0]", "'branches'"),
    ({"outputs": "polar"}, "outputs", "list"),
    ({"engine": "gpu"}, "engine", "'torch'"),
    ({"model": "../grids"}, "model", "not a name"),
    ({"model": None}, "model", "string"),
]
BAD_SCENARIOS = [
    ({"fault": {}}, "fault", "not a known field"),
    ({"voltages": ONES}, "voltages", "object"),
    ({"voltages": {"re": ONES}}, "voltages.im", "required"),
    ({"voltages": packed(ONES[1:])}, "voltages.complex128", "13 voltages of 16 bytes but needs 14"),
    ({"voltages": packed([NAN, *ONES[1:]])}, "voltages", "finite"),
    ({"voltages": {"complex128": "AAAA AAAA"}}, "voltages.complex128", "base64"),
    ({"voltages": {"complex128": "ÄÄÄÄ"}}, "voltages.complex128", "base64"),
    ({"voltages": packed(ONES) | {"re": ONES}}, "voltages.re", "not a known field"),
    ({"voltages": {"re": ONES, "im": ONES[1:]}}, "voltages.im", "13 entries but needs 14"),
    ({"voltages": {"re": [1, NAN], "im": ONES}}, "voltages.re[1]", "finite"),
    ({"voltages": {"re": ONES, "im": [-INFINITY]}}, "voltages.im[0]", "finite"),
    ({"voltages": {"re": [1, True], "im": ONES}}, "voltages.re[1]", "number"),
    ({"voltages": {"re": ["1.0"], "im": ONES}}, "voltages.re[0]", "number"),
    ({"voltages": {"re": [None], "im": ONES}}, "voltages.re[0]", "number"),
    ({"voltages": {"re": [1e300] * 14, "im": ONES}}, "voltages", "per unit"),
    ({"voltages": {"re": [0] * 14, "im": [0] * 14}}, "voltages", "cannot be 0"),
    ({"voltages": {"vm_pu": ONES, "va_degree": []}}, "voltages.va_degree", "needs 14"),
    ({"voltages": {"vm_pu": [-1], "va_degree": ONES}}, "voltages.vm_pu[0]", "greater"),
    ({"voltages": {"vm_pu": ONES, "im": ONES}}, "voltages.im", "not a known field"),
    ({"voltages": {"99": {"vm_pu": 1}}}, "voltages.99", "no energised bus"),
    ({"voltages": {"3": {"vm": 1}}}, "voltages.3.vm", "not a known field"),
    ({"voltages": {"3": 0.95}}, "voltages.3", "object"),
    ({"admittance": SQUARE}, "admittance", "object"),
    ({"admittance": {"re": SQUARE[1:], "im": SQUARE}}, "admittance.re", "needs 14"),
    ({"admittance": {"re": SQUARE, "im": [[1], *SQUARE[1:]]}}, "admittance.im[0]", "needs 14"),
    ({"admittance": {"re": [[1, NAN]], "im": SQUARE}}, "admittance.re[0][1]", "finite"),
    ({"admittance": ENTRY | {"row": [14]}}, "admittance.row", "0 to 13"),
    ({"admittance": ENTRY | {"col": [-1]}}, "admittance.col[0]", "greater"),
    ({"admittance": ENTRY | {"col": [0.5]}}, "admittance.col[0]", "integer"),
    ({"admittance": ENTRY | {"col": [True]}}, "admittance.col[0]", "whole number"),
    ({"admittance": ENTRY | {"col": ["0"]}}, "admittance.col[0]", "whole number"),
    ({"admittance": ENTRY | {"shape": [9, 9]}}, "admittance.shape", "needs 14"),
    ({"admittance": ENTRY | {"shape": [14, 15]}}, "admittance.shape", "needs 14"),
    ({"admittance": ENTRY}, "admittance.shape", "only 1 of the grid's 14"),
    ({"admittance": ENTRY | {"row": [12], "col": [12]}}, "admittance.shape", '"shape": [14, 14]'),
    ({"admittance": ENTRY | {"im": []}}, "admittance.im", "as many as row"),
    ({"events": event("trip_source", bus="1")}, "events", "list"),
    ({"events": [event("load_step", bus="4")] * (Limits().events.most + 1)}, "events", "1,000"),
]
BAD_EVENTS = [
    ({"at_s": 1}, ".type", "required"),
    (event("explode"), ".type", "'trip_branch'"),
    ({"type": "trip_branch", "branch": "1"}, ".at_s", "required"),
    (event("trip_branch", -1, branch="1"), ".at_s", "greater"),
    (event("trip_branch", 11, branch="1"), ".at_s", "raise t_end_s"),
    (event("trip_branch", branch="21"), ".branch", "no branch '21'"),
    (event("trip_branch", branch=True), ".branch", "string"),
    (event("trip_branch", bus="1"), ".bus", "not a known field"),
    (event("close_branch", branch="1"), ".branch", "already closed"),
    (event("load_step", bus="0", dp_mw=1), ".bus", "no energised bus"),
    (event("load_step", bus="4", dp_mw="1"), ".dp_mw", "number"),
    (event("fault", bus="4", clear_s=0.1), "", "after at_s"),
    (event("fault", bus="4", clear_s=1, x_pu=-1), ".x_pu", "greater"),
    (event("fault", bus="4", clear_s=True), ".clear_s", "number"),
    (event("trip_source", bus="2"), ".bus", "slack"),
    (event("setpoint_step", bus="4", dp_mw=1), ".bus", "not a source"),
]
BAD = [
    *BAD_OPTIONS,
    *(({"scenarios": [{}, s]}, f"scenarios[1].{f}", words) for s, f, words in BAD_SCENARIOS),
    *(
        ({"scenarios": [with_events(e)]}, f"scenarios[0].events[0]{f}", words)
        for e, f, words in BAD_EVENTS
    ),
]


def test_each_mistake_is_named(client, subtests):
    for changes, field, words in BAD:
        with subtests.test(f"{field}: {words}"):
            named, detail = refusal(post(client, {"model": MODEL, "scenarios": [{}]} | changes))
            assert named == field
            assert words in detail


def test_tripping_an_open_branch_is_refused(client):
    twice = with_events(event("trip_branch", 1, branch="7"), event("trip_branch", branch="7"))
    assert refusal(send(client, twice))[0] == "scenarios[0].events[0].branch"


def test_a_changed_matrix_has_no_branch_flows(client):
    reply = send(client, {"admittance": parts(admittance(7))}, outputs=["branches"])
    assert refusal(reply)[0] == "scenarios[0].admittance"


@pytest.mark.parametrize(
    ("target", "words"),
    [({"model": "ieee15"}, MODEL), ({"model": f"{MODEL}@7"}, "@1"), ({"grid": "x"}, "rts96")],
)
def test_an_unknown_name_is_a_404_that_offers_others(client, target, words):
    field, detail = refusal(send(client, {}, **target), 404)
    assert field in target
    assert words in detail


@pytest.mark.parametrize(
    ("body", "status"),
    [("", 422), ("[]", 422), ('{"model": ', 422), (b"\xff\xfe{", 400), ("[" * 100_000, 400)],
    ids=["empty", "list", "cut", "binary", "deep"],
)
def test_a_body_that_is_no_json_object_is_refused(client, body, status):
    assert refusal(post(client, body), status)[0] == "body"


def test_a_forgotten_content_type_is_pointed_out(client):
    assert "Content-Type" in refusal(client.post("/v1/rollouts", data={"a": "b"}))[1]


def test_an_unknown_path_or_method_is_a_problem_too(client):
    assert refusal(client.get("/v1/rollout"), 404)[0] == "path"
    reply = client.get("/v1/rollouts")
    assert (refusal(reply, 405)[0], reply.headers["allow"]) == ("method", "POST")


@pytest.mark.parametrize("bus", ["x" * 100_000, "\ud800", "<b>\n"], ids=["long", "half", "tag"])
def test_odd_text_comes_back_as_short_text(client, bus):
    for scenario in ({"voltages": {bus: {}}}, with_events(event("trip_source", bus=bus)), {bus: 1}):
        reply = post(client, {"model": MODEL, "scenarios": [scenario]})
        assert (reply.status_code, reply.headers["x-content-type-options"]) == (422, "nosniff")
        assert reply.json()["field"].startswith("scenarios[0]")
        assert len(reply.content) < 5000


def test_a_dense_model_takes_only_its_own_network(client, services):
    shipped = services.models.resolve(MODEL)
    local, card = services.models.load(shipped), services.models.card(shipped)
    torch.manual_seed(0)
    weights = {k: t.numpy() for k, t in DenseNetwork(26, width=4, depth=1).state_dict().items()}
    weights["rate_spread"] *= 0.01
    settings = card.settings.model_copy(update={"architecture": "dense"})
    envelope = Envelope.of(np.tile([-9.0, 9.0], (4, 4, 1)), card.validation)
    dense = Surrogate(local.grid, "dense", weights, envelope)
    model = str(services.models.add("dense", dense, card.model_copy(update={"settings": settings})))
    own = NUDGE | {"admittance": parts(admittance())}
    assert one(client, own, model=model, t_end_s=0.2)["status"] == "ok"
    for scenario in (
        {"admittance": parts(admittance(7))},
        with_events(event("trip_source", bus=1)),
    ):
        field, detail = refusal(send(client, scenario, model=model))
        assert field == f"scenarios[0].{next(iter(scenario))}"
        assert "bus-local" in detail
    assert refusal(send(client, {}, model=model, engine="compiled"))[0] == "engine"


def test_huge_requests_are_refused_before_they_take_memory(client):
    send(client, {})
    crowd = '{"scenarios": [' + "{}," * Limits().body_containers.most + "{}]}"
    tracemalloc.start()
    try:
        endless = send(client, {}, t_end_s=3600, dt_s=1e-6, headers=NPZ)
        wordy = send(client, {}, t_end_s=3000, dt_s=1e-3)
        crowded = post(client, crowd)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "dt_s" in refusal(endless, 413)[1]
    assert "npz" in refusal(wordy, 413)[1]
    assert refusal(crowded, 413)[0] == "body"
    assert peak_bytes < 40e6


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_over_the_limit_is_refused(client, set_limits, declared):
    set_limits(body_bytes=1000)
    body = json.dumps({"model": MODEL, "scenarios": [{}] * 500}).encode()
    reply = client.post("/v1/rollouts", content=body if declared else iter([body]), headers=JSON)
    assert "1,000 bytes" in refusal(reply, 413)[1]
    assert refusal(client.post("/v1/grids", files={"file": body}), 413)[0] == "body"


def places(value):
    """Each (container, key) in a JSON value."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@settings(
    max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    place=st.integers(0, 10_000),
    junk=st.sampled_from([None, True, "", "4", [], {}, [[]], 0, -1, 1e-300, 1e8, 1e308, 2**70])
    | st.floats()
    | st.text(max_size=3),
)
def test_no_single_change_makes_the_server_fail(client, place, junk):
    events = [
        event("fault", 0.1, bus="4", clear_s=0.2, r_pu=0.1),
        event("load_step", 0.1, bus="9", dp_mw=1),
        event("setpoint_step", 0.1, bus="1", dp_mw=1),
    ]
    scenarios = [NUDGE | {"events": events}, {"admittance": ENTRY | {"shape": [14, 14]}}]
    request = {"model": MODEL, "t_end_s": 0.3, "dt_s": 0.1, "outputs": ["sources"]}
    body = json.loads(json.dumps(request | {"scenarios": scenarios}))
    spots = list(places(body))
    container, key = spots[place % len(spots)]
    container[key] = junk
    reply = post(client, body)
    assert reply.status_code in (200, 404, 413, 422), reply.text
    for rollout in reply.json().get("rollouts", []):
        assert (rollout["status"] == "ok") == (None not in rollout["voltages"]["re"][-1])
        assert rollout["max_residual_pu"] is not None


@pytest.mark.parametrize("opening", ["", "\ufeff", " " * 2**17], ids=["plain", "marked", "long"])
def test_a_key_that_is_given_twice_is_refused(client, opening):
    scenario = '{"voltages": {"3": {"vm_pu": 0.95}, "3" : {"va_degree": -12}}}'
    text = f'{opening}{{"model": "{MODEL}", "scenarios": [{scenario}]}}'
    assert "the key '3' twice" in refusal(post(client, text.encode()), 400)[1]
    assert post(client, text.replace('"3" :', '"6" :').encode()).status_code == 200


def test_a_repeated_key_is_refused_however_deep_its_dropped_value(client):
    text = f'{{"model": {"[" * 1000}{"]" * 1000}, "model": "{MODEL}", "scenarios": [{{}}]}}'
    assert "twice" in refusal(post(client, text), 400)[1]


def test_a_colon_within_a_string_is_no_key(client):
    text = '{"model": "a\\u003ab:c", "scenarios": [{}]}'
    assert "'a:b:c' is not a name" in refusal(post(client, text))[1]
