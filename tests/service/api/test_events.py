"""Events, stops, trust and the extra outputs, checked by arithmetic on the returned voltages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from service.api.calls import (
    INSIDE,
    LOAD_ROWS,
    MODEL,
    NUDGE,
    SOURCE_ROWS,
    admittance,
    as_json,
    as_npz,
    complex_of,
    event,
    injection_pu,
    islanding,
    load_mismatch_pu,
    one,
    parts,
    with_events,
)
from voltfold.grid_cases.builtin.ieee14 import LINES

AT = 5  # the sample at 0.5 s, when events happen by default


@pytest.fixture(params=[{"model": MODEL}, {"grid": MODEL}], ids=["model", "simulator"])
def run(request, client):
    """The arrays of one scenario with these events."""

    def arrays(*events, **options):
        found = as_npz(client, with_events(*events), **request.param, **options)
        return {name: a[0] if a.shape[:1] == (1,) else a for name, a in found.items()}

    return arrays


def test_a_branch_is_out_from_its_trip_until_it_closes(run):
    events = event("close_branch", 1.05, branch="7"), event("trip_branch", branch=7)
    voltages = run(*events)["voltages"]
    for samples, y in ((np.r_[:AT, 11:21], admittance()), (np.r_[AT:11], admittance(7))):
        assert np.abs(load_mismatch_pu(voltages[samples], y)).max() <= 1e-10


def test_a_positive_load_step_is_more_consumption(run):
    voltages = run(event("load_step", bus="9", dp_mw=10, dq_mvar=-4))["voltages"]
    expected = np.zeros((21, len(LOAD_ROWS)), dtype=complex)
    expected[AT:, LOAD_ROWS.index(8)] = -0.1 + 0.04j
    assert_allclose(load_mismatch_pu(voltages, admittance()), expected, atol=1e-10)


def test_a_bolted_fault_rolls_through(run):
    arrays = run(event("fault", bus="4", clear_s=0.6))
    assert arrays["status"] == "ok"
    assert (arrays["voltages"][:, 3] == 0).tolist() == [k == AT for k in range(21)]
    assert arrays["load_break_at_s"] == 0.5
    assert not arrays["dead_buses"].any()
    assert np.abs(load_mismatch_pu(arrays["voltages"][AT + 1 :], admittance())).max() <= 1e-10


def test_a_fault_through_an_impedance_is_a_shunt(run):
    arrays = run(event("fault", bus="7", clear_s=0.7, r_pu=0.3, x_pu=0.8))
    y = admittance()
    y[6, 6] += 1 / (0.3 + 0.8j)
    assert np.abs(load_mismatch_pu(arrays["voltages"][AT : AT + 2], y)).max() <= 1e-10
    assert np.isnan(arrays["load_break_at_s"])


def test_a_tripped_source_gives_no_power_and_has_no_frequency(run):
    arrays = run(event("trip_source", bus="3"), outputs=["sources"])
    power = injection_pu(arrays["voltages"], admittance())[:, 2]
    assert_allclose(power[:AT].real, -0.942)
    assert_allclose(power[AT:], 0, atol=1e-10)
    assert_allclose(arrays["source_p_mw"][AT:, 1], 0, atol=1e-8)
    assert np.isnan(arrays["source_frequency_hz"][:, 1]).tolist() == [k >= AT for k in range(21)]


def test_a_source_settles_at_its_new_set_point(run):
    voltages = run(event("setpoint_step", bus="1", dp_mw=20), t_end_s=10)["voltages"]
    assert injection_pu(voltages[-1], admittance())[0].real == pytest.approx(2.52, abs=0.01)


def test_buses_without_supply_are_dead_and_the_rollout_goes_on(client):
    by_events = with_events(event("trip_branch", branch="17"), event("trip_branch", branch="20"))
    by_matrix = {"admittance": parts(admittance(17, 20))}
    for rollout, first in zip(
        as_json(client, by_events, by_matrix)["rollouts"], (AT, 0), strict=True
    ):
        assert (rollout["status"], rollout["dead_buses"]) == ("ok", ["14"])
        vm = np.abs(complex_of(rollout["voltages"]))
        assert (vm[:, 13] == 0).tolist() == [k >= first for k in range(21)]
        assert vm[:, :13].min() > 0.9


@pytest.mark.parametrize("target", [{}, {"grid": MODEL}], ids=["model", "simulator"])
@pytest.mark.parametrize(
    ("scenario", "status", "stopped_at_s", "words"),
    [
        (with_events(*islanding(0.55)), "islanded", 0.55, "bus 8"),
        ({"admittance": parts(admittance(8, 9, 16, 17))}, "islanded", 0, "bus 8"),
        (with_events(event("fault", 0.55, bus="1", clear_s=0.6)), "no_solution", 0.55, "ideal"),
    ],
)
def test_a_stop_is_explained_and_spares_the_others(
    client, target, scenario, status, stopped_at_s, words
):
    reply = as_json(client, scenario, NUDGE, outputs=["polar", "sources"], **target)
    stopped, other = reply["rollouts"]
    assert (stopped["status"], stopped["stopped_at_s"]) == (status, stopped_at_s)
    assert words in stopped["detail"]
    for series in (*stopped["voltages"].values(), *stopped["sources"].values()):
        for time_s, sample in zip(reply["time_s"], series, strict=True):
            assert {value is None for value in sample} == {time_s >= stopped_at_s}
    alone = one(client, NUDGE, **target)
    assert_allclose(complex_of(other["voltages"]), complex_of(alone["voltages"]), atol=1e-9)


def test_a_long_horizon_is_outside(client):
    trust = one(client, {}, t_end_s=500, dt_s=100)["trust"]
    assert trust["level"] == "outside"
    assert "500 s" in trust["reasons"][0]


def test_an_absurd_event_is_outside_and_names_source_signal_and_time(client):
    ordinary = with_events(event("load_step", bus="9", dp_mw=5))
    absurd = with_events(event("setpoint_step", bus="6", dp_mw=50_000))
    mild, wild = (rollout["trust"] for rollout in as_json(client, ordinary, absurd)["rollouts"])
    assert mild == INSIDE
    assert wild["level"] == "outside"
    for words in ("Source at bus 6", "active power", "at 0.5 s"):
        assert words in wild["reasons"][0]


def test_polar_voltages_flows_and_source_power_follow_from_the_voltages(run):
    arrays = run(event("trip_branch", branch="7"), outputs=["polar", "sources", "branches"])
    v = arrays["voltages"]
    assert_allclose(arrays["vm_pu"] * np.exp(1j * np.radians(arrays["va_degree"])), v)
    assert arrays["source_buses"].tolist() == ["1", "3", "6", "8"]
    injected = np.r_[injection_pu(v[:AT], admittance()), injection_pu(v[AT:], admittance(7))]
    reported = arrays["source_p_mw"] + 1j * arrays["source_q_mvar"]
    assert_allclose(reported, 100 * injected[:, SOURCE_ROWS], atol=1e-6)
    assert arrays["branch_ids"].tolist() == [str(k) for k in range(1, 21)]
    for k, (start, end, r, x) in enumerate(LINES):
        current = (v[:, start - 1] - v[:, end - 1]) / complex(r, x)
        current[AT:] *= k + 1 != 7
        for name, bus, sign in (("from", start, 1), ("to", end, -1)):
            flow = arrays[f"branch_p_{name}_mw"][:, k] + 1j * arrays[f"branch_q_{name}_mvar"][:, k]
            assert_allclose(flow, 100 * v[:, bus - 1] * np.conj(sign * current), atol=1e-8)


def test_a_source_frequency_is_the_rate_of_its_angle(run):
    arrays = run(event("trip_branch", 0, branch="1"), dt_s=0.005, outputs=["sources"])
    angle = np.unwrap(np.angle(arrays["voltages"][:, SOURCE_ROWS]), axis=0)
    expected_hz = 50 + np.gradient(angle, 0.005, axis=0, edge_order=2) / (2 * np.pi)
    assert np.ptp(expected_hz) > 0.1
    assert_allclose(arrays["source_frequency_hz"], expected_hz, atol=2e-3)
