"""What the shipped model reads off a window, and what it says when it cannot."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array

from models.estimation.fleet_cases import GRID, LOW_INERTIA, MODEL, WINDOW_S, measure, trials
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import LoadStep, SetpointStep, TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario, Window, sample_times
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.estimation.training.trials import swings, turned_starts
from voltfold.models.grid.estimation.trust_reasons import estimate_reasons


def read(window, refine=True):
    found = MODEL.estimate(window, refine=refine)
    return found, estimate_reasons(MODEL.estimator, found)


def error_of(found):
    return np.abs(found.parameters / LOW_INERTIA - 1).mean()


@pytest.mark.parametrize(("refine", "target"), [(False, 0.08), (True, 0.03)])
def test_the_shifted_fleet_is_read_within_the_target_and_the_stated_uncertainty(refine, target):
    shifted = trials(40, 2000, 1e-4, swings, np.array([[6, 9], [0.5, 2]]))
    found = [MODEL.estimate(each.window, refine=refine) for each in shifted]
    errors = np.log([a.multiples / b.multiples for a, b in zip(found, shifted, strict=True)])
    assert np.abs(errors).mean() < target
    scaled = np.abs(errors) / [each.relative_deviation for each in found]
    assert (scaled < 1.96).mean() > 0.88
    assert (scaled < 0.5).mean() < 0.55  # nor is the uncertainty padded: a normal gives 0.38


@pytest.mark.parametrize(
    ("time_s", "note"),
    [
        (WINDOW_S, None),
        (WINDOW_S[:-1], None),
        (sample_times(2, 1 / 25), None),
        (sample_times(2, 1 / 60), None),
        (sample_times(2, 1 / 500), "resampled"),
        (np.delete(WINDOW_S, [17, 60]), None),
        (np.delete(sample_times(2, 1 / 30), [5, 40]), None),
        (np.delete(sample_times(2, 1 / 25), 8), None),
        ((WINDOW_S[::2, None] + 2e-6 * np.arange(9)).ravel(), "resampled"),
        (sample_times(7, 0.02), None),
        (sample_times(60, 0.02), None),  # mostly noise, long after the swing
    ],
)
def test_other_rates_and_lengths_are_read_too(time_s, note):
    for refine in (False, True):
        found, reasons = read(measure(time_s), refine)
        assert error_of(found) < 0.03
        assert reasons == []
        assert note in found.reading.notes[0] if note else not found.reading.notes


@settings(max_examples=8, deadline=None, derandomize=True)
@given(first=st.integers(0, 50), origin_s=st.floats(-1e3, 2e9), exponent=st.floats(-7, -3.7))
def test_a_window_may_start_mid_swing_on_any_clock_with_less_noise(first, origin_s, exponent):
    whole, part = measure(sample_times(3, 0.02), 10**exponent), slice(first, first + 101)
    found, _ = read(Window(origin_s + whole.time_s[part], whole.voltages[part]))
    assert found.reading.noise_pu == pytest.approx(10**exponent, rel=0.25)
    assert (np.abs(found.parameters / LOW_INERTIA - 1) < 4 * found.relative_deviation).all()


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize(("tau", "noise_pu"), [(0, 0), (0, 1e-4), (0, 2e-3), (2e-4, 1e-4)])
def test_a_quiet_window_is_called_that(tau, noise_pu, refine):
    found, reasons = read(measure(tau=tau, noise_pu=noise_pu), refine)
    assert np.isnan(found.parameters).all()
    assert all("too quiet" in reason for reason in reasons)
    assert len(reasons) == 4


def test_more_noise_widens_the_uncertainty():
    usual, noisy = (read(measure(noise_pu=noise), False)[0] for noise in (1e-4, 1e-3))
    assert (noisy.relative_deviation > 2 * usual.relative_deviation).all()
    assert (np.abs(noisy.parameters / LOW_INERTIA - 1) < 4 * noisy.relative_deviation).all()


def test_parameters_beyond_the_validated_range_are_reported_and_outside():
    values = LOW_INERTIA.copy()
    values[1] = 13, 1.0
    found, (reason,) = read(measure(values=values))
    assert found.parameters[1] == pytest.approx(values[1], rel=0.05)
    assert "bus 3: its k_p of 1" in reason


@pytest.mark.parametrize(
    "options",
    [
        {"events": (SetpointStep(at_s=0.5, bus="1", dp_mw=5),)},
        {"events": (TripBranch(at_s=0, branch="1"),)},  # to the slack: no load equation sees it
        {
            "grid": replace(
                GRID, sources=tuple(replace(s, device=Droop(x_pu=0)) for s in GRID.sources)
            )
        },
    ],
)
def test_a_window_that_no_parameters_explain_is_outside(options):
    _, reasons = read(measure(**options))
    assert "bus 1: no parameters make the model follow" in reasons[0]


def test_a_window_under_an_outage_needs_its_matrix():
    outage = Scenario(events=(TripBranch(at_s=0, branch="8"),))
    window = measure(events=outage.events)
    with pytest.raises(InputError, match="send admittance"):
        read(window)
    matrix = coo_array(build_timelines(GRID, [outage], 1)[0].networks[0].admittance)
    found, reasons = read(replace(window, admittance=matrix))
    assert (error_of(found) < 0.03, reasons) == (True, [])


def test_a_small_step_late_in_a_long_window_is_outside():
    step = SetpointStep(at_s=17, bus="3", dp_mw=1)
    _, reasons = read(measure(sample_times(20, 0.02), events=(step,)))
    assert "bus 3: no parameters make the model follow" in reasons[0]


def test_a_frame_that_turns_and_ratio_errors_are_taken_out():
    window, rng = measure(), np.random.default_rng(1)
    frame = np.exp(1j * (0.3 + 2 * np.pi * 0.01 * WINDOW_S))[:, None]
    found, reasons = read(replace(window, voltages=window.voltages * frame))
    assert (error_of(found) < 0.02, reasons) == (True, [])
    assert "+10 mHz" in found.reading.notes[0]
    found, _ = read(replace(window, voltages=window.voltages * rng.uniform(0.998, 1.002, 14)))
    assert "Ratio errors" in found.reading.notes[0]
    assert (np.abs(np.log(found.parameters / LOW_INERTIA)) < 3 * found.relative_deviation).all()


def test_a_load_step_is_refused_with_its_place_time_and_size_unless_it_is_listed():
    step = (LoadStep(at_s=1, bus="9", dp_mw=20, dq_mvar=0),)
    window = measure(events=step)
    with pytest.raises(InputError, match=r"from 1 s to 2 s, most at bus 9, by (19\.\d|20)"):
        read(window)
    found, reasons = read(replace(window, events=step))
    assert (error_of(found) < 0.03, reasons) == (True, [])


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        (lambda t, v: (t[:50], v[:50]), "time_s", "spans 0.98 s"),
        (lambda t, v: (t[:0], v[:0]), "time_s", "spans 0 s"),
        (lambda t, v: (1000 * t, v), "time_s", "in seconds"),
        (lambda t, v: (t[::5], v[::5]), "time_s[", "25 Hz or more"),
        (lambda t, v: (t[::-1], v), "time_s[1]", "must rise"),
        (lambda t, v: (t, v[:-1]), "voltages", "101 rows"),
        (lambda t, v: (t, v[:, :13]), "voltages", "14 values"),
        (lambda t, v: (t, 110 * v), "voltages", "per unit"),
        (lambda t, v: (t, np.where(t[:, None] == 1, np.nan, v)), "voltages", "in row 50"),
        (lambda t, v: (t, v[:, ::-1]), "voltages", "order of the buses"),
    ],
)
def test_a_window_that_cannot_be_read_is_refused(change, field, words):
    window = measure()
    with pytest.raises(InputError, match=words) as caught:
        read(Window(*change(window.time_s, window.voltages)))
    assert caught.value.field.startswith(field)


def with_a_step(sampler, count):
    """Of 1 MW, at the start or later."""
    return [
        replace(start, events=(SetpointStep(at_s=k % 3 * 0.6, bus="1368"[k % 4], dp_mw=1),))
        for k, start in enumerate(turned_starts(sampler, count, 15))
    ]


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize(
    ("family", "noise_pu", "least_inside"),
    [
        (partial(turned_starts, up_to_degree=10), 0, 0.85),
        (partial(turned_starts, up_to_degree=10), 1e-4, 0.85),
        (partial(turned_starts, up_to_degree=20), 1e-4, 0.5),
        (partial(turned_starts, up_to_degree=20), 1e-3, 0.3),
        (with_a_step, 1e-3, 0.1),
    ],
)
def test_the_intervals_of_inside_estimates_hold(family, noise_pu, least_inside, refine):
    drawn = trials(40, 2001, noise_pu, family)
    answers = [(read(replace(each.window, events=()), refine), each.multiples) for each in drawn]
    off = np.array(
        [
            np.abs(true / found.multiples - 1) / found.relative_deviation
            for (found, reasons), true in answers
            if not reasons
        ]
    )
    assert len(off) >= least_inside * len(drawn)
    assert (off < 1.96).mean() > 0.92
    assert off.max() < 4


@pytest.mark.parametrize("noise_pu", [0, 1e-4])
def test_a_step_of_one_megawatt_beside_a_large_swing_is_noticed_or_does_no_harm(noise_pu):
    for window, true, *_ in trials(24, 2002, noise_pu, with_a_step):
        found, reasons = read(replace(window, events=()))
        assert reasons or (np.abs(true / found.multiples - 1) < 2 * found.relative_deviation).all()
