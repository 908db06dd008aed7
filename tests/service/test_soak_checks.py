"""Each check of `benchmarks.soak` fails on the fault that it is for."""

import os

import httpx
import numpy as np
import pytest
from benchmarks.soak.ledger import Ledger, Question
from benchmarks.soak.load import Load
from benchmarks.soak.monitor import ResourceMonitor, faults_seen_by
from benchmarks.soak.questions import FLEET, RETRAINED, ROLLOUTS
from benchmarks.speed.harness.client import JSON, NPZ, trip

BODY = {"model": RETRAINED, "t_end_s": 0.5, "scenarios": [{"events": [trip("7", 0.1)]}]}


@pytest.fixture
def load(client):
    return Load(client.base_url, Ledger(), 0)


@pytest.mark.parametrize("accept", [JSON, NPZ])
def test_an_answer_from_other_weights_than_it_names_is_a_fault(client, services, load, accept):
    question, models = Question("single", ROLLOUTS, BODY, accept), services.models
    assert load.ask(client, question) == f"{RETRAINED}@1"
    assert (load.ledger.compare_with_idle(client), load.ledger.faults) == (1, [])

    other = models.resolve(FLEET)
    promoted = str(models.add(RETRAINED, models.load(other), models.card(other)))
    old = question.ask(client).content
    for encoding in "utf-8", "utf-32-le":  # in JSON, and in an npz
        old = old.replace(f"{RETRAINED}@1".encode(encoding), promoted.encode(encoding))
    load.ledger.keep(question, promoted, httpx.Response(200, content=old))
    load.ledger.compare_with_idle(client)
    assert load.ledger.faults == [f"single: 1 answers differ from the idle ones of {promoted}."]


def test_an_answer_from_before_a_promotion_is_a_fault(client, load):
    load.last_promoted = 2
    load.ask(client, Question("single", ROLLOUTS, BODY))
    assert load.ledger.faults == [f"{RETRAINED}@1 answered after version 2 was promoted."]


@pytest.mark.parametrize(
    ("status", "overloaded", "faults"), [(503, True, 0), (503, False, 1), (500, True, 1)]
)
def test_only_a_503_under_overload_is_excused(status, overloaded, faults):
    ledger = Ledger()
    ledger.expect("single", httpx.Response(status, headers={"Retry-After": "1"}), 200, overloaded)
    assert len(ledger.faults) == faults


def test_a_load_with_no_promotion_and_no_overload_has_shown_nothing():
    assert len(Ledger().not_shown()) == 2


def test_a_500_that_no_client_saw_is_found_in_the_metrics_and_the_log(client, data_dir):
    client.get("/v1/grids/ieee14")
    assert faults_seen_by(client.get("/metrics").text, '{"level": "info"}') == []
    (data_dir / "grids/damaged").mkdir(parents=True)
    client.get("/v1/grids/damaged")
    counted, *logged = faults_seen_by(client.get("/metrics").text, '{"level": "error"}\nTraceback')
    assert ("'500'" in counted, len(logged)) == (True, 2)


@pytest.mark.parametrize(
    ("leaked_mb", "last_burst_mb", "leaked_files", "faults"),
    [(0, 0, 0, []), (120, 0, 0, ["Median", "Peak"]), (0, 100, 0, ["Peak"]), (0, 0, 40, ["The"])],
)
def test_growth_after_the_first_quarter_is_a_fault(leaked_mb, last_burst_mb, leaked_files, faults):
    monitor, share = ResourceMonitor(os.getpid()), np.linspace(0, 1, 400)
    resident_mb = 500 + 300 * np.minimum(4 * share, 1) + leaked_mb * share
    resident_mb[-10] += last_burst_mb
    monitor.resident_mb, monitor.open_files = list(resident_mb), list(60 + leaked_files * share)
    assert [fault.split()[0] for fault in monitor.faults()] == faults
