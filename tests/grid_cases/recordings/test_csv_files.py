"""However a run is saved, it reads as the same run, or the message names the cause."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grid_cases.recordings.samples import (
    BUSES,
    EVENTS,
    TIME_S,
    TITLES,
    assert_run,
    one_run,
    read,
    refusal,
    simulated,
    step,
    table,
    text,
)
from voltfold.grid_cases.errors import InputError

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def with_times(title, cells):
    return [[first, *row[1:]] for first, row in zip([title, *cells], table(), strict=True)]


def with_cell(row, column, cell):
    """`row` counts from 1, like a message."""
    rows = table()
    rows[row - 1][TITLES.index(column)] = cell
    return rows


@seeded
@given(
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    order=st.permutations(range(len(TITLES))),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    above=st.sampled_from(["", "\ufeff", "sep=;\n", "Run 7, time 12:00\n\nBus 1;voltage\n"]),
    below=st.sampled_from(["", "\n\n", "End of data\n"]),
    decimal_comma=st.booleans(),
    quoted=st.booleans(),
    empty_columns=st.integers(0, 2),
    repeated=st.lists(st.integers(0, 61), max_size=3),
)
def test_any_mix_of_spreadsheet_habits_gives_the_same_run(
    separator, line_end, order, case, above, below, decimal_comma, quoted, empty_columns, repeated
):
    rows = [[case(row[i]) for i in order] + [""] * empty_columns for row in table()]
    for index in sorted(repeated, reverse=True):
        rows[index:index] = [rows[index], [""] * len(rows[index])]
    if decimal_comma:
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    if quoted or (decimal_comma and separator == ","):
        rows = [[f'"{cell}"' for cell in row] for row in rows]
    assert_run(read((above + text(rows, separator) + below).replace("\n", line_end))[0])


@pytest.mark.parametrize(
    ("time", "magnitude", "angle", "units"),
    [
        ("Time (s)", "Vm {} (p.u.)", "Va {} (°)", None),
        ("t", "Bus {} voltage", "Bus {} angle [deg]", None),
        ("# time_s", "V{}", "theta_0{}_degrees", None),
        ("time", "vm_{}", "va_{}", ["[s]", *["[pu]"] * 6, *["[deg]"] * 6]),
    ],
)
def test_columns_may_be_named_in_words(time, magnitude, angle, units):
    titles = [time, *(pattern.format(bus) for pattern in (magnitude, angle) for bus in BUSES)]
    assert_run(read([titles, *[units] * bool(units), *table()[1:]])[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_units_are_read_in_any_encoding_that_windows_saves(encoding):
    titles = ["Time (µs)", *(p.format(bus) for p in ("Vm {}", "Va {} (°)") for bus in BUSES)]
    rows = with_times("", [f"{1e6 * time:.0f}" for time in TIME_S])
    assert_run(read(text([titles, *rows[1:]], "\t").encode(encoding))[0])


def test_numpys_default_text_file_is_read():
    assert_run(read("# " + text(table(), " "))[0])


@pytest.mark.parametrize(
    ("first", "second", "parts"),
    [
        ("vm_pu", "va_radian", lambda v: (np.abs(v), np.angle(v))),
        ("vm_pu", "va_degree", lambda v: (np.abs(v), np.angle(v, deg=True) % 360)),
        ("vm_percent", "va_degree", lambda v: (100 * np.abs(v), np.angle(v, deg=True) + 720)),
        ("re_pu", "im_pu", lambda v: (v.real, v.imag)),
    ],
)
def test_units_follow_the_header(first, second, parts):
    titles = ["time_s", *(f"{q}_{bus}" for q in (first, second) for bus in BUSES)]
    numbers = np.column_stack([TIME_S, *parts(simulated())])
    assert_run(read([titles, *([f"{x:.10e}" for x in row] for row in numbers)])[0])


@seeded
@given(st.floats(-180, 180))
def test_a_constant_angle_offset_is_removed(degrees):
    run, _ = read(table(simulated() * np.exp(1j * np.radians(degrees))))
    assert np.abs(run.voltages - simulated()).max() < 2e-6


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S.%f%z",
        "%d.%m.%Y %H:%M:%S,%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d-%b-%y %H:%M:%S.%f",
        "%Y%m%dT%H%M%S.%f",
        "%H:%M:%S.%f",
        "%M:%S.%f",
    ],
)
@pytest.mark.parametrize("hour", [11, 23])
def test_timestamps_are_read_across_noon_and_midnight(spelling, hour):
    start = datetime(2024, 2, 1, hour, 59, 59, 500_000, UTC)
    cells = [(start + timedelta(seconds=t)).strftime(spelling) for t in TIME_S]
    assert_run(read(text(with_times("Timestamp", cells), ";"))[0])


def test_a_change_to_summer_time_is_no_jump():
    change = datetime(2024, 3, 31, 1, tzinfo=UTC)
    times = [change + timedelta(seconds=t - 0.5) for t in TIME_S]
    cells = [t.astimezone(timezone(timedelta(hours=1 + (t >= change)))).isoformat() for t in times]
    assert_run(read(with_times("time", cells))[0])


@pytest.mark.parametrize(
    ("title", "start", "per_second"),
    [("time_ms", 0, 1000), ("timestamp", 1709251199.37, 1), ("timestamp", 1709251199370, 1000)],
)
def test_milliseconds_and_epoch_times_give_seconds_from_zero(title, start, per_second):
    assert_run(read(with_times(title, [f"{start + per_second * t:.2f}" for t in TIME_S]))[0])


@pytest.mark.parametrize("start_s", [-1.0, -0.02, 0.06, 100.0, 1709251199.37])
@pytest.mark.parametrize("events", [EVENTS, [step(2)]], ids=["at a load", "at a source"])
@pytest.mark.parametrize("on_file_clock", [True, False])
def test_the_voltages_decide_which_clock_the_events_are_on(start_s, events, on_file_clock):
    listed = [
        {key: x + start_s * on_file_clock if key.endswith("_s") else x for key, x in event.items()}
        for event in events
    ]
    if min(event["at_s"] for event in listed) < 0:  # an event's time is never negative
        assert "at_s" in refusal(one_run(table(simulated(events), TIME_S + start_s), listed))
        return
    rows = table(simulated(events))
    for row, time_s in zip(rows[1:], TIME_S, strict=True):
        row[0] = f"{start_s + time_s:.2f}"
    run, report = read(rows, listed)
    assert_run(run, events)
    assert ("on the file's clock" if on_file_clock else "from the first row") in report


def test_a_clock_that_the_voltages_cannot_decide_is_refused():
    unseen = [{"type": "setpoint_step", "at_s": 0.7, "bus": "2", "dp_mw": 0.0}]
    rows = table(simulated([]), TIME_S + 0.5)
    assert "Let the clock start at 0" in refusal(one_run(rows, unseen))


def test_newest_first_is_turned_round():
    assert_run(read([TITLES, *table()[:0:-1]])[0])


@seeded
@given(
    lost=st.sets(st.integers(1, 60), max_size=20),
    mark=st.sampled_from(["", "NaN", "n/a", "#N/A", "-", "inf", "null", "9.9e37"]),
    column=st.integers(-1, len(TITLES) - 1),
)
def test_missing_frames_are_dropped_and_not_invented(lost, mark, column):
    rows = table()
    for frame in lost:
        rows[frame + 1] = [] if column < 0 else rows[frame + 1]
        rows[frame + 1][column : column + 1] = [mark] * (column >= 0)
    run, _ = read(rows)
    kept = [frame for frame in range(61) if frame not in lost]
    np.testing.assert_array_equal(run.time_s, TIME_S[kept])
    np.testing.assert_allclose(run.voltages, simulated()[kept], rtol=0, atol=2e-7)


def test_without_the_first_frame_the_events_keep_their_place():
    run, report = read(with_cell(2, "vm_pu_4", ""))
    assert (run.time_s[0], run.events[0].at_s, run.events[0].clear_s) == (0, 0.19, 0.31)
    np.testing.assert_allclose(run.voltages, simulated()[1:], rtol=0, atol=2e-7)
    assert "missing values are dropped: 2." in report


def test_uneven_steps_are_kept():
    time_s = np.r_[0, np.random.default_rng(0).uniform(0.001, 0.04, 70).cumsum()].round(6)
    assert_run(read(table(simulated(EVENTS, time_s), time_s))[0], EVENTS, time_s)


def test_other_columns_are_reported_and_not_mistaken_for_voltages():
    rows = [[*row, "1.5", "7"] for row in table()]
    rows[0][-2:] = "rotor_angle_degree_1", "omega_pu_2"
    run, report = read(rows)
    assert_run(run)
    assert "rotor_angle_degree_1, omega_pu_2 is not used" in report


def renamed(old, new):
    return [[title.replace(old, new) for title in TITLES], *table()[1:]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "", "is empty"),
        (lambda: text(table()).encode("utf-16-le"), "has no header"),
        (lambda: table()[:1], "no rows of numbers"),
        (lambda: [TITLES + [""] * 1000, *[["1"]] * 1000], "far fewer cells in its rows"),
        (lambda: table()[:6], "has 5 usable frames"),
        (lambda: [row[:9] for row in table()], "bus 3 of grid 'ring' is missing"),
        (lambda: [row[1:] for row in table()], "has no time column"),
        (lambda: renamed("_2", "_20"), "No use was found for 'vm_pu_20', 'va_degree_20'"),
        (lambda: renamed("vm_pu_2", "V1"), "both give the magnitude at bus 1"),
        (lambda: renamed("va_degree", "va"), "'va_1' does not say whether it is in degrees"),
        (lambda: renamed("vm_pu", "vm_kv"), "0.00455 times the grid's"),
        (lambda: renamed("degree", "radian"), "are in degrees, but the header says radians"),
        (lambda: [TITLES, ["s", *["pu"] * 6, *["rad"] * 6], *table()[1:]], "degree and radian"),
        (lambda: with_cell(9, "vm_pu_3", "1.0 pu"), "row 9, column 'vm_pu_3': '1.0 pu' is not"),
        (lambda: with_cell(9, "vm_pu_3", '"1,020.5"'), "'1,020.5' is not a number"),
        (lambda: with_cell(9, "vm_pu_3", '"1.02'), "never closed"),
        (lambda: with_cell(9, "time_s", "1.4"), "from 1.4 s in row 9 to 0.16 s in row 10"),
        (lambda: text(table()).replace(".", ","), "row 2 has 26 cells and the header has 13"),
        (lambda: [*table()[:9], *([*row[:-1], ""] for row in table()[9:])], "6 has no value in 53"),
        (lambda: with_times("time", [f"{1000 * t:g}" for t in TIME_S]), "name the column time_ms"),
        (lambda: with_times("time", [f"12:00:{t:04.1f}" for t in TIME_S]), "have lost decimals"),
        (lambda: with_times("time", [f"{t / 10}" for t in TIME_S]), "but has events from 0.21 s"),
        (lambda: [TITLES, *([f"{float(x):.2f}" for x in r] for r in table()[1:])], "to 0.01 pu"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(content, message):
    found = refusal(one_run(content()))
    assert found.startswith("run.csv: ")
    assert message in found


@seeded
@given(st.integers(1, 62), st.sampled_from(TITLES), st.text('0123456789.,;:-e"\n x', max_size=8))
def test_a_garbled_cell_is_refused_or_does_no_harm(row, column, cell):
    try:
        run, _ = read(with_cell(row, column, cell))
    except InputError:
        return
    assert np.all(np.diff(run.time_s) > 0)
    assert np.abs(run.voltages[:, None] - simulated()).max(axis=2).min(axis=1).max() < 1e-3
