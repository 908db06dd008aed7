"""Requests as a client writes them, and IEEE 14 arithmetic that owes nothing to the service."""

import base64
import io
import struct

import numpy as np
import pytest

import small_grids
from voltfold.grid_cases.builtin.ieee14 import LINES, LOADS_PU

MODEL = "ieee14-droop"
NPZ = {"Accept": "application/x-npz"}
SOURCE_ROWS, LOAD_ROWS = [0, 2, 5, 7], [3, 4, 6, 8, 9, 10, 11, 12, 13]
INSIDE = {"level": "inside", "reasons": [], "error_estimate": pytest.approx(0.01, abs=0.005)}
NUDGE = {"voltages": {"3": {"vm_pu": 0.95, "va_degree": -12}}}


def send(client, *scenarios, headers=None, **options):
    """To the simulator if `grid` is given, else to the model."""
    body = {"t_end_s": 2, "dt_s": 0.1, "scenarios": scenarios} | options
    if "grid" in options:
        return client.post("/v1/simulations", json=body, headers=headers)
    return client.post("/v1/rollouts", json={"model": MODEL} | body, headers=headers)


def as_json(client, *scenarios, **options):
    reply = send(client, *scenarios, **options)
    assert reply.status_code == 200, reply.text
    return reply.json()


def one(client, scenario, **options):
    return as_json(client, scenario, **options)["rollouts"][0]


def as_npz(client, *scenarios, **options):
    reply = send(client, *scenarios, headers=NPZ, **options)
    assert (reply.status_code, reply.headers["content-type"]) == (200, NPZ["Accept"]), reply.text
    return dict(np.load(io.BytesIO(reply.content), allow_pickle=False))


def refusal(reply, status=422):
    """The field and the detail of a well-formed problem document."""
    assert reply.status_code == status, reply.text[:500]
    assert reply.headers["content-type"] == "application/problem+json"
    document = reply.json()
    assert (document["type"], document["status"]) == ("about:blank", status)
    assert document["title"]
    assert document["detail"].startswith(f"{document['field']}: ")
    return document["field"], document["detail"]


def event(kind, at_s=0.5, **fields):
    return {"type": kind, "at_s": at_s, **fields}


def islanding(at_s=0.5):
    return [each.model_dump() for each in small_grids.islanding(at_s)]


def with_events(*events):
    return {"events": events}


def parts(values):
    return {"re": values.real.tolist(), "im": values.imag.tolist()}


def packed(values):
    raw = b"".join(struct.pack("<2d", value.real, value.imag) for value in values)
    return {"complex128": base64.b64encode(raw).decode()}


def history_after(client, scenario):
    """Two seconds of the simulator, as a window."""
    voltages = one(client, scenario, grid=MODEL, dt_s=0.02)["voltages"]
    return {"time_s": [k / 50 for k in range(101)], "voltages": voltages}


def complex_of(parts):
    """A null becomes NaN."""
    return np.array(parts["re"], dtype=float) + 1j * np.array(parts["im"], dtype=float)


def admittance(*without):
    """Branches are counted from 1."""
    y = np.zeros((14, 14), dtype=complex)
    for number, (start, end, r, x) in enumerate(LINES, start=1):
        ends = np.ix_([start - 1, end - 1], [start - 1, end - 1])
        y[ends] += (number not in without) * np.array([[1, -1], [-1, 1]]) / complex(r, x)
    return y


def injection_pu(voltages, y):
    return voltages * np.conj(voltages @ y.T)


def load_mismatch_pu(voltages, y):
    loads = np.array([LOADS_PU.get(row + 1, 0) for row in LOAD_ROWS])
    return injection_pu(voltages, y)[..., LOAD_ROWS] + loads
