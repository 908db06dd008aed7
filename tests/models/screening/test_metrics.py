"""Metrics, against closed forms and against finely sampled rollouts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from small_grids import ring, shipped, simulated
from stated_machines import CLEARED_FAULT, stated_model, three_machines, unit_curves
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, TripBranch, TripSource
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.metrics.curves import Curves, Supplies
from voltfold.models.grid.screening.metrics.damping import damping
from voltfold.models.grid.screening.metrics.durations import recovery, settling
from voltfold.models.grid.screening.metrics.peaks import highest
from voltfold.models.grid.screening.metrics.samples import Samples
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.simulation.quantities import source_outputs

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
PLAIN = Samples.between((0.0,), 10.0, 0.05, 0.5)
NONE = np.zeros(1)


def curves_of(samples, vm_pu=None, offset_hz=None):
    """On ieee14-droop, at rest but for bus 14 and the first source."""
    grid, count = shipped("ieee14-droop").grid, len(samples.time_s)
    vm, hz = np.tile(np.abs(grid.operating_point)[:, None], count), np.zeros((4, count))
    vm[13], hz[0] = vm[13] if vm_pu is None else vm_pu, 0 if offset_hz is None else offset_hz
    return grid, Curves(samples, vm[None], hz[None], np.zeros((1, 4, 1)), np.zeros((1, 5, count)))


@quick
@given(st.floats(1, 10), st.floats(0.01, 9.99))
def test_a_peak_between_samples_is_found_within_its_stated_error(omega, at_s):
    since_s = PLAIN.time_s - at_s
    curve = np.cos(omega * since_s) * np.exp(-(since_s**2) / 4)
    peak = highest(np.stack([0.5 * curve, curve])[None], PLAIN)
    assert abs(peak.value[0] - 1) <= peak.error[0] + 1e-9 < 0.01
    assert (peak.element[0], peak.at_s[0]) == (1, pytest.approx(at_s, abs=0.005))


def test_a_curve_that_the_samples_do_not_resolve_is_marked():
    curves = np.sin(np.array([5.0, 40.0])[:, None, None] * PLAIN.time_s)
    assert highest(curves, PLAIN).rough.tolist() == [False, True]


def test_a_jump_is_read_on_both_sides_and_never_overshot():
    samples = Samples.between((0.0, 1.013), 3.0, 0.05, 0.5)
    ramp = np.where(samples.time_s < 1.013, samples.time_s, -5.0)
    peak = highest(ramp[None, None], samples)
    assert peak.value[0] == pytest.approx(1.013, abs=1e-8)
    assert not peak.rough[0]


@quick
@given(st.floats(-0.02, 0.15), st.floats(1.5, 10), st.floats(0, 6))
def test_the_damping_of_one_mode_is_its_ratio(ratio, omega, phase):
    turn = omega * np.sqrt(1 - ratio**2) * PLAIN.time_s + phase
    ringing = 0.02 + 0.1 * np.exp(-ratio * omega * PLAIN.time_s) * np.sin(turn)
    found = damping(curves_of(PLAIN, offset_hz=ringing)[1], list("abcd"), NONE)
    if np.isnan(found.value[0]):
        assert ratio * omega > 1  # it was over before the first window
    else:
        assert (found.value[0], found.bus) == (pytest.approx(100 * ratio, rel=0.1, abs=0.2), ["a"])


def test_a_growing_mode_shows_behind_a_larger_one_that_dies():
    t = PLAIN.time_s
    both = np.exp(-t) * np.sin(9 * t) + 0.04 * np.exp(0.1 * t) * np.sin(5 * t)
    found = damping(curves_of(PLAIN, offset_hz=both)[1], list("abcd"), NONE)
    assert found.value[0] == pytest.approx(-2, abs=0.3)


def test_recovery_and_settling_of_an_exponential():
    samples = Samples.between((0.0, 1.0), 10.0, 0.05, 0.5)
    sag = np.where(samples.time_s < 1, 0, 0.2 * np.exp(-(samples.time_s - 1) / 0.5))
    grid, curves = curves_of(samples, 0.95 - sag)
    back = recovery(curves, grid, Measures(), NONE + 1e-3)
    assert back.low[0] < 0.5 * np.log(0.2 / 0.05) < back.high[0] < back.low[0] + 0.03
    assert (back.bus, back.at_s[0]) == (["14"], pytest.approx(1 + back.value[0]))
    calm = settling(curves, Supplies.of(grid, grid.units), Measures(), NONE, NONE)
    assert calm.value[0] == pytest.approx(0.5 * np.log(0.2 / 0.01), abs=0.005)


def test_what_never_comes_back_has_no_time_but_a_lower_bound():
    grid, curves = curves_of(PLAIN, 0.89 - 0.01 * PLAIN.time_s)
    back = recovery(curves, grid, Measures(), NONE)
    calm = settling(curves, Supplies.of(grid, grid.units), Measures(), NONE, NONE)
    assert np.isnan([back.value, calm.value]).all()
    assert (back.low[0], back.high[0], calm.high[0]) == (10, np.inf, np.inf)


def test_a_later_event_does_not_restart_the_clock_of_a_voltage_that_is_still_low():
    samples = Samples.between((0.0, 3.0), 10.0, 0.05, 0.5)
    grid, curves = curves_of(samples, np.where(samples.time_s < 3, 0.85, 0.95))
    assert recovery(curves, grid, Measures(), NONE).value[0] == pytest.approx(3)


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
