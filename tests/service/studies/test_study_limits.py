"""A given limit replaces its default, and leaves the others."""

import pytest

from service.api.calls import refusal
from service.studies.study_calls import rows_of, run, submit

DEFAULTS = {
    "vm_min_pu": 0.8,
    "vm_max_pu": 1.2,
    "recovery_s": 2,
    "frequency_min_hz": 49,
    "frequency_max_hz": 51,
    "rocof_hz_per_s": 2,
}
SAG = {"events": [{"type": "load_step", "at_s": 0, "bus": "14", "dp_mw": 50, "dq_mvar": 35}]}
WITHOUT_VOLTAGES = {"vm_min_pu": None, "recovery_s": None}


@pytest.mark.parametrize(
    ("fields", "limits", "verdict"),
    [
        ({}, DEFAULTS, "insecure"),
        ({"limits": {}}, DEFAULTS, "insecure"),
        ({"limits": {"rocof_hz_per_s": 3}}, DEFAULTS | {"rocof_hz_per_s": 3}, "insecure"),
        ({"limits": WITHOUT_VOLTAGES}, DEFAULTS | WITHOUT_VOLTAGES, "secure"),
        ({"limits": {"vm_max_pu": 1.1}, "default_limits": False}, {"vm_max_pu": 1.1}, "secure"),
        ({"default_limits": False}, {}, "secure"),
    ],
)
def test_the_limits_that_apply(client, fields, limits, verdict):
    path = run(client, scenarios=[SAG], **fields)
    applied = {name: value for name, value in limits.items() if value is not None}
    assert client.get(path).json()["result"]["limits"] == applied
    assert rows_of(client, path)[0]["verdict"] == verdict


@pytest.mark.parametrize(
    ("name", "value", "default"),
    [("frequency_min_hz", 59, "frequency_max_hz of 51"), ("vm_max_pu", 0.7, "vm_min_pu of 0.8")],
)
def test_a_limit_that_leaves_no_room_beside_a_default_is_refused(client, name, value, default):
    field, detail = refusal(submit(client, limits={name: value}))
    assert (field, default in detail) == (f"limits.{name}", True)
