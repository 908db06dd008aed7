"""Metrics, against closed forms and against finely sampled rollouts."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from small_grids import ring, shipped, simulated
from stated_machines import CLEARED_FAULT, stated_model, three_machines, unit_curves
from voltfold.grid_cases.devices.equations import SPEED
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, TripBranch, TripSource
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.batches import batches, spacings_for
from voltfold.models.grid.screening.contingencies import FaultSettings, cleared_faults
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.metrics.kernels.entry import read_some_on_cpu
from voltfold.models.grid.screening.metrics.measuring import measure
from voltfold.models.grid.screening.metrics.samples import Samples
from voltfold.models.grid.screening.metrics.supplies import Supplies
from voltfold.models.grid.screening.screener import SPACINGS_S, Screener
from voltfold.models.grid.screening.verdicts import Reading
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH
from voltfold.models.grid.simulation.quantities import source_outputs

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
PLAIN = Samples.between((0.0,), 10.0, 0.05, 0.5)


def measured(samples, vm_pu=None, offset_hz=0.0, error_share=0.0):
    """On ieee14-droop, at rest but for bus 14 and the first source. Readings are by name."""
    model, still = shipped("ieee14-droop"), [Scenario()]
    rollouts = model.roll_out(still, samples.time_s, unit_outputs=True)
    if vm_pu is not None:
        rollouts.voltages[0, :, 13] = vm_pu
    rollouts.traces.units[0, :, 0, SPEED] = 2 * np.pi * offset_hz
    supplies, shares = Supplies.of(model.grid, model.units), np.array([error_share])
    found = measure(rollouts, still, samples, supplies, Limits(), Measures(), shares, 0.0)
    readings = {name: Reading(*(each[0] for each in m)) for name, m in found.metrics.items()}
    return SimpleNamespace(
        **readings, rough=found.too_coarse_s[0] < np.inf, swing_degree=found.swing_degree[0]
    )


@quick
@given(st.floats(1, 10), st.floats(0.01, 9.99))
def test_a_peak_between_samples_is_found_within_its_stated_error(omega, at_s):
    since_s = PLAIN.time_s - at_s
    peak = measured(PLAIN, 2 + np.cos(omega * since_s) * np.exp(-(since_s**2) / 4)).vm_max_pu
    assert peak.low <= 3 <= peak.high < peak.low + 0.02
    assert (peak.bus, peak.at_s) == ("14", pytest.approx(at_s, abs=0.005))


@pytest.mark.parametrize(("omega", "rough"), [(5, False), (40, True)])
def test_a_curve_that_the_samples_do_not_resolve_is_marked(omega, rough):
    curve = np.sin(omega * PLAIN.time_s)
    assert measured(PLAIN, 1 + curve / 2).rough == measured(PLAIN, offset_hz=curve).rough == rough


def test_a_kink_in_a_voltage_needs_finer_samples_only_near_its_extreme():
    swing, spike = 0.4 * np.sin(np.pi / 4 * PLAIN.time_s), 0.04 * np.eye(len(PLAIN.time_s))
    near, far = PLAIN.time_s.searchsorted([2.2, 4])
    assert measured(PLAIN, 1 + swing + spike[near]).rough
    assert not measured(PLAIN, 1 + swing + spike[far]).rough
    assert measured(PLAIN, offset_hz=swing + spike[far]).rough


def test_a_jump_is_read_on_both_sides_and_never_overshot():
    samples = Samples.between((0.0, 1.013), 3.0, 0.05, 0.5)
    found = measured(samples, np.where(samples.time_s < 1.013, 1 + samples.time_s, 0.5))
    assert found.vm_max_pu.value == pytest.approx(2.013, abs=1e-8)
    assert not found.rough


@quick
@given(st.floats(1, 10), st.floats(0.2, 9))
def test_an_angle_is_the_integral_of_its_frequency_up_to_a_stop(omega, stop_s):
    time_s = PLAIN.time_s
    offset_hz = np.where(time_s < stop_s, 1 + np.cos(omega * time_s) / 2, np.nan)
    last_s = time_s[time_s < stop_s][-1]
    turned_degree = 360 * (last_s + np.sin(omega * last_s) / (2 * omega))
    found = measured(PLAIN, offset_hz=offset_hz)
    assert found.swing_degree == pytest.approx(turned_degree, abs=0.25)


@quick
@given(st.lists(st.floats(0, 3), max_size=4), st.sampled_from(SPACINGS_S), st.floats(0.01, 2))
def test_samples_rise_and_are_closest_after_each_change(times_s, spacing_s, window_s):
    changes_s = tuple(sorted({0.0, *(round(time_s, 6) for time_s in times_s)}))
    time_s = Samples.between(changes_s, 3.0, spacing_s, window_s).time_s
    steps_s = np.diff(time_s)
    since_s = time_s[1:] - np.array(changes_s)[np.searchsorted(changes_s, time_s[1:], "right") - 1]
    assert set(changes_s) <= set(time_s)
    assert time_s[-1] == 3
    assert 0 <= steps_s.min() <= steps_s.max() <= spacing_s * (1 + 1e-6)
    assert (steps_s <= np.maximum(0.001, since_s / 2) * (1 + 1e-6)).all()


@quick
@given(st.floats(-0.02, 0.15), st.floats(1.5, 10), st.floats(0, 6))
def test_the_damping_of_one_mode_is_its_ratio(ratio, omega, phase):
    turn = omega * np.sqrt(1 - ratio**2) * PLAIN.time_s + phase
    ringing = 0.02 + 0.1 * np.exp(-ratio * omega * PLAIN.time_s) * np.sin(turn)
    found = measured(PLAIN, offset_hz=ringing).damping_percent
    if np.isnan(found.value):
        assert ratio * omega > 1  # it was over before the first window
    else:
        assert found.value == pytest.approx(100 * ratio, rel=0.1, abs=0.2)
        assert found.bus == shipped("ieee14-droop").grid.sources[0].bus


def test_a_growing_mode_shows_behind_a_larger_one_that_dies():
    t = PLAIN.time_s
    both = np.exp(-t) * np.sin(9 * t) + 0.04 * np.exp(0.1 * t) * np.sin(5 * t)
    assert measured(PLAIN, offset_hz=both).damping_percent.value == pytest.approx(-2, abs=0.3)


def test_recovery_and_settling_of_an_exponential():
    samples = Samples.between((0.0, 1.0), 10.0, 0.05, 0.5)
    sag = np.where(samples.time_s < 1, 0, 0.2 * np.exp(-(samples.time_s - 1) / 0.5))
    found = measured(samples, 0.95 - sag, error_share=0.003)
    back = found.recovery_s
    assert back.low < 0.5 * np.log(0.2 / 0.05) < back.high < back.low + 0.03
    assert (back.bus, back.at_s) == ("14", pytest.approx(1 + back.value))
    assert found.settling_s.value == pytest.approx(0.5 * np.log(0.2 / 0.01), abs=0.005)


def test_what_never_comes_back_has_no_time_but_a_lower_bound():
    found = measured(PLAIN, 0.89 - 0.01 * PLAIN.time_s)
    back, calm = found.recovery_s, found.settling_s
    assert np.isnan([back.value, calm.value]).all()
    assert (back.low, back.high, calm.high) == (10, np.inf, np.inf)


def test_a_later_event_does_not_restart_the_clock_of_a_voltage_that_is_still_low():
    samples = Samples.between((0.0, 3.0), 10.0, 0.05, 0.5)
    found = measured(samples, np.where(samples.time_s < 3, 0.85, 0.95))
    assert found.recovery_s.value == pytest.approx(3)


def test_faults_on_machines_need_no_second_run_and_no_second_compilation():
    model = shipped("ieee39-machines")
    faults = cleared_faults(model.grid, model.units.source_impedance_pu, FaultSettings())
    scenarios = [Scenario(events=each.events) for each in faults[:WIDTH]]
    once = Screener(model, Limits(), Measures(), 2.0, spacings_s=SPACINGS_S[:1])
    found, fine = (each.screen(scenarios) for each in (once, replace(once, spacings_s=(0.002,))))
    assert not any("too fast" in why for each in found for why in each.unsure_reasons)
    for name, tolerance in (("vm_min_pu", 2e-4), ("frequency_max_hz", 5e-4), ("recovery_s", 0.02)):
        ours, theirs = ([each.readings[name].value for each in own] for own in (found, fine))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=name)
    assert len(read_some_on_cpu.signatures) == 1


@pytest.mark.parametrize("buses", [14, 300, 2000, 6000])
def test_a_batch_is_whole_vectors(buses):
    scenarios, grid = dict(enumerate([Scenario()] * 2000)), SimpleNamespace(size=buses)
    *full, _ = batches(scenarios, grid, 5.0, 0.05, 0.5)
    assert {len(batch.numbers) % WIDTH for batch in full} == {0}


@pytest.mark.parametrize(
    ("copies", "buses", "expected_s"),
    [(1, 39, SPACINGS_S), (50, 2000, SPACINGS_S[1:]), (50, 25_000, SPACINGS_S[:2])],
)
def test_many_exciters_start_with_finer_samples_if_those_fit(copies, buses, expected_s):
    units = SimpleNamespace(units=shipped("ieee39-machines").grid.units.units * copies)
    assert spacings_for(units, SimpleNamespace(size=buses), 5.0, SPACINGS_S) == list(expected_s)


def scenarios_on_the_ring():
    fault = Fault(at_s=0.213, clear_s=0.337, bus="4")
    return [
        Scenario(events=(fault, TripBranch(at_s=0.337, branch="6"))),
        Scenario(events=(TripSource(at_s=0, bus="3"),)),
        Scenario(
            Sampler(ring(), 1).starts(1)[0], events=(LoadStep(at_s=1.001, bus="5", dp_mw=30),)
        ),
    ]


@pytest.mark.parametrize("scenario", scenarios_on_the_ring())
def test_metrics_are_those_of_a_rollout_sampled_every_millisecond(scenario):
    grid = ring()
    screener = Screener(stated_model(grid), Limits(), Measures(), 4.0)
    found = screener.simulate([scenario])[0].readings

    fine = simulated(grid, [scenario], 4.0, 0.001, unit_outputs=True)
    v, outputs = fine.voltages[0], source_outputs(fine)
    healthy = np.abs(v).min(axis=1) > 0
    hz, power = outputs["frequency_hz"][0], (outputs["p_mw"] + 1j * outputs["q_mvar"])[0] / 100
    terminal = v[healthy][:, grid.source_rows]
    emf = terminal + grid.units.source_impedance_pu * np.conj(power[healthy] / terminal)
    emf[np.isnan(hz[healthy])] = np.nan
    angles = np.angle(emf * emf[:, :1].conj(), deg=True)
    before = np.vstack([np.full((500, 3), grid.frequency_hz), hz[:-500]])
    expected = {
        "vm_min_pu": (np.abs(v[healthy]).min(), 1e-4),
        "vm_max_pu": (np.abs(v[healthy]).max(), 1e-4),
        "frequency_min_hz": (np.nanmin(hz), 1e-3),
        "frequency_max_hz": (np.nanmax(hz), 1e-3),
        "rocof_hz_per_s": (np.nanmax(np.abs(hz - before)) / 0.5, 4e-3),
        "angle_spread_degree": (
            (np.nanmax(angles, axis=1) - np.nanmin(angles, axis=1)).max(),
            0.05,
        ),
    }
    for name, (value, tolerance) in expected.items():
        assert found[name].value == pytest.approx(value, abs=tolerance), name
    sample, row = np.argwhere(np.abs(v) == expected["vm_min_pu"][0])[0]
    assert found["vm_min_pu"][3:] == (grid.bus_ids[row], pytest.approx(sample / 1000, abs=0.02))


@pytest.mark.parametrize("judge", [Screener.screen, Screener.simulate])
def test_a_machines_frequency_and_angle_are_its_rotors(judge):
    grid = three_machines()
    screener = Screener(stated_model(grid), Limits(), Measures(), 3.0)
    found = judge(screener, [Scenario(events=CLEARED_FAULT)])[0].readings

    fine = unit_curves(grid, CLEARED_FAULT, 3.0, 0.001)
    hz = 60 * (1 + fine["speed_deviation_pu"])
    before = np.vstack([np.full((500, 3), 60), hz[:-500]])
    spread_degree = np.ptp(fine["rotor_angle_degree"], axis=1).max()
    assert found["frequency_min_hz"].value == pytest.approx(hz.min(), abs=1e-3)
    assert found["frequency_max_hz"].value == pytest.approx(hz.max(), abs=1e-3)
    assert found["rocof_hz_per_s"].value == pytest.approx(np.abs(hz - before).max() / 0.5, abs=4e-3)
    assert found["angle_spread_degree"].value == pytest.approx(spread_degree, abs=0.05)

    # The voltage behind the reactance also turns against its rotor, and would give other metrics.
    terminal = fine["voltages"][:, grid.source_rows]
    current = np.conj((fine["p_mw"] + 1j * fine["q_mvar"]) / 100 / terminal)
    emf_rad = np.unwrap(np.angle(terminal + grid.units.impedance_pu * current), axis=0)
    assert 60 + np.diff(emf_rad, axis=0).max() / (2 * np.pi * 0.001) > hz.max() + 0.1
    assert np.degrees(np.ptp(emf_rad, axis=1).max()) < spread_degree - 10
