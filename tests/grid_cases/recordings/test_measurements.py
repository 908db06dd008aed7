"""Runs from a few imperfect instruments, from other dispatches, and from failed simulations."""

import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grid_cases.recordings.samples import (
    EVENTS,
    TIME_S,
    assert_run,
    columns,
    fault,
    many_runs,
    noisy,
    npz,
    one_run,
    polar,
    powers_mva,
    read,
    refusal,
    ring,
    simulated,
    simulator,
    step,
    table,
    terminals,
    text,
    trip,
    zipped,
)
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.completion import with_all_buses
from voltfold.grid_cases.recordings.frequency_offset import frequency_offset_hz
from voltfold.grid_cases.recordings.reading import read_dataset, read_upload
from voltfold.grid_cases.scenarios.events import TripBranch
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched

seeded = settings(max_examples=15, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("buses", [(1, 2, 3), (1, 2, 3, 5)])
def test_the_other_buses_follow_from_the_sources_in_kilovolts(buses):
    v = simulated()
    run, report = read(columns(buses=buses, vm_kv=220 * abs(v), va_degree=np.angle(v, deg=True)))
    assert_run(run)
    assert ("None is left over to check" in report) == (len(buses) == 3)


def test_one_more_bus_is_enough_to_find_a_wrong_event():
    rows = columns(buses=(1, 2, 3, 5), **polar(simulated([trip(3)])))
    assert "bus 5 draws" in refusal(one_run(rows, [trip(4)]))


def test_plain_arrays_are_completed_unless_a_source_is_missing():
    v, events = simulated([trip(3)]), [TripBranch(at_s=0.21, branch="3")]
    known = np.where(np.arange(6) < 3, v, np.nan)
    np.testing.assert_allclose(with_all_buses(ring(), TIME_S, known, events), v, atol=1e-9)
    known[:, 0] = np.nan
    assert np.isnan(with_all_buses(ring(), TIME_S, known, events)[:, 3:]).all()


@seeded
@given(
    offset_hz=st.sampled_from([0, 0.001, -0.01, 0.2]),
    gains=st.lists(st.sampled_from([1, 0.998, 1.01]), min_size=6, max_size=6),
    buses=st.sampled_from([(1, 2, 3), range(1, 7)]),
)
def test_a_frequency_offset_and_ratio_errors_are_taken_out(offset_hz, gains, buses):
    measured = simulated() * gains * np.exp(2j * np.pi * offset_hz * TIME_S + 1j)[:, None]
    run, report = read(columns(buses=buses, **polar(measured)))
    assert_run(run)
    assert ("frequency offset" in report) == bool(offset_hz)


def test_neither_noise_nor_a_disturbance_is_a_frequency_offset():
    assert frequency_offset_hz(TIME_S, noisy(simulated([]), 1e-3), 1e-3) == 0
    assert frequency_offset_hz(TIME_S, simulated([step(2)])) == 0


def test_a_large_error_of_a_magnitude_is_no_ratio_error():
    rows = table(simulated() * [1, 1, 1, 1.05, 1, 1])
    assert "bus 4 is 0.051 pu from it" in refusal(one_run(rows))


@pytest.mark.parametrize(("x_pu", "is_small"), [(30.0, True), (0.3, False)])
def test_a_run_may_start_in_a_small_swing(x_pu, is_small):
    earlier = fault(2, x_pu, at_s=0.01, clear_s=0.11) | {"r_pu": x_pu}
    v = simulated([earlier, trip(3, at_s=0.41)], TIME_S + 0.2)
    if is_small:
        run, report = read(table(v), [trip(3)])
        assert np.abs(v[0] - ring().operating_point).max() > 5e-4
        turn = run.voltages[0, 0] / v[0, 0]
        np.testing.assert_allclose(run.voltages, v * turn / abs(turn), atol=1e-7)
        assert "starts in a small swing" in report
    else:
        assert "mid-swing" in refusal(one_run(table(v), [trip(3)]))


def test_terminals_are_calibrated_and_need_no_load_model():
    grid = import_grid(
        "ring", simulator.case_file().encode(), frequency_hz=50, load_model="impedance"
    )
    events = [fault(5, x_pu=0.3)]
    v = simulated(events)
    mva = powers_mva(v, events)
    rows = terminals(v * 1.004, mva * [1.002, 0.99, 1.0])
    run, report = read(rows, events, grid)
    np.testing.assert_allclose(100 * run.powers_pu, mva, rtol=5e-4)
    np.testing.assert_allclose(run.voltages[:, :3], v[:, :3], atol=1e-7)
    assert "check the events and the grid's load_model" in report
    assert "load_model" not in read(rows, events)[1]


def test_runs_that_share_their_instruments_average_the_errors():
    runs, files = [[trip(branch)] for branch in range(1, 9)], {}
    true = [powers_mva(simulated(events), events) for events in runs]
    for k, (events, mva) in enumerate(zip(runs, true, strict=True)):
        files[f"{k}.csv"] = text(terminals(simulated(events), noisy(1.002 * mva, 0.5, seed=k)))
    found = read_dataset(zipped(files | {"events.json": json.dumps(runs)}), ring()).runs
    offsets = [(100 * run.powers_pu - mva).mean(0) for run, mva in zip(found, true, strict=True)]
    assert np.std(offsets) < 0.5 * 2**0.5 / 11**0.5 * 0.7  # of each run's 11 first frames alone


def test_a_terminals_frame_that_blends_an_events_sides_is_dropped():
    v, mva = simulated(), powers_mva(simulated())
    for signal in v, mva:
        signal[16] += 0.3 * (signal[17] - signal[16])
    np.testing.assert_array_equal(read(terminals(v, mva))[0].time_s, np.delete(TIME_S, 16))


def test_a_spike_in_a_power_is_dropped_and_an_impossible_last_value_is_refused():
    v, mva = simulated(), powers_mva(simulated())
    mva[[4, 40], 1] = 0
    run, report = read(terminals(v, mva))
    np.testing.assert_array_equal(run.time_s, np.delete(TIME_S, [4, 40]))
    assert "a spike in a power are dropped: 6, 42." in report
    mva[-1, 2] = 99999
    assert "(row 62) bus 3 has a voltage or a power" in refusal(one_run(terminals(v, mva)))


def test_powers_of_the_wrong_sign_are_dropped_if_the_voltages_will_do_and_else_refused():
    v, mva = simulated(), -powers_mva(simulated())
    run, report = read(terminals(v, mva))
    assert_run(run)
    assert (run.powers_pu, "The powers at bus 1, 2, 3 are not used" in report) == (None, True)
    assert "bus 2 starts at -70 MW" in refusal(one_run(terminals(v, mva, buses=[2])))


def test_an_npz_may_hold_terminals_in_kilovolts():
    v, mva = simulated()[:, 1:3], powers_mva(simulated())[:, 1:]
    arrays = {"time_s": TIME_S, "bus_ids": [2, 3], "events": json.dumps([EVENTS])}
    content = npz(voltages_kv=220 * v, p_mw=mva.real, q_mvar=mva.imag, **arrays)
    (run,) = read_dataset(content, ring()).runs
    np.testing.assert_allclose(run.voltages[:, 1:3], v, atol=1e-7)
    np.testing.assert_allclose(100 * run.powers_pu[:, 1:], mva, atol=1e-4)


@cache
def snapshots():
    """The example's runs start at `noon` of a grid with another dispatch."""
    grid = redispatched(ring(), Dispatch(load_scale=1.2, sources={"2": {"p_mw": 40}}))
    return grid, {"night": redispatched(ring(), Dispatch(load_scale=0.7)), "noon": ring()}


def at_snapshot(name):
    return one_run(table(), {"events": EVENTS, "snapshot": name})


@pytest.mark.parametrize("name", ["noon", "noon.m", "cases\\Noon.RAW"])
def test_a_run_is_checked_at_the_snapshot_that_it_names(name):
    grid, known = snapshots()
    arrays = {"time_s": TIME_S, "bus_ids": list("123456"), "events": json.dumps([EVENTS])}
    for source in at_snapshot(name), npz(voltages=simulated(), snapshots=[name], **arrays):
        (checked,) = read_upload(source, grid, snapshots=known).runs
        assert (checked.snapshot, checked.run.snapshot) == ("noon", ring())
        assert_run(checked.run)


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("night", ["operating point of snapshot 'night'", "first frame fits snapshot 'noon'."]),
        (None, ["another dispatch must name a stored snapshot", "fits snapshot 'noon'."]),
        ("peak", ["snapshot 'peak', which grid 'ring' lacks; it has night, noon"]),
        (3, ["['run.csv'].snapshot: must be the name"]),
    ],
)
def test_a_run_from_another_dispatch_than_it_names_is_refused(name, messages):
    grid, known = snapshots()
    found = refusal(at_snapshot(name), grid, snapshots=known)
    assert [message for message in messages if message not in found] == []


def test_failed_runs_are_left_out_on_request_unless_most_fail():
    runs = [[trip(1)], [trip(2)], [trip(3)], [trip(4)]]
    files = {f"{k}.csv": text(table(simulated(events))) for k, events in enumerate(runs)}
    collapsed = simulated(runs[1])
    collapsed[30:, 4] = 0
    files |= {"1.csv": text(table(collapsed)), "2.csv": "", "events.json": json.dumps(runs)}
    assert refusal(zipped(files)).endswith("these fail too: 2.csv.")
    upload = read_upload(zipped(files), ring(), leave_out_failed=True)
    assert [each.run.name for each in upload.runs] == ["0.csv", "3.csv"]
    assert upload.report[0].startswith("1.csv is left out: the load equations do not hold from 0.6")
    most = many_runs(runs[:3], [runs[0], [], []])
    assert "so none is left out" in refusal(most, leave_out_failed=True)
