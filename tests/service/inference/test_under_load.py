"""Requests that are batched, sliced, refused, stalled and abandoned."""

import asyncio
import json
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from service.api.asgi import PATIENCE_S, Caller, until
from service.api.calls import (
    MODEL,
    NUDGE,
    admittance,
    as_json,
    as_npz,
    event,
    history_after,
    islanding,
    one,
    parts,
    refusal,
    send,
    with_events,
)
from voltfold.grid_cases.analysis.manifold import Manifold
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.models.grid.simulation.cpu import ordering
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.service.inference import batching, dispatcher
from voltfold.service.inference.batch_policy import POLICIES
from voltfold.service.inference.encoding import to_npz
from voltfold.service.limits import limits
from voltfold.service.registry.store import ModelStore

STARTS = [{"voltages": parts(v)} for v in Sampler(BUILTIN_GRIDS[MODEL](), 7).starts(20)]
VARIED = [
    {},
    *STARTS,
    NUDGE | with_events(event("trip_branch", 0, branch="7")),
    with_events(*islanding()),
    with_events(event("trip_branch", branch="17"), event("trip_branch", branch="20")),
    with_events(event("trip_source", bus="8")),
    with_events(event("setpoint_step", bus="6", dp_mw=5000)),
    {"voltages": {"3": {"vm_pu": 1.4, "va_degree": 100}}},
]
LARGE = {"scenarios": [NUDGE] * 3000, "dt_s": 0.01}


class Runs:
    """Watches the real engine, and can hold its runs or break one of them."""

    def __init__(self, monkeypatch):
        self.sizes, self.go, self.breaks_at = [], threading.Event(), None
        self.go.set()
        run = CompiledEngine.run

        def watched(engine, batch):
            if len(batch.time_s) > 1:
                go = self.go
                self.sizes.append(len(batch.timelines))
                if self.breaks_at and len(self.sizes) >= self.breaks_at:
                    raise MemoryError
                assert go.wait(PATIENCE_S)
            return run(engine, batch)

        monkeypatch.setattr(CompiledEngine, "run", watched)


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.setattr(batching, "SLOW_RUN_S", np.inf)
    runs = Runs(monkeypatch)
    yield runs
    runs.go.set()


@pytest.fixture
def slice_by(monkeypatch):
    def slice_by(scenarios):
        policy = replace(POLICIES["compiled"], slice_values=1, batched_values=0, lanes=scenarios)
        monkeypatch.setitem(POLICIES, "compiled", policy)

    return slice_by


async def behind_one(app, services, runs, requests):
    """Callers that have all arrived while an earlier request runs. `runs.go` lets that end."""
    await Caller(app, [{}]).ended()
    runs.sizes.clear()
    runs.go.clear()
    first = Caller(app, [{}])
    await until(lambda: runs.sizes)
    callers = [Caller(app, scenarios) for scenarios in requests]
    await until(lambda: services.workers.cpu.waiting == len(requests))
    return first, callers


def test_batched_requests_get_the_bytes_that_they_get_alone(app, services, runs):
    requests = [
        *([scenario] for scenario in VARIED),
        VARIED[:3],
        [{"admittance": parts(admittance(3))}],
    ]

    async def main():
        alone = [(await Caller(app, scenarios).ended()).content for scenarios in requests]
        _, callers = await behind_one(app, services, runs, requests)
        runs.go.set()
        assert [(await caller.ended()).content for caller in callers] == alone

    asyncio.run(main())
    assert runs.sizes[:2] == [1, sum(map(len, requests))]  # then the ensemble, for the severe ones
    assert services.budget.held_bytes == services.workers.cpu.load == 0


def test_a_batch_that_fails_halfway_is_run_again_with_whole_replies(
    app, services, runs, monkeypatch
):
    async def main():
        alone = (await Caller(app, [NUDGE]).ended()).content
        _, callers = await behind_one(app, services, runs, [[NUDGE]] * 2)
        calls = iter([to_npz, to_npz, None])  # the earlier request, then the batch's two
        monkeypatch.setattr(dispatcher, "to_npz", lambda result: next(calls, to_npz)(result))
        runs.go.set()
        assert [(await caller.ended()).content for caller in callers] == [alone] * 2

    asyncio.run(main())
    assert runs.sizes == [1, 2, 1, 1]


def test_fine_requests_do_not_batch_with_ordinary_ones(app, services, runs):
    async def main():
        alone = [await Caller(app, [NUDGE], fine=fine).ended() for fine in (False, True)]
        assert alone[0].content != alone[1].content
        _, ordinary = await behind_one(app, services, runs, [[NUDGE]])
        fine = Caller(app, [NUDGE], fine=True)
        await until(lambda: len(runs.sizes) == 2)
        runs.go.set()
        for caller, expected in zip((*ordinary, fine), alone, strict=True):
            assert (await caller.ended()).content == expected.content

    asyncio.run(main())
    assert runs.sizes == [1, 1, 1]


def test_a_mistake_or_a_hang_up_is_only_its_own_requests(app, services, runs):
    lost_move, no_branch = {"voltages": {"14": {"vm_pu": 0.9}}}, event("trip_branch", branch="99")
    requests = [[NUDGE], [{}, lost_move], [NUDGE], [with_events(no_branch)], [NUDGE], [NUDGE]]

    async def main():
        alone = (await Caller(app, [NUDGE]).ended()).content
        _, callers = await behind_one(app, services, runs, requests)
        callers[2].hang_up.set()
        await callers[2].ended()
        runs.go.set()
        assert [(await caller.ended()).status for caller in callers] == [
            200,
            422,
            499,
            422,
            200,
            200,
        ]
        assert [callers[k].content for k in (0, 4, 5)] == [alone] * 3
        assert json.loads(callers[1].content)["field"] == "scenarios[1].voltages"
        assert json.loads(callers[3].content)["field"] == "scenarios[0].events[0].branch"

    asyncio.run(main())
    assert sum(runs.sizes) == 1 + 3


def test_nobody_waits_for_a_slow_batched_run(app, services, runs, monkeypatch):
    async def main():
        slow, (waiting,) = await behind_one(app, services, runs, [[NUDGE]])
        held, runs.go = runs.go, threading.Event()
        runs.go.set()
        monkeypatch.setattr(batching, "SLOW_RUN_S", 0)
        try:
            assert (await Caller(app, [NUDGE]).ended()).content == (await waiting.ended()).content
            assert not slow.messages
        finally:
            held.set()
        assert (await slow.ended()).status == 200

    asyncio.run(main())


def test_another_process_promotes_and_deletes_with_effect_at_once(client, data_dir):
    other = ModelStore(data_dir)
    shipped = other.resolve(MODEL)
    second = other.add(MODEL, other.load(shipped), other.card(shipped))

    def answering(reference):
        return {as_json(client, {}, model=reference)["model"] for _ in range(2)}

    assert (answering(MODEL), answering(str(second))) == ({str(shipped)}, {str(second)})
    other.set_alias("production", second)
    assert answering(MODEL) == {str(second)}
    other.roll_back(MODEL)
    assert answering(MODEL) == {str(shipped)}
    other.delete(MODEL, 2)
    assert refusal(send(client, {}, model=str(second)), 404)[0] == "model"


@pytest.mark.parametrize("target", [{"model": MODEL}, {"grid": MODEL}])
def test_a_reply_in_slices_is_the_whole_one(client, slice_by, runs, target):
    options = target | {"outputs": ["polar", "sources", "branches"]}
    arrays, document = as_npz(client, *VARIED, **options), as_json(client, *VARIED, **options)
    slice_by(5)
    runs.sizes.clear()
    sliced = as_npz(client, *VARIED, **options)
    assert sorted(runs.sizes) == [2, 5, 5, 5, 5, 5]
    assert sliced.keys() == arrays.keys()
    for name, values in arrays.items():
        assert_array_equal(sliced[name], values, err_msg=name, strict=True)
    assert as_json(client, *VARIED, **options) == document


def test_a_history_in_one_slice_gives_parameters_for_all(client, slice_by):
    window = history_after(client, STARTS[0])
    scenarios = [{}, {}, {"parameters": {"3": {"k_p": 50}}}, {"history": window}, {}]
    whole = as_npz(client, *scenarios, model="ieee14-fleet")
    slice_by(2)
    sliced = as_npz(client, *scenarios, model="ieee14-fleet")
    assert np.isfinite(sliced["k_p"]).all(axis=1).tolist() == [False, False, False, True, False]
    assert "k_p of 50" in sliced["trust_reasons"][2]
    for name, values in whole.items():
        assert_array_equal(sliced[name], values, err_msg=name)


def test_a_mistake_in_the_last_slice_is_refused_before_the_first_runs(client, slice_by, runs):
    slice_by(2)
    for wrong, options in (
        ({"voltages": {"14": {"vm_pu": 0.9}}}, {}),
        (with_events(event("trip_source", bus="4")), {}),
        ({"admittance": parts(admittance(7))}, {"outputs": ["branches"]}),
    ):
        assert refusal(send(client, *STARTS, wrong, **options))[0].startswith("scenarios[20].")
    assert not runs.sizes


def test_a_matrix_that_the_engine_refuses_is_a_422_also_in_the_last_slice(
    client, slice_by, monkeypatch
):
    one(client, {})
    slice_by(2)
    monkeypatch.setattr(ordering, "MAX_UPDATES", 0)
    linked = {"admittance": parts(admittance() + 0.001j)}
    for scenario in (linked, linked | NUDGE | {"start": "nearest"}):
        field, detail = refusal(send(client, *[{}] * 30, scenario))
        assert (field, "non-zero entries" in detail) == ("scenarios[30].admittance", True)


def test_a_failure_midway_never_looks_like_a_whole_reply(app, services, runs):
    async def main():
        runs.breaks_at = services.workers.cpu.slices_at_once + 3
        caller = Caller(app, **LARGE)
        with pytest.raises(MemoryError):  # on which the server drops the connection
            await caller.ended()
        assert (caller.status, caller.is_complete) == (200, False)
        with pytest.raises(zipfile.BadZipFile):
            caller.arrays  # noqa: B018

    asyncio.run(main())
    assert services.budget.held_bytes == 0


def test_a_slow_reader_holds_up_only_its_own_work_and_a_hang_up_ends_it(app, services, runs):
    async def main():
        slow = Caller(app, **LARGE, most_messages=2)
        await until(lambda: len(slow.messages) == 2)
        assert (await Caller(app, [NUDGE]).ended()).status == 200
        slow.hang_up.set()
        assert not (await slow.ended()).is_complete

    asyncio.run(main())
    services.workers.close()
    assert len(runs.sizes) <= 1 + services.workers.cpu.slices_at_once + 2
    assert services.budget.held_bytes == 0


def test_a_hang_up_midway_is_counted_as_one(app, services):
    async def main():
        caller = Caller(app, **LARGE, most_messages=2)
        await until(lambda: len(caller.messages) == 2)
        caller.hang_up.set()
        await caller.ended()

    asyncio.run(main())
    labels = {"method": "POST", "route": "/v1/rollouts", "status": "499"}
    assert services.metrics.registry.get_sample_value("voltfold_requests_total", labels) == 1
    assert services.workers.cpu.load == 0


def test_a_request_resolves_its_model_once(client, services, monkeypatch):
    references, resolve = [], services.models.resolve
    monkeypatch.setattr(services.models, "resolve", lambda r: references.append(r) or resolve(r))
    for count in (1, 1, 100, 1000):  # batched twice, alone, and in slices
        assert len(as_npz(client, *[{}] * count)["status"]) == count
    assert references == [MODEL] * 4


def test_a_small_request_passes_a_large_one_that_fills_the_cores(app, services, monkeypatch):
    run, release, held = CompiledEngine.run, threading.Event(), []

    def slow_if_large(engine, batch):
        if len(batch.timelines) > 1:
            held.append(batch)
            release.wait(PATIENCE_S)
        return run(engine, batch)

    async def main():
        large = Caller(app, **LARGE)
        await until(lambda: len(held) == services.workers.cpu.slices_at_once)
        for _ in range(2):
            assert (await Caller(app, [NUDGE]).ended()).status == 200
        large.hang_up.set()
        assert (await large.ended()).status == 499

    monkeypatch.setattr(CompiledEngine, "run", slow_if_large)
    try:
        asyncio.run(main())
    finally:
        release.set()


def test_a_hang_up_stops_the_search_for_nearest_starts(app, services, monkeypatch):
    searches, nearest = [], Manifold.nearest
    monkeypatch.setattr(Manifold, "nearest", lambda *given: searches.append(1) or nearest(*given))

    async def main():
        caller = Caller(app, [NUDGE] * 5000, start="nearest")
        await until(lambda: searches)
        caller.hang_up.set()
        assert (await caller.ended()).status == 499

    asyncio.run(main())
    begun = len(searches)
    services.workers.close()  # waits for the threads
    assert len(searches) <= begun + 1 < 5000


def test_a_request_over_the_budget_runs_alone_and_small_ones_beside_it(app, services, set_limits):
    set_limits(in_flight_bytes="1MiB")

    async def main():
        first = Caller(app, **LARGE, most_messages=2)
        await until(lambda: len(first.messages) == 2)
        long_body, long_reply = Caller(app, STARTS * 100), Caller(app, [NUDGE] * 20, dt_s=0.001)
        for refused in (await long_body.ended(), await long_reply.ended()):
            assert refused.status == 503
            assert b"VOLTFOLD_MAX_IN_FLIGHT_BYTES" in refused.content
            assert (b"retry-after", b"1") in refused.messages[0]["headers"]
        assert not long_body.was_read
        assert (await Caller(app, [NUDGE]).ended()).status == 200
        first.hang_up.set()
        await first.ended()
        assert len((await Caller(app, STARTS * 100).ended()).arrays["voltages"]) == 2000

    asyncio.run(main())
    assert services.budget.held_bytes == 0


def test_a_full_queue_refuses_a_body_unread(app, services, runs):
    async def main():
        _, callers = await behind_one(
            app, services, runs, [[{}]] * (limits().queued_requests.most - 1)
        )
        refused = await Caller(app, [{}]).ended()
        assert (refused.status, refused.was_read) == (503, False)
        runs.go.set()
        assert {(await caller.ended()).status for caller in callers} == {200}

    asyncio.run(main())


def test_a_crowd_is_refused_at_once_though_none_of_it_has_reached_a_worker(app, set_limits):
    set_limits(queued_requests=3)

    async def main():
        crowd = [Caller(app, [{}]) for _ in range(10)]
        outcomes = [((await caller.ended()).status, caller.was_read) for caller in crowd]
        assert outcomes == [(200, True)] * 3 + [(503, False)] * 7
        assert (await Caller(app, [{}]).ended()).status == 200

    asyncio.run(main())


def test_sliced_requests_count_towards_the_queue_but_cannot_fill_it(app, services, set_limits):
    set_limits(queued_requests=4)

    async def main():
        slow = [Caller(app, [NUDGE] * 100, dt_s=0.01, most_messages=2) for _ in range(3)]
        await until(lambda: all(len(caller.messages) == 2 for caller in slow))
        assert (await Caller(app, [NUDGE] * 100, dt_s=0.01).ended()).status == 503
        assert (await Caller(app, [NUDGE]).ended()).status == 200
        for caller in slow:
            caller.hang_up.set()
            await caller.ended()

    asyncio.run(main())
    assert services.workers.cpu.load == 0


def test_a_stalled_client_loses_its_claim(app, services, set_limits):
    set_limits(client_pause_s=1)

    async def main():
        silent = await Caller(app, STARTS * 100, uploads=False).ended()
        assert (silent.status, json.loads(silent.content)["field"]) == (408, "body")
        assert b"VOLTFOLD_MAX_CLIENT_PAUSE_S" in silent.content
        deaf = await Caller(app, **LARGE, most_messages=2).ended()
        assert (deaf.status, deaf.is_complete) == (200, False)

    asyncio.run(main())
    assert services.budget.held_bytes == 0
