"""What a request holds while it is read, and that it holds nothing once it is refused."""

import asyncio
import gc
import json
import tracemalloc
from contextlib import contextmanager

import pytest

from service.api.asgi import Caller, until
from service.api.calls import MODEL, event, refusal, send, with_events
from service.api.test_limits import TRIANGLE, memory_to_read
from voltfold.service.api.middleware import admission, body_limit
from voltfold.service.limits import limits

JSON = {"Content-Type": "application/json"}
LONG = [0.5] * 30_000  # 1 MB as Python's objects
WRONG_LENGTH = {"voltages": {"re": LONG, "im": LONG}}
ZEROS = {"row": [13] * 500, "col": [13] * 500, "re": [0.0] * 500, "im": [0.0] * 500}
NO_BRANCH = [*[{"admittance": ZEROS}] * 50, with_events(event("trip_branch", branch="99"))]
ASK, STUDY = {"model": MODEL}, {"kind": "study", "model": MODEL}
REFUSED = {
    "by validation": ("rollouts", ASK | {"scenarios": [WRONG_LENGTH, {"misspelt": 1}]}),
    "by the slow parser": ("rollouts", ASK | {"scenarios": [WRONG_LENGTH], "dt_s": float("nan")}),
    "on the grid": ("rollouts", ASK | {"scenarios": [WRONG_LENGTH]}),
    "while planning": ("rollouts", ASK | {"scenarios": NO_BRANCH}),
    "while planning slices": ("rollouts", ASK | {"scenarios": NO_BRANCH * 2, "dt_s": 0.001}),
    "for its reply": ("rollouts", ASK | {"scenarios": [WRONG_LENGTH], "dt_s": 1e-6}),
    "for its model": ("rollouts", {"model": "none", "scenarios": [WRONG_LENGTH]}),
    "a simulation": ("simulations", {"grid": MODEL, "scenarios": [WRONG_LENGTH]}),
    "an estimate": ("estimates", ASK | {"time_s": LONG, "voltages": {"re": [LONG], "im": []}}),
    "a system's": ("systems/fput/rollouts", {"model": "none", "scenarios": [{"state": LONG}]}),
    "a job": ("jobs", STUDY | {"scenarios": [WRONG_LENGTH]}),
    "a misspelt job": ("jobs", STUDY | {"scenario": [WRONG_LENGTH]}),
    "a schedule": ("schedules", {"cron": "0 2 * * *", "job": STUDY | {"scenarios": NO_BRANCH}}),
    "a variant": (f"grids/{MODEL}/variants", {"name": "copy", "dynamics": {"all": LONG}}),
}


@contextmanager
def traced():
    """Without the collector, which in a server comes too seldom to help."""
    gc.disable()
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_request_keeps_no_memory(client, case):
    path, document = REFUSED[case]
    body = json.dumps(document).encode()
    client.post(f"/v1/{path}", content=body, headers=JSON)  # fills the caches
    with traced():
        for _ in range(2):
            assert client.post(f"/v1/{path}", content=body, headers=JSON).is_client_error
        client.get("/healthz")
        kept_bytes, _ = tracemalloc.get_traced_memory()
    assert kept_bytes < 500_000


SHAPES = {
    "floats": {"voltages": {"re": [0.5] * 100_000, "im": []}},
    "whole numbers": {"voltages": {"re": [1000] * 100_000, "im": []}},
    "text": {"voltages": {"re": ["ab"] * 100_000, "im": []}},
    "lists": {"admittance": {"re": [[]] * 100_000, "im": []}},
    "objects": {"voltages": {str(k): {} for k in range(20_000)}},
    "unknown keys": {str(k): 0 for k in range(20_000)},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("path", ["rollouts", "jobs"])
def test_a_body_takes_no_more_than_it_claims(client, services, monkeypatch, path, shape):
    # orjson reserves address space that it never touches, which would count here.
    monkeypatch.setattr("orjson.loads", json.loads)
    monkeypatch.setattr("orjson.dumps", lambda _: body)
    document = {"model": "none", "scenarios": [SHAPES[shape]]}
    body = json.dumps(document | {"kind": "study"} if path == "jobs" else document).encode()
    claims, exchange = [], services.budget.exchange
    monkeypatch.setattr(services.budget, "exchange", lambda *a: claims.append(a[1]) or exchange(*a))
    client.post(f"/v1/{path}", content=body, headers=JSON)
    with traced():
        assert client.post(f"/v1/{path}", content=body, headers=JSON).is_client_error
        _, peak_bytes = tracemalloc.get_traced_memory()
    assert peak_bytes < max(claims)


def test_the_largest_body_fits_in_2_gb_and_may_be_all_numbers():
    most, idle_bytes = limits(), 500 * 2**20
    assert idle_bytes + most.parsed_bytes.most <= 2 * 2**30
    for number in (b"0,", b"0.0, ", b"0.9876543210987654,"):
        count = min(most.body_values.most, most.body_bytes.most // len(number))
        assert memory_to_read(number * 1000) * count / 1000 < most.parsed_bytes.most


def test_a_job_or_an_upload_waits_for_the_memory_that_others_hold(client, services):
    services.budget.exchange(0, limits().in_flight_bytes.most)
    for reply in (
        client.post("/v1/jobs", json=STUDY | {"scenarios": [WRONG_LENGTH] * 4}),
        client.post("/v1/jobs", json=STUDY | {"scenarios": [{}] * 10_000}),  # short, but swells
        client.post("/v1/grids", data={"name": "mine"}, files={"file": TRIANGLE + " " * 10**6}),
    ):
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert "VOLTFOLD_MAX_IN_FLIGHT_BYTES" in reply.json()["detail"]
    assert client.post("/v1/jobs", json=STUDY).status_code == 202


def test_a_hang_up_frees_no_claim_while_the_body_is_parsed(app, services, monkeypatch):
    held, counts_in = [], body_limit.counts_in

    async def main():
        loop, caller = asyncio.get_running_loop(), Caller(app, [WRONG_LENGTH])

        def after_a_hang_up(*given):
            loop.call_soon_threadsafe(caller.hang_up.set)
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0.05), loop).result()
            held.append(services.budget.held_bytes)
            return counts_in(*given)

        monkeypatch.setattr("voltfold.service.api.json_body.counts_in", after_a_hang_up)
        await until(lambda: held)
        await caller.ended()

    asyncio.run(main())
    assert (min(held) > 0, services.budget.held_bytes) == (True, 0)


def test_many_wrong_keys_name_the_first_and_too_many_are_refused_unchecked(client):
    field, detail = refusal(send(client, {f"key{k}": 0 for k in range(5000)}))
    assert (field, detail.endswith("(and 4999 more).")) == ("scenarios[0].key0", True)
    too_many = dict.fromkeys(range(body_limit.MOST_KEYS_OF_AN_ENTRY), 0)
    assert "keys in one scenario" in refusal(send(client, too_many), 413)[1]
    body_limit.check_keys({"scenarios": [{"events": [{"at_s": 1}] * 1000}] * 600})


@pytest.mark.parametrize("letter", ["a", '"', "\\"])
def test_a_long_key_is_not_copied_into_each_error_below_it(client, letter):
    wrong = dict.fromkeys(range(1000), "text")
    assert "key of over" in refusal(send(client, {"parameters": {letter * 10**5: wrong}}), 413)[1]
    body_limit.check_key_lengths(json.dumps({"a\\": letter * 1000, "b": 1}).encode())


def test_memory_goes_back_to_the_system_after_a_large_request_only(client, monkeypatch):
    returns = []
    monkeypatch.setattr(admission, "return_to_system", lambda: returns.append(1))
    send(client, WRONG_LENGTH)
    assert not returns
    send(client, *[WRONG_LENGTH] * 40)
    assert returns == [1]


def test_a_long_text_part_is_told_to_come_as_a_file(client):
    form = {"name": "mine", "frequency_hz": 50, "dynamics": "{" + " " * 2**20 + "}"}
    reply = client.post("/v1/grids", data=form, files={"file": TRIANGLE})
    assert "-F dynamics=@dynamics.json" in refusal(reply, 400)[1]
    files = {"file": TRIANGLE, "dynamics": form.pop("dynamics").encode()}
    assert client.post("/v1/grids", data=form, files=files).status_code == 201
