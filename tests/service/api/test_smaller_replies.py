"""Replies with chosen buses, and in single precision, beside the whole reply."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from service.api.calls import (
    MODEL,
    NPZ,
    NUDGE,
    as_json,
    as_npz,
    complex_of,
    event,
    islanding,
    refusal,
    send,
    with_events,
)
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.service.inference import batch_policy
from voltfold.service.inference.batch_policy import (
    POLICIES,
    BatchPolicy,
    memory_bytes,
    slices_ahead,
)
from voltfold.service.inference.requests import InferenceRequest

OUTPUTS = ["polar", "sources", "units", "branches"]
BY_BUS = "voltages", "vm_pu", "va_degree", "dead_buses", "bus_ids"
BUS_14_DIES = with_events(event("trip_branch", branch="17"), event("trip_branch", branch="20"))
SCENARIOS = NUDGE, with_events(*islanding()), BUS_14_DIES
GRID = BUILTIN_GRIDS[MODEL]()


@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    buses=st.lists(st.integers(1, 14), max_size=4),
    precision=st.sampled_from(["double", "single"]),
    target=st.sampled_from([{"model": MODEL}, {"grid": MODEL}]),
    lanes=st.sampled_from([2, 64]),
)
def test_a_smaller_reply_is_the_whole_one_cut_and_rounded(
    client, monkeypatch, buses, precision, target, lanes
):
    monkeypatch.setitem(POLICIES, "compiled", BatchPolicy(1, 0, lanes))
    options = target | {"outputs": OUTPUTS, "t_end_s": 1}
    whole = as_npz(client, *SCENARIOS, **options)
    small = as_npz(client, *SCENARIOS, **options, buses=buses, precision=precision)
    assert small.keys() == whole.keys()
    assert small.pop("bus_ids").tolist() == [str(bus) for bus in buses]
    for name, found in small.items():
        expected = whole[name][..., [bus - 1 for bus in buses]] if name in BY_BUS else whole[name]
        if precision == "single" and expected.ndim == 3:
            expected = expected.astype("c8" if name == "voltages" else "f4")
        assert_array_equal(found, expected, err_msg=name, strict=True)


@pytest.mark.parametrize(("precision", "kind"), [("double", "c16"), ("single", "c8")])
@pytest.mark.parametrize("buses", [["9", "3"], []])
def test_json_has_the_same_voltages_and_all_dead_buses(client, buses, precision, kind):
    options = {"buses": buses, "precision": precision}
    reply, arrays = as_json(client, *SCENARIOS, **options), as_npz(client, *SCENARIOS, **options)
    assert (reply["bus_ids"], arrays["bus_ids"].dtype.kind) == (buses, "U")
    found = np.array([complex_of(each["voltages"]) for each in reply["rollouts"]], dtype=kind)
    assert_array_equal(found, arrays["voltages"], strict=True)
    assert reply["rollouts"][2]["dead_buses"] == ["14"]


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"buses": ["3", "99"]}, "buses[1]"),
        ({"buses": "3"}, "buses"),
        ({"buses": [None]}, "buses[0]"),
        ({"precision": "half"}, "precision"),
    ],
)
@pytest.mark.parametrize("count", [1, 2000])
def test_a_mistake_is_refused_by_its_field(client, options, field, count):
    assert refusal(send(client, *[{}] * count, **options))[0] == field


def test_the_limit_of_a_reply_counts_what_is_sent(client, set_limits):
    set_limits(npz_values=21 * 2 * 2)
    assert "choose buses" in refusal(send(client, {}, headers=NPZ), 413)[1]
    assert refusal(send(client, {}, headers=NPZ, buses=[1, 2, 3]), 413)
    assert as_npz(client, {}, buses=[1, 2])["voltages"].shape == (1, 21, 2)
    assert as_npz(client, {}, buses=[1, 2, 3, 4], precision="single")["voltages"].shape[2] == 4


@pytest.mark.parametrize(
    ("samples", "size", "ahead"), [(1e3, 64, 9), (3e4, 16, 9), (5e5, 8, 2), (4e6, 1, 2)]
)
def test_what_runs_at_once_is_bounded_however_little_is_sent(samples, size, ahead):
    request = InferenceRequest(scenarios=[{}] * 1000, dt_s=10 / samples, buses=["3"])
    slices = POLICIES["compiled"].slices(request, GRID, 8)
    assert [k for each in slices for k in each] == list(range(1000))
    assert (len(slices[0]), slices_ahead(request, GRID, slices, 8)) == (size, ahead)
    voltages_bytes = size * ahead * samples * 14 * 16
    assert voltages_bytes <= 8 * batch_policy.MOST_RUNNING_VALUES
    claimed = memory_bytes(request, GRID, as_npz=True, at_once=size * ahead)
    assert voltages_bytes < claimed < 1.5 * voltages_bytes
