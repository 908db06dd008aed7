"""What all engines promise, on each device that there is."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array

from gpus import GPU, needs_cuda_extra, needs_gpu
from machine_grids import bolted_fault, corrected, machines, model_of, other_dispatch, redispatched
from small_grids import islanding, load_mismatch_pu, matrix_without, ring, shipped, simulated
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import (
    CloseBranch,
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.snapshots.steady import steady_state
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.cuda.engine import CudaEngine
from voltfold.models.grid.simulation.reference.engine import TorchEngine
from voltfold.models.grid.simulation.rollouts import plan_rollouts, roll_out
from voltfold.models.grid.simulation.traces import NO_SOLUTION

TIME_S = sample_times(1, 0.1)
OTHERS = [
    ("torch", "cpu"),
    pytest.param(("torch", GPU), marks=needs_gpu),
    pytest.param(("cuda", GPU), marks=[needs_gpu, needs_cuda_extra]),
]


@pytest.fixture(params=[("compiled", "cpu"), *OTHERS], ids="-".join)
def run(request):
    engine, device = request.param
    return lambda model, scenarios: model.roll_out(scenarios, TIME_S, engine=engine, device=device)


def droop():
    return shipped("ieee14-droop")


@cache
def exact_ring():
    return model_of(ring(), [source.device for source in ring().sources])


def on_machines(where, tolerance=1e-5):
    """That engine, with the grid's own units."""
    (name, device), grid = where, machines()
    if name == "torch":
        return TorchEngine(grid, grid.units, tolerance, device)
    compiled = CompiledEngine.simulator(grid, tolerance)
    return CudaEngine.on(compiled, device) if name == "cuda" else compiled


def happening(*events):
    return Scenario(events=events)


@cache
def mixed_batch():
    grid = droop().grid
    linked = grid.admittance.toarray()
    linked[np.ix_([0, 13], [0, 13])] += np.array([[1, -1], [-1, 1]]) / 0.5j
    return [
        Scenario(),
        *map(Scenario, Sampler(grid, 5).starts(3)),
        Scenario(admittance=coo_array(linked)),
        happening(Fault(at_s=0.25, clear_s=0.35, bus="4"), TripBranch(at_s=0.35, branch="7")),
        happening(TripSource(at_s=0.33, bus="3"), SetpointStep(at_s=0.5, bus="1", dp_mw=-30)),
        happening(*islanding(0.2)),
        happening(TripBranch(at_s=0.1, branch="17"), TripBranch(at_s=0.4, branch="20")),
        happening(Fault(at_s=0.5, clear_s=0.6, bus="1")),
        happening(LoadStep(at_s=0.15, bus="9", dp_mw=900)),
    ]


@pytest.mark.parametrize("where", OTHERS, ids="-".join)
def test_the_engines_agree_within_their_tolerance(where):
    model = replace(droop(), tolerance=1e-5)
    ours, other = (
        model.roll_out(mixed_batch(), TIME_S, engine=engine, device=device, unit_outputs=True)
        for engine, device in (("compiled", "cpu"), where)
    )
    assert ours.outcomes == other.outcomes
    np.testing.assert_allclose(ours.voltages, other.voltages, rtol=0, atol=2e-5)
    np.testing.assert_allclose(ours.traces.units, other.traces.units, rtol=0, atol=1e-3)


@cache
def machine_batch():
    own = {"1": {"inertia_s": 4.0, "exciter.avr_gain": 60.0}, "2": {"governor.droop_pu": 0.03}}
    return [
        happening(*bolted_fault(0.1, 0.18)),
        Scenario(events=bolted_fault(0.1, 0.18), parameters=own),
        redispatched(*bolted_fault(0.1, 0.18)),
        happening(Fault(at_s=0.1, clear_s=0.15, bus="2")),  # at the plant's own terminals
        happening(SetpointStep(at_s=0.1, bus="2", dp_mw=10), TripSource(at_s=0.55, bus="2")),
        Scenario(Sampler(machines(), 0).starts(1)[0]),
        happening(
            SetpointStep(at_s=0.1, bus="2", unit="1", dp_mw=10),
            TripSource(at_s=0.35, bus="2", unit="2"),
        ),
    ]


def monitored(engine, scenarios):
    limits = np.tile([-0.3, 0.3], (engine.units.signal_count, 1))
    options = {"unit_outputs": True, "signal_limits": limits, "monitors_swing": True}
    return plan_rollouts(engine, scenarios, TIME_S, **options).run().traces


@pytest.mark.parametrize("where", OTHERS, ids="-".join)
def test_the_engines_agree_on_machines_and_a_plant_under_a_bolted_fault(where):
    ours, other = (monitored(on_machines(w), machine_batch()) for w in (("compiled", "cpu"), where))
    assert other.samples.tolist() == [len(TIME_S)] * 7
    assert other.max_residual_pu.max() < 1e-10
    assert (np.abs(ours.voltages[1:3] - ours.voltages[0]).max(axis=(1, 2)) > 1e-2).all()
    assert ours.swing_cosine.min() < 0.99
    np.testing.assert_allclose(ours.voltages, other.voltages, rtol=0, atol=5e-5)
    np.testing.assert_allclose(ours.units, other.units, rtol=0, atol=5e-3)
    np.testing.assert_array_equal(ours.load_break_at_s, other.load_break_at_s)
    # These are taken at the ends of steps, which are not the same.
    np.testing.assert_allclose(ours.swing_cosine, other.swing_cosine, rtol=0, atol=2e-3)
    np.testing.assert_allclose(ours.ranges, other.ranges, rtol=0.02, atol=0.05)


@cache
def machines_alone():
    engine = on_machines(("compiled", "cpu"), 5e-4)
    return engine, [monitored(engine, [scenario]) for scenario in machine_batch()]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 5), min_size=2, max_size=20))
def test_a_machines_result_is_the_same_to_the_last_bit_in_any_company(picks):
    engine, alone = machines_alone()
    together = monitored(engine, [machine_batch()[pick] for pick in picks])
    for row, pick in enumerate(picks):
        for name, values in together._asdict().items():
            np.testing.assert_array_equal(values[row], getattr(alone[pick], name)[0], name)


@pytest.mark.parametrize("where", [("compiled", "cpu"), *OTHERS], ids="-".join)
def test_another_dispatch_stays_at_rest_also_with_a_correction(where):
    scenario = redispatched()
    assert np.abs(other_dispatch().operating_point - machines().operating_point).max() > 1e-2
    for engine in (on_machines(where), corrected().engine(*where)):
        voltages = roll_out(engine, [scenario], sample_times(2, 0.5)).voltages
        assert np.abs(voltages - other_dispatch().operating_point).max() < 1e-9


def test_a_steady_scenario_with_only_a_matrix_rests_at_the_sources_own_voltages():
    grid = machines()
    outage = Scenario(snapshot=steady_state(grid, None, coo_array(matrix_without(grid, "4"))))
    voltages = corrected().roll_out([outage], TIME_S).voltages[0]
    assert np.abs(voltages - voltages[0]).max() < 1e-9
    assert np.abs(voltages - grid.operating_point)[:, grid.source_rows].max() < 1e-9


def test_a_model_with_the_true_parameters_follows_the_simulator(run):
    scenarios = [
        happening(Fault(at_s=0.05, clear_s=0.17, bus="2"), CloseBranch(at_s=0.17, branch="8")),
        happening(TripSource(at_s=0.2, bus="2"), LoadStep(at_s=0.45, bus="2", dq_mvar=10)),
        happening(TripBranch(at_s=0.3, branch="7"), CloseBranch(at_s=0.7, branch="7")),
        Scenario(Sampler(ring(), 0).starts(1)[0]),
    ]
    ours, true = (
        run(replace(exact_ring(), tolerance=2e-5), scenarios),
        simulated(ring(), scenarios, 1),
    )
    assert [outcome.status for outcome in ours.outcomes] == ["ok"] * 4
    assert np.abs(ours.voltages - true.voltages).max() < 3e-5


def test_an_undisturbed_grid_stays_put(run):
    assert np.abs(run(droop(), [Scenario()]).voltages - droop().grid.operating_point).max() < 1e-9


def test_a_result_does_not_depend_on_the_batch(run):
    together = run(droop(), mixed_batch())
    for index in (1, 4, 5, 6, 10):
        alone = run(droop(), [mixed_batch()[index]])
        assert alone.outcomes[0] == together.outcomes[index]
        np.testing.assert_allclose(alone.voltages[0], together.voltages[index], rtol=0, atol=1e-9)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 10), min_size=1, max_size=40))
def test_compiled_results_are_the_same_to_the_last_bit_in_any_company(picks):
    each = droop().roll_out(mixed_batch(), TIME_S).voltages
    shuffled = droop().roll_out([mixed_batch()[pick] for pick in picks], TIME_S).voltages
    np.testing.assert_array_equal(shuffled, each[picks])


def test_the_output_spacing_does_not_change_the_trajectory():
    coarse, fine = (droop().roll_out(mixed_batch(), sample_times(1, dt)) for dt in (0.5, 0.01))
    np.testing.assert_allclose(coarse.voltages, fine.voltages[:, ::50], rtol=0, atol=1e-9)


def test_tripping_a_branch_equals_sending_the_matrix_without_it(run):
    grid = droop().grid
    matrix = matrix_without(grid, "7", "11")
    by_events = happening(*(TripBranch(at_s=0, branch=branch) for branch in ("7", "11")))
    rollouts = run(droop(), [by_events, Scenario(admittance=coo_array(matrix))])
    assert np.abs(rollouts.voltages[0] - rollouts.voltages[1]).max() < 1e-9
    assert np.abs(rollouts.voltages[0] - grid.operating_point).max() > 1e-2
    assert load_mismatch_pu(grid, matrix, rollouts.voltages) < 1e-10


def test_a_matrix_is_not_assumed_symmetric(run):
    matrix = droop().grid.admittance.toarray()
    matrix[3, 6], matrix[6, 3] = matrix[3, 6] * np.exp(0.1j), matrix[6, 3] * np.exp(-0.1j)
    voltages = run(droop(), [Scenario(admittance=coo_array(matrix))]).voltages
    assert load_mismatch_pu(droop().grid, matrix, voltages) < 1e-10
    assert load_mismatch_pu(droop().grid, matrix.T, voltages) > 0.1


def test_a_bolted_fault_rolls_through_and_shows_just_after_each_event(run):
    rollouts = run(droop(), [happening(Fault(at_s=0.3, clear_s=0.4, bus="9"))])
    vm = np.abs(rollouts.voltages[0, 2:5, 8])
    assert rollouts.outcomes[0].status == "ok"
    assert (vm[0] > 0.9, vm[1] < 1e-12, vm[2] > 0.9) == (True, True, True)
    assert rollouts.traces.load_break_at_s[0] == 0.3
    assert rollouts.traces.max_residual_pu[0] < 1e-10


def test_each_way_to_stop_has_its_status_and_time(run):
    rollouts = run(droop(), [mixed_batch()[7], mixed_batch()[9]])
    stops = [(outcome.status, outcome.stopped_at_s) for outcome in rollouts.outcomes]
    assert stops == [("islanded", 0.2), ("no_solution", 0.5)]
    assert "bus 8" in rollouts.outcomes[0].detail
    assert np.isfinite(rollouts.voltages).all(axis=2).sum(axis=1).tolist() == [2, 5]


def test_a_bus_cut_off_from_all_supply_is_dead_and_the_rest_goes_on(run):
    rollouts = run(droop(), [mixed_batch()[8]])
    assert rollouts.outcomes[0].status == "ok"
    assert rollouts.timelines[0].dead_rows.tolist() == [13]
    assert np.abs(rollouts.voltages[0, 4:, 13]).max() < 1e-12 < np.abs(rollouts.voltages[0, 3, 13])


def test_constant_power_past_the_nose_has_no_solution(run):
    grid = replace(droop().grid, loads=replace(droop().grid.loads, break_pu=0))
    rollouts = run(replace(droop(), grid=grid), [mixed_batch()[10], Scenario()])
    assert [(o.status, o.stopped_at_s) for o in rollouts.outcomes] == [
        ("no_solution", 0.15),
        ("ok", None),
    ]


def test_a_load_break_counts_only_up_to_the_stop(monkeypatch):
    fault = Fault(at_s=0.3, clear_s=0.4, bus="4")
    plan = droop().plan([happening(fault)] * 3, TIME_S, droop().engine(), False)
    traces = plan.engine.run(plan.batch)
    traces.ending[:2], traces.stopped_at_s[:2] = NO_SOLUTION, (0.2, 0.3)
    monkeypatch.setattr(type(plan.engine), "run", lambda *_: traces)
    assert plan.run().traces.load_break_at_s.tolist() == [np.inf, 0.3, 0.3]


def test_a_runaway_model_is_reported_and_not_drawn():
    model = model_of(ring(), [ClassicalMachine(inertia_s=0.5, damping_pu=-40)] * 3)
    rollouts = model.roll_out([happening(LoadStep(at_s=0, bus="4", dp_mw=5))], TIME_S)
    assert rollouts.outcomes[0].status == "diverged"
    assert np.isnan(rollouts.voltages[0, -1]).all()


def test_a_stiff_model_ends_as_soon_on_a_long_horizon_as_on_a_short_one():
    model = model_of(ring(), [ClassicalMachine(inertia_s=0.01, damping_pu=1e4)] * 3)
    step = LoadStep(at_s=0, bus="4", dp_mw=5)
    short, long = (model.roll_out([happening(step)], sample_times(t, t)) for t in (10, 3600))
    assert short.outcomes[0].status == long.outcomes[0].status == "diverged"
    assert long.traces.steps[0] == pytest.approx(short.traces.steps[0], rel=0.02)


def test_a_start_keeps_the_sources_or_moves_to_the_nearest_point(run):
    grid, given = droop().grid, droop().grid.operating_point.copy()
    given[[2, 9]] *= 0.95
    rollouts = run(droop(), [Scenario(given), Scenario(given, start="nearest")])
    kept, nearest = rollouts.voltages[:, 0]
    assert kept[grid.source_rows] == pytest.approx(given[grid.source_rows], abs=1e-10)
    assert np.linalg.norm(nearest - given) < np.linalg.norm(kept - given)
    assert rollouts.start_correction_pu == pytest.approx(
        np.abs([kept, nearest] - given).max(axis=1)
    )
    assert load_mismatch_pu(grid, grid.admittance.toarray(), rollouts.voltages) < 1e-10


def test_moving_only_a_load_is_refused_with_a_matrix_too():
    grid = droop().grid
    matrix, moved = coo_array(matrix_without(grid, "7")), grid.operating_point.copy()
    moved[3] *= 0.9
    with pytest.raises(InputError, match="only load buses"):
        droop().roll_out([Scenario(moved, matrix)], TIME_S)
    suited = droop().roll_out([Scenario(grid.operating_point.round(4), matrix)], TIME_S)
    again = droop().roll_out([Scenario(suited.voltages[0, 0], matrix)], TIME_S)
    assert np.abs(again.voltages - suited.voltages).max() < 1e-9


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([TripBranch(at_s=0, branch="99")], r"events\[0\].branch: .*no branch '99'"),
        ([CloseBranch(at_s=0, branch="1")], "already closed"),
        ([TripBranch(at_s=t, branch="1") for t in (0.5, 0.2)], r"events\[0\].*already open"),
        ([TripSource(at_s=0, bus="2")], "is a slack bus"),
        ([TripSource(at_s=0, bus="3"), SetpointStep(at_s=1, bus="3", dp_mw=1)], "already tripped"),
        ([LoadStep(at_s=2, bus="4")], "after the end"),
    ],
)
def test_events_that_make_no_sense_are_refused(events, message):
    with pytest.raises(InputError, match=message):
        droop().roll_out([happening(*events)], TIME_S)
