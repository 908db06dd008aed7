"""Runs that would train a wrong model are refused, and sound ones are not."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from grid_cases.importers import samples as cases
from grid_cases.recordings.samples import (
    EVENTS,
    TIME_S,
    assert_run,
    fault,
    many_runs,
    noisy,
    npz,
    one_run,
    read,
    refusal,
    ring,
    simulated,
    simulator,
    step,
    table,
    trip,
)
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.elements import Branch
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.recordings.reading import read_dataset, read_upload
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines


def refused(happened, listed, grid=None, noise_pu=0.0):
    return refusal(one_run(table(noisy(simulated(happened), noise_pu)), listed), grid)


def edited_grid(old, new):
    assert old in simulator.case_file()
    return import_grid(
        "other", simulator.case_file().replace(old, new).encode(), frequency_hz=50, load_break_pu=0
    )


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    events=st.sampled_from([EVENTS, [trip(1)], [step(2)], [fault(1, x_pu=0.4)]]),
    noise_pu=st.sampled_from([1e-6, 1e-5, 1e-4, 1e-3, 5e-3]),
    seed=st.integers(0, 1000),
)
def test_noise_is_accepted_and_estimated(events, noise_pu, seed):
    v = noisy(simulated(events), noise_pu, seed)
    dataset = read_dataset(one_run(table(v), events), ring())
    assert dataset.noise_pu == pytest.approx(noise_pu, rel=0.2)
    np.testing.assert_allclose(dataset.runs[0].voltages, v, rtol=0, atol=1e-7)


@pytest.mark.parametrize("decimals", [4, 6])
def test_a_clean_files_noise_is_its_rounding(decimals):
    titles, *rows = table()
    rows = [[f"{float(cell):.{decimals}f}" for cell in row] for row in rows]
    noise_pu = read_dataset(one_run([titles, *rows]), ring()).noise_pu
    assert noise_pu == pytest.approx(0.1**decimals / np.sqrt(12), rel=0.1)


def test_coarse_sampling_is_not_taken_for_noise():
    time_s = np.arange(30) / 5
    events = [trip(1, at_s=0.1)]
    dataset = read_dataset(one_run(table(simulated(events, time_s), time_s), events), ring())
    assert dataset.noise_pu < 1e-8


@pytest.mark.parametrize("noise_pu", [0, 1e-4, 1e-3])
def test_a_missing_load_step_is_placed_and_sized(noise_pu):
    found = refused([step(5, dp_mw=25.0, at_s=0.41)], [], noise_pu=noise_pu)
    assert found.startswith("run.csv: the load equations do not hold from 0.4")
    p_mw, q_mvar = re.search(r"bus 5 draws (\S+) MW and (\S+) Mvar more", found).groups()
    assert (float(p_mw), float(q_mvar)) == pytest.approx((25, 4), abs=0.01 + 2000 * noise_pu)
    assert "an event at or near bus 5 is missing" in found


def test_an_error_below_the_noise_of_one_frame_is_found_by_its_mean():
    """It moves bus 5 by about three standard deviations."""
    listed = [step(5, dp_mw=12.0) | {"dq_mvar": 10.0}]
    assert "bus 5 draws" in refused([step(5)], listed, noise_pu=1e-3)


@pytest.mark.parametrize(
    ("happened", "listed", "messages"),
    [
        (EVENTS, EVENTS[:1], ["from 0.34 s (row 19) to 1.2 s (row 62)", "with branch 3 open"]),
        ([trip(3)], [trip(3, at_s=0.23)], ["at 0.22 s (row 13)", "it happened earlier"]),
        ([trip(3)], [trip(3, at_s=0.15)], ["from 0.16 s (row 10) to 0.2 s", "later, or never"]),
        ([fault(5)], [fault(5, clear_s=0.37)], ["event at 0.37 s: it happened earlier"]),
        ([fault(5)], [fault(5, x_pu=0.9)], ["bus 5 draws", "size of the event at 0.21 s"]),
        ([fault(5)], [fault(5, x_pu=0.0)], ["bus 5 should be shorted and is at 0.9"]),
        ([step(2)], [], ["at 0.22 s (row 13), before any listed event"]),
        ([step(2)], [step(2, at_s=0.31)], ["at 0.22 s (row 13), before any listed event"]),
        ([step(2)], [step(2, at_s=0.19)], ["bus 2 jumps", "between 0.2 s (row 12) and 0.22 s"]),
        ([trip(3), step(2, at_s=0.61)], [trip(3)], ["bus 2 jumps", "and 0.62 s (row 33)"]),
        ([trip(3)], [trip(30)], ["events.json['run.csv'][0].branch", "no branch '30'"]),
    ],
)
def test_a_missing_or_wrong_event_is_named(happened, listed, messages):
    found = refused(happened, listed)
    assert [message for message in messages if message not in found] == []


def test_the_other_runs_show_a_wrong_load_step_at_a_source():
    others = [[fault(bus)] for bus in range(1, 7)]
    assert len(read_upload(many_runs([*others, [step(2)]]), ring()).runs) == 7
    found = refusal(many_runs([*others, [step(2)]], [*others, [step(2, dp_mw=-12.0)]]))
    assert found.startswith("run_6.csv: by the events listed at 0.21 s")
    assert "source at bus 2" in found


@pytest.mark.parametrize("noise_pu", [0, 1e-4])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("5 1 60.0 15.0", "5 1 66.0 15.0", "bus 5 draws -"),
        ("0.012 0.1 0.05", "0.012 0.11 0.05", "Likely this is another grid"),
        ("2 70.0 0", "2 75.0 0", "the generators' set points differ"),
    ],
)
def test_another_grid_is_refused(old, new, cause, noise_pu):
    found = refused(EVENTS, EVENTS, edited_grid(old, new), noise_pu)
    assert "does not start at the operating point of grid 'other'" in found
    assert cause in found


@pytest.mark.parametrize("noise_pu", [0, 1e-3])
def test_another_load_model_is_refused(noise_pu):
    grid, none = ring(), np.zeros(6, dtype=complex)
    impedances = Loads(none, none, grid.loads.power_pu / np.abs(grid.operating_point) ** 2)
    found = refused(EVENTS, EVENTS, replace(grid, loads=impedances), noise_pu)
    assert "as constant power: import the grid again with load_model=power." in found
    assert "from 0.22 s (row 13)" in found


def ring_with(**options):
    return import_grid("ring", simulator.case_file().encode(), frequency_hz=50, **options)


def held_sources(grid, events):
    """A table of a run whose sources are ideal, so that only the loads decide the voltages."""
    v = np.tile(grid.operating_point, (len(TIME_S), 1))
    scenario = Scenario(events=TypeAdapter(tuple[Event, ...]).validate_python(events))
    for network in build_timelines(grid, [scenario], np.inf)[0].networks[1:]:
        y, loads, now = network.admittance.toarray(), network.loads, grid.operating_point.copy()
        for _ in range(100):
            drawn = np.conj(loads.consumption_pu(np.abs(now))) / np.abs(now) ** 2
            now[3:] = np.linalg.solve((y + np.diag(drawn))[3:, 3:], -y[3:, :3] @ now[:3])
        v[network.start_s <= TIME_S] = now
    return table(v)


PSSE = '{"p": {"current": 1}, "q": {"impedance": 1}}'


@pytest.mark.parametrize(
    ("events", "options", "advice"),
    [
        (EVENTS, {"load_model": "impedance"}, "load_model=impedance."),
        ([step(5, dp_mw=40.0)], {"load_model": "impedance"}, "load_model=impedance."),
        ([fault(5, x_pu=0.05)], {"load_model": "current"}, "load_model=current."),
        (
            [fault(5, x_pu=0.05)],
            {"load_model": "current", "load_break_pu": 0},
            "load_model=current and load_break_pu=0.",
        ),
        (EVENTS, {"load_model": PSSE}, f"load_model={PSSE}."),
    ],
)
def test_the_load_model_that_is_advised_ends_the_refusal(events, options, advice):
    upload = one_run(held_sources(ring_with(**options), events), events)
    assert refusal(upload, ring_with()).endswith(f"import the grid again with {advice}")
    assert len(read_upload(upload, ring_with(**options)).runs) == 1


@pytest.mark.parametrize("x_pu", [1.0, 0.05])
def test_unusual_shares_point_to_the_load_model(x_pu):
    events = [fault(5, x_pu=x_pu)]
    grid = ring_with(load_model={"p": {"power": 0.4, "current": 0.6}})
    found = refusal(one_run(held_sources(grid, events), events), ring_with())
    assert "imported with the simulator's load_model" in found


def test_a_load_step_that_is_an_impedance_is_named():
    grid = ring_with(load_model="impedance")
    admittance_pu = (0.4 - 0.04j) / abs(grid.operating_point[4]) ** 2
    shunt = fault(5, x_pu=(1 / admittance_pu).imag, clear_s=9) | {"r_pu": (1 / admittance_pu).real}
    found = refusal(one_run(held_sources(grid, [shunt]), [step(5, dp_mw=40.0)]), grid)
    assert "as constant impedance, the load steps too. A load_step is constant power" in found


def test_another_load_break_is_named():
    grid = replace(ring(), loads=replace(ring().loads, break_pu=0.95))
    assert "fit load_break_pu=0, and the grid has 0.95" in refused(EVENTS, EVENTS, grid)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v: 220 * v, "220 times the grid's: they must be in per unit"),
        (np.conj, "opposite sign"),
        (lambda v: np.abs(v) * np.exp(1j * np.radians(np.angle(v))), "are in radians, but"),
        (lambda v: v[:, [0, 1, 2, 4, 3, 5]], "columns are mislabelled"),
        (lambda v: v * np.exp(-1j * np.angle(v[:, :1])), "angles are relative to that bus"),
        (lambda v: v * np.exp(10j * TIME_S[:, None]), "check the grid's frequency_hz"),
        (lambda v: v * (1 + 0.01 * (TIME_S == 0.8))[:, None], "at 0.8 s (row 42)"),
        (lambda v: noisy(v, 0.05), "too much to check"),
    ],
)
def test_voltages_that_mean_something_else_are_refused(change, message):
    assert message in refusal(one_run(table(change(simulated()))))


def test_a_run_that_starts_in_mid_swing_is_refused():
    v = simulated([fault(5, at_s=0.01, clear_s=0.11)], TIME_S + 0.2)
    assert "starts in mid-swing" in refusal(one_run(table(v), []))


def test_a_moving_infinite_bus_is_refused():
    grid = replace(ring(), sources=ring().sources[1:], slacks=("1",))
    assert "bus 1 is an infinite bus in the grid, but moves" in refused(EVENTS, EVENTS, grid)


def test_a_phase_error_within_a_stated_tolerance_is_taken_out():
    rows = table(simulated() * [1, 1, 1, np.exp(0.001j), 1, 1])
    assert "raise tolerance_pu" in refusal(one_run(rows))
    run, report = read(rows, tolerance_pu=2e-3)
    np.testing.assert_allclose(run.voltages, simulated(), atol=1e-6)
    assert "Errors of up to 0.002 pu" in report
    assert refusal(one_run(rows), tolerance_pu=float("nan")).startswith("tolerance_pu")


@pytest.mark.parametrize("event", [trip(3, at_s=0.2), step(2, at_s=0.2)], ids=["load", "source"])
@pytest.mark.parametrize("noise_pu", [0, 1e-4])
@pytest.mark.parametrize("written", ["after", "before", "both"])
def test_at_an_events_time_only_the_state_after_it_is_kept(event, noise_pu, written):
    v = noisy(simulated([event]), noise_pu)
    rows, before = table(v), table(noisy(simulated([]), noise_pu, seed=1))[11]
    rows[11:12] = {"after": [rows[11]], "before": [before], "both": [before, rows[11]]}[written]
    run, _ = read(rows, [event])
    kept = (TIME_S != 0.2) | (written != "before")
    np.testing.assert_array_equal(run.time_s, TIME_S[kept])
    np.testing.assert_allclose(run.voltages, v[kept], rtol=0, atol=1e-7)


def test_two_differing_rows_need_an_event():
    rows = table()
    rows[40][0] = rows[41][0]
    assert "rows 41 and 42 are both at 0.8 s" in refusal(one_run(rows))


@pytest.mark.parametrize("frame", [10, 11])
@pytest.mark.parametrize("events", [EVENTS, [fault(2)]], ids=["load", "source"])
def test_a_frame_interpolated_across_an_event_is_dropped(frame, events):
    v = simulated(events)
    v[frame] += 0.2 * (v[21 - frame] - v[frame])
    run, report = read(table(v), events)
    np.testing.assert_array_equal(run.time_s, np.delete(TIME_S, frame))
    assert f"a blend of both, are dropped: {frame + 2}." in report


def test_a_run_resampled_at_a_finer_step_loses_only_the_frames_around_its_event():
    events, time_s = [step(5)], np.arange(241) / 200
    v = np.column_stack([np.interp(time_s, TIME_S, bus) for bus in simulated(events).T])
    run, _ = read(table(v, time_s), events)
    assert np.setdiff1d(time_s, run.time_s).tolist() == [0.205, 0.21, 0.215]


def test_an_event_at_the_first_row():
    events = [trip(3, at_s=0.0)]
    titles, after, *later = table(simulated(events))
    before = table()[1]
    assert_run(read([titles, before, after, *later], events)[0], events)
    run, _ = read([titles, before, *later], events)
    assert (run.time_s[0], run.events[0].at_s) == (0, 1e-5)
    np.testing.assert_allclose(run.voltages[0], ring().operating_point, atol=1e-7)
    assert "Record from before the event" in refusal(one_run([titles, after, *later], events))


def test_a_dead_bus_may_be_blank():
    grid = ring()
    spur = replace(
        grid,
        bus_ids=(*grid.bus_ids, "7"),
        bus_rows={**grid.bus_rows, "7": 6},
        branches=(*grid.branches, Branch.series("9", "6", "7", 0.1j)),
        shunts_pu=np.r_[grid.shunts_pu, 0],
        loads=Loads.constant_power(np.r_[grid.loads.power_pu, 0], 0),
        operating_point=grid.operating_point[[0, 1, 2, 3, 4, 5, 5]],
    )
    titles, *rows = table()
    rows = [row + ([row[6], row[12]] if float(row[0]) < 0.5 else ["", ""]) for row in rows]
    run, _ = read([[*titles, "vm_pu_7", "va_degree_7"], *rows], [*EVENTS, trip(9, 0.5)], spur)
    np.testing.assert_allclose(run.voltages[:, 6], simulated()[:, 5] * (TIME_S < 0.5), atol=1e-7)


def test_a_run_ends_where_the_grid_splits():
    run, report = read(table(simulated([trip(1)])), [trip(1), trip(6, at_s=0.9)])
    assert_run(run, [trip(1)], TIME_S[:45])
    assert "Cut at 0.9 s" in report


@pytest.mark.parametrize(("clear_s", "unseen"), [(0.215, True), (0.22, True), (0.225, False)])
def test_a_fault_between_two_frames_is_reported(clear_s, unseen):
    events = [fault(5, at_s=0.21, clear_s=clear_s)]
    _, report = read(table(simulated(events)), events)
    note = f"between its changes at 0.21 s and {clear_s} s, so training uses the run only up to"
    assert (note in report) == unseen


def test_events_that_leave_a_lossless_grid_in_resonance_are_refused():
    lines = [cases.branch(1, 2, x=0.5), cases.branch(1, 2, x=0.0625)]
    grid = cases.read(
        cases.case([cases.bus(1, 3), cases.bus(2, bs=200)], None, lines), frequency_hz=50
    )
    at_rest = np.tile(grid.operating_point, (len(TIME_S), 1))
    upload = npz(voltages=at_rest, time_s=TIME_S, bus_ids=[1, 2], events=json.dumps([[trip(2)]]))
    assert "the load equations do not hold from 0.22 s" in refusal(upload, grid)


def test_the_message_says_which_other_runs_fail():
    found = refusal(many_runs([[trip(1)], [trip(2)], [trip(3)]], [[], [trip(2)], []]))
    assert found.startswith("run_0.csv: ")
    assert found.endswith("Of 3 runs checked, these fail too: run_2.csv.")
