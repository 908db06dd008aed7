"""The data directories in kept/, and what the release that wrote each one answered from it."""

import json
from pathlib import Path

import numpy as np
import pytest

KEPT = Path(__file__).parent / "kept"
LISTINGS = ("grids", "datasets", "models", "jobs", "schedules")
# Stored values come back as they were. A rollout may move with the integrator, by ten times the
# served engine's tolerance: this share of the furthest that any of its values moves in time.
STORED, ESTIMATED, SHARE_OF_MOVEMENT = 1e-12, 1e-4, 5e-3
_COMPUTED_FIELDS = ("model", "time_s", "rollouts", "status", "voltages", "states", "parameters")


def answers_of(name):
    return [json.loads(line) for line in (KEPT / name / "answers.jsonl").read_text().splitlines()]


def ask(client, question):
    """The status, and the reply without what describes the computation and not its result."""
    path, body = question["path"], question["body"]
    reply = client.get(path) if body is None else client.post(path, json=body)
    if "json" not in reply.headers["content-type"]:
        return reply.status_code, reply.text
    answer = reply.json()
    if body is not None and reply.is_success:
        answer = _results_in(answer)
        if "rollouts" in answer:
            answer["rollouts"] = [_results_in(rollout) for rollout in answer["rollouts"]]
    return reply.status_code, answer


def assert_as_recorded(answer, question):
    recorded, tolerance = question["answer"], STORED if question["body"] is None else ESTIMATED
    if "rollouts" in recorded:
        [rollout] = recorded["rollouts"]
        curves = rollout.get("states") or np.hstack(list(rollout["voltages"].values()))
        tolerance = SHARE_OF_MOVEMENT * np.ptp(curves, axis=0).max()
    _assert_holds(answer, recorded, tolerance, question["path"])


def _results_in(document):
    return {name: document[name] for name in _COMPUTED_FIELDS if name in document}


def _assert_holds(found, recorded, tolerance, where):
    """A later release may add fields, and migrate a document to its own format."""
    if isinstance(recorded, dict):
        for name in recorded.keys() - {"format_version"}:
            assert name in found, f"{where}.{name}"
            _assert_holds(found[name], recorded[name], tolerance, f"{where}.{name}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            _assert_holds(*pair, tolerance, f"{where}[{index}]")
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, abs=tolerance, rel=STORED), where
    else:
        assert found == recorded, where
