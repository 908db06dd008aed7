"""The choice of a Runge-Kutta pair, and what the engine saves on real machines."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import eigvals

from machine_grids import STEAM, bolted_fault, machines
from small_grids import shipped, simulated
from stated_machines import CLEARED_FAULT, three_machines, with_impedance_loads
from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.screening import screener
from voltfold.models.grid.screening.contingencies import FaultSettings, cleared_faults
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.cpu.kernels.vectors import DOUBLES
from voltfold.models.grid.simulation.cpu.runge_kutta import USUAL, method_for, stable_step_s
from voltfold.models.grid.simulation.engine import FINE_TOLERANCE, MODEL_TOLERANCE
from voltfold.models.grid.simulation.rollouts import plan_rollouts, roll_out
from voltfold.models.grid.simulation.traces import FINISHED, SLIPPED
from voltfold.models.grid.surrogate import ensemble
from voltfold.models.grid.surrogate.errors import errors_between, outside_faults

TIME_S = sample_times(5, 0.05)


@cache
def stiff():
    """Its steam unit senses its voltage through a lag of 5 ms."""
    fast = STEAM.model_copy(
        update={"exciter": STEAM.exciter.model_copy(update={"transducer_s": 0.005})}
    )
    first, *others = machines().sources
    return replace(machines(), sources=(replace(first, device=fast), *others))


def faults_on(grid, count):
    found = cleared_faults(grid, grid.units.source_impedance_pu, FaultSettings())
    return [Scenario(events=events) for _, events in found[:: len(found) // count]]


def test_the_stabilised_pairs_reach_further_than_the_usual_one():
    """Tsitouras's is stable on the real axis as far as 3.5."""
    lag, loop = np.array([-100 + 0j]), np.array([100 * np.exp(2.2j)])
    assert stable_step_s(USUAL, lag) == pytest.approx(0.035, rel=0.05)
    assert stable_step_s("ellipse", lag) > 0.12
    assert stable_step_s("sector", loop) > 0.058 > 1.5 * stable_step_s(USUAL, loop)


def test_only_fast_modes_and_a_loose_tolerance_call_for_a_stabilised_pair():
    droops, grid = shipped("rts96"), stiff()
    assert not method_for(droops.grid, droops.units, MODEL_TOLERANCE).is_stabilised
    assert not method_for(grid, grid.units, 1e-8).is_stabilised
    method = method_for(grid, grid.units, MODEL_TOLERANCE)
    true_s = stable_step_s("ellipse", eigvals(linearise_devices(grid).rates))
    assert method.is_stabilised
    assert 0.75 * true_s < method.longest_step_s < true_s


@pytest.mark.parametrize("tolerance", [MODEL_TOLERANCE, FINE_TOLERANCE])
def test_a_stabilised_pair_is_as_accurate_in_fewer_evaluations(tolerance):
    grid, scenarios = stiff(), [Scenario(events=bolted_fault(0.1, end_s)) for end_s in (0.15, 0.2)]
    scenarios.append(Scenario(events=(LoadStep(at_s=0.1, bus="4", dp_mw=0.01),)))
    true = simulated(grid, scenarios, 5, 0.05)
    ours, usual = (
        roll_out(CompiledEngine(grid, grid.units, tolerance, pair), scenarios, TIME_S)
        for pair in (None, USUAL)
    )
    counted = outside_faults(true.timelines, TIME_S)
    assert errors_between(ours.voltages, true.voltages, true.start, counted).worse.max() < (
        10 * tolerance
    )
    assert ours.traces.evaluations.sum() < 0.6 * usual.traces.evaluations.sum()
    assert ours.traces.max_residual_pu.max() < 1e-10


def test_a_grid_at_rest_takes_no_steps_until_its_first_event():
    engine = CompiledEngine(stiff(), stiff().units)
    early, late = (
        roll_out(engine, [Scenario(events=bolted_fault(at_s, at_s + 0.1))], at_s + TIME_S)
        for at_s in (0.0, 64.0)
    )
    assert late.traces.steps == early.traces.steps
    np.testing.assert_allclose(late.voltages, early.voltages, rtol=0, atol=1e-9)


def test_a_slow_drift_is_not_taken_for_rest():
    events = LoadStep(at_s=0, bus="4", dp_mw=0.05), *bolted_fault(4.5, 4.6)
    plan = plan_rollouts(CompiledEngine(stiff(), stiff().units), [Scenario(events=events)], TIME_S)
    single, double = (plan.in_precision(p).run().voltages[0, :80] for p in ("single", "exact"))
    assert np.abs(single - double).max() < 0.1 * np.abs(double[-1] - double[0]).max()


@pytest.mark.parametrize("grid", [stiff(), with_impedance_loads(stiff())])
def test_one_by_one_gives_the_same_bits_as_a_vector(grid):
    events = bolted_fault(0.1, 0.2), (LoadStep(at_s=1, bus="1", dp_mw=9),), ()
    engine = CompiledEngine(grid, grid.units)
    batch = plan_rollouts(engine, [Scenario(events=e) for e in events], TIME_S).batch
    batch = replace(batch, unit_outputs=True)
    singly, together = (engine.run(batch, v) for v in (DOUBLES._replace(width=1), DOUBLES))
    for name, values in singly._asdict().items():
        np.testing.assert_array_equal(values, getattr(together, name), name)


def test_a_run_stops_only_once_its_rotors_are_a_turn_apart():
    grid = three_machines()
    events = [
        (Fault(at_s=0.1, clear_s=1.0, bus="2"),),
        CLEARED_FAULT,
        (TripSource(at_s=0, bus="2"),),
    ]
    whole, stopped = (
        roll_out(
            CompiledEngine(grid, grid.units),
            [Scenario(events=each) for each in events],
            TIME_S,
            unit_outputs=True,
            stops_at_pole_slip=stops,
        ).traces
        for stops in (False, True)
    )
    assert stopped.ending.tolist() == [SLIPPED, FINISHED, FINISHED]
    rotors_rad, last = whole.units[0, :, :, 3], stopped.samples[0] - 1
    assert 2 * np.pi < np.ptp(rotors_rad[last] - rotors_rad[0]) < 4 * np.pi
    np.testing.assert_array_equal(stopped.voltages[0, :last], whole.voltages[0, :last])
    np.testing.assert_array_equal(stopped.voltages[1:], whole.voltages[1:])


def test_single_precision_adds_little_to_an_ensembles_spread(monkeypatch):
    model = shipped("ieee39-machines").fine
    faint = Scenario(events=(LoadStep(at_s=0, bus="4", dp_mw=0.01),))
    rollouts = model.roll_out([faint, *faults_on(model.grid, 4)], TIME_S)
    members, each = model.ensemble * [[1], [1.002], [0.998]], np.arange(len(rollouts.outcomes))
    ours = ensemble.ensemble_spread(rollouts, members, each)
    alone = [ensemble.ensemble_spread(rollouts, members, each[[k]]).item() for k in each]
    monkeypatch.setattr(ensemble, "LARGE_SWING_PU", np.inf)
    in_double = ensemble.ensemble_spread(rollouts, members, each)
    assert ours.tolist() == alone
    assert ours[0] == in_double[0]
    assert 0 < np.abs(ours - in_double).max() < 5e-4 < in_double.min()


def test_a_study_in_single_precision_holds_the_figures_in_double(monkeypatch):
    grid = shipped("ieee39-machines").grid
    faint = Scenario(events=(Fault(at_s=0, clear_s=0.1, bus="4", x_pu=100),))
    scenarios = [faint, *faults_on(grid, 6)]
    double = screener.Screener(grid, Limits(), Measures(), 5.0).screen(scenarios)
    limit = double[1].readings["vm_min_pu"].low - 1e-5  # only just secure
    judge = screener.Screener(grid, Limits(vm_min_pu=limit), Measures(), 5.0)
    double = judge.screen(scenarios)
    monkeypatch.setattr(screener, "MANY_STATES", 0)
    single = judge.screen(scenarios)
    assert [each.verdict for each in single] == [each.verdict for each in double]
    assert [each.error_share for each in single[:3]] == pytest.approx([5e-4, 5e-4, 1e-2])
    for ours, true in zip(single, double, strict=True):
        for name, reading in true.readings.items():
            own = ours.readings[name]
            assert np.isnan(reading.value) or own.low <= reading.value <= own.high, name


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 3))
def test_errors_follow_their_definition(seed, members):
    rng = np.random.default_rng(seed)
    ours, true = (1 + rng.normal(0, 0.3, (n, 6, 5, 2)) @ [1, 1j] for n in (2 * members, 2))
    start, counted = true[:, 0].copy(), rng.random((2, 6)) < 0.8
    ours[0, 3:] = true[1, 4:] = np.nan
    found = errors_between(ours, true, start, counted)
    for k, own in enumerate(ours):
        first, b = start[k // members], true[k // members]
        kept = counted[k // members] & np.isfinite(b[:, 0])
        a, b = np.where(np.isnan(own), first, own)[kept], b[kept]
        a_swing, b_swing = (v / np.exp(1j * np.angle((v / first).sum(1)))[:, None] for v in (a, b))
        differences = a_swing - b_swing, b_swing - first, a - b, b - first
        expected = [(np.abs(d) ** 2).sum() / max(2 * d.size, 1) for d in differences]
        assert [figure[k] for figure in found] == pytest.approx(expected)
