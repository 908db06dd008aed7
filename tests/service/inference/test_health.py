"""Readiness, a full queue, and clients that hang up."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager

import pytest

from service.api.calls import MODEL, send
from voltfold.grid_cases.errors import InputError
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.service.inference import workers as inference
from voltfold.service.inference.workers import Worker, Workers

PATIENCE_S = 120


@contextmanager
def busy(services):
    """One thread, taken."""
    services.workers.cpu = worker = Worker("cpu", 1)
    release = threading.Event()
    worker.submit(lambda: release.wait(PATIENCE_S))
    try:
        yield worker
    finally:
        release.set()


def test_a_server_is_alive_before_it_is_ready(client, services):
    assert client.get("/healthz").json() == {"status": "alive"}
    waiting = client.get("/readyz")
    assert (waiting.status_code, waiting.headers["retry-after"]) == (503, "1")
    services.warm_up()
    assert client.get("/readyz").json() == {"status": "ready", "devices": ["cpu"]}


def test_a_full_queue_answers_503_and_then_recovers(client, services, set_limits):
    set_limits(queued_requests=3)
    with busy(services) as worker:
        waiting = [worker.submit(int) for _ in range(2)]
        reply = send(client, {})
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert reply.headers["content-type"] == "application/problem+json"
        assert "VOLTFOLD_MAX_QUEUED_REQUESTS" in reply.json()["detail"]
        assert client.get("/healthz").status_code == 200
        assert 'voltfold_queue_depth{device="cpu"} 2.0' in client.get("/metrics").text
    waiting[-1].result(PATIENCE_S)
    assert send(client, {}).status_code == 200


def test_a_waiting_request_is_dropped_when_its_client_hangs_up(app, services):
    body = json.dumps({"model": MODEL, "scenarios": [{"start": "nearest"}]}).encode()
    incoming = iter([{"type": "http.request", "body": body}, {"type": "http.disconnect"}])
    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/v1/rollouts", "query_string": b""}
    sent = []

    async def receive():
        return next(incoming)

    async def record(message):
        sent.append(message)

    with busy(services) as worker:
        asyncio.run(app(scope | {"headers": headers}, receive, record))
        assert (sent[0]["status"], worker.waiting) == (499, 0)


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(InputError, match=r"device: there is no 'cuda:99'.*cpu"):
        Workers("cuda:99")


def test_a_model_that_fails_its_first_rollout_leaves_the_others_served(
    client, services, monkeypatch, caplog
):
    plan = Surrogate.plan
    monkeypatch.setattr(
        Surrogate, "plan", lambda model, *given: 1 / 0 if model.encoder else plan(model, *given)
    )
    services.warm_up()
    assert client.get("/readyz").status_code == 200
    assert "The model ieee14-fleet fails" in caplog.text
    assert [send(client, {}, model=m).status_code for m in ("ieee14-fleet", "rts96")] == [500, 200]


def test_a_spare_thread_passes_slow_work_and_otherwise_waits_for_a_core(monkeypatch):
    monkeypatch.setattr(inference, "core_count", lambda: 1)
    release, worker = threading.Event(), Worker("cpu", 2)
    slow = worker.submit(lambda: release.wait(PATIENCE_S))
    assert worker.submit(int).result(PATIENCE_S) == 0
    monkeypatch.setattr(inference, "CORE_WAIT_S", PATIENCE_S)
    release.set()
    assert slow.result(PATIENCE_S)
    running = []

    def alone():
        running.append(None)
        time.sleep(0.001)  # lets the other thread in, if it may
        return running.pop() is None and not running

    assert all(future.result(PATIENCE_S) for future in [worker.submit(alone) for _ in range(20)])
    worker.close()
