"""Verdicts without a job."""

import pytest

from service.studies.study_calls import rows_of, run

SCENARIOS = [
    {"events": [{"type": "trip_branch", "at_s": 0.5, "branch": "7"}]},
    {
        "name": "Far too much",
        "events": [{"type": "load_step", "at_s": 0, "bus": "14", "dp_mw": 5e3}],
    },
    {"dispatch": {"load_scale": 1.02}},
]


@pytest.mark.parametrize("subject", ["model", "grid"])
def test_the_rows_are_those_of_a_study(client, subject):
    asked = {"model": None, subject: "ieee14-droop", "t_end_s": 2, "scenarios": SCENARIOS}
    asked["limits"] = {"vm_min_pu": 0.85, "rocof_hz_per_s": None}
    reply = client.post("/v1/verdicts", json=asked).raise_for_status().json()
    path = run(client, **asked)
    assert reply["rows"] == sorted(rows_of(client, path), key=lambda row: row["scenario"])
    assert [row["verdict"] for row in reply["rows"][:2]] == ["secure", "insecure"]
    summary = client.get(path).json()["result"]
    assert all(reply[name] == summary[name] for name in ("model", "t_end_s", "limits", "measures"))


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"scenarios": []}, "scenarios"),
        ({"scenarios": [{}] * 33}, "scenarios"),
        ({"t_end_s": 121}, "t_end_s"),
        ({"t_end_s": 0.2}, "scenarios[0].events[0].at_s"),
        ({"critical_clearing": True}, "critical_clearing"),
        ({"monte_carlo": {"count": 10**6}}, "monte_carlo"),
        ({"grid": "ieee14"}, "model"),
    ],
)
def test_what_is_wrong_or_needs_a_job_is_refused(client, change, field):
    asked = {"model": "ieee14-droop", "scenarios": SCENARIOS} | change
    reply = client.post("/v1/verdicts", json=asked).json()
    assert (reply["status"], reply["field"]) == (422, field)
