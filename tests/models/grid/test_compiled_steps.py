"""The compiled engine's step control, and the windows in which its lanes buffer samples."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from machine_grids import model_of
from small_grids import islanding, ring, shipped, simulated
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.network.power_flow import solve_power_flow
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, SetpointStep, TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.runge_kutta import method_named, tableaus
from voltfold.models.grid.simulation.cpu.workspace import LONGEST_WINDOW
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE

TIME_S = sample_times(10, 0.1)
EDGE_S = TIME_S[LONGEST_WINDOW]


def rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2, axis=(1, 2)))


@pytest.mark.parametrize("name", ["ieee14-droop", "rts96"])
@pytest.mark.parametrize("size", [1e-3, 1.0])
def test_the_steps_error_is_under_one_percent_of_a_small_or_a_large_disturbance(name, size):
    model = shipped(name)
    sampler = Sampler(model.grid, 3)
    scenarios = [*map(Scenario, sampler.starts(8, size))]
    scenarios += [Scenario(events=(sampler.setpoint_step(1.0, size),)) for _ in range(8)]
    exact = replace(model, tolerance=1e-9).roll_out(scenarios, TIME_S).voltages
    moved = rms(exact - model.grid.operating_point)
    for ours in model, model.fine:
        error = rms(ours.roll_out(scenarios, TIME_S).voltages - exact)
        assert (error < 20 * ours.tolerance * moved).all()


def test_a_drifting_grids_swings_are_followed_as_closely_as_any():
    machine = ClassicalMachine(inertia_s=4, damping_pu=2, x_pu=0.25)
    grid = replace(ring(), sources=tuple(replace(s, device=machine) for s in ring().sources))
    scenarios = [Scenario(events=(LoadStep(at_s=1, bus=bus, dp_mw=3),)) for bus in "23456"]
    ours = model_of(grid, [machine] * 3).roll_out(scenarios, sample_times(6, 0.1)).voltages
    true = simulated(grid, scenarios, 6).voltages
    ours, true = (v * np.exp(-1j * np.angle(v[:, :, :1])) for v in (ours, true))
    assert (rms(ours - true) < 0.005 * rms(true - true[:, :1])).all()


def test_steps_grow_in_number_as_the_fifth_root_of_the_tolerance():
    model = shipped("rts96")
    scenarios = [*map(Scenario, Sampler(model.grid, 3).starts(8))]
    usual, finer = (
        replace(model, tolerance=MODEL_TOLERANCE / k).roll_out(scenarios, TIME_S).traces.steps.sum()
        for k in (32, 1024)
    )
    assert finer / usual == pytest.approx(2, abs=0.1)


@cache
def around_a_windows_edge():
    """Lanes that act, stop and run at their own pace; bus 7 has no load until one steps it."""
    model = shipped("ieee14-droop")
    grid = replace(model.grid, loads=replace(model.grid.loads, break_pu=0))
    events = [
        (Fault(at_s=EDGE_S - 0.1, clear_s=EDGE_S, bus="4", x_pu=0.3),),
        (TripBranch(at_s=EDGE_S, branch="7"), TripBranch(at_s=10, branch="3")),
        islanding(EDGE_S - 0.05),
        (LoadStep(at_s=EDGE_S + 0.01, bus="7", dp_mw=20),),
        (LoadStep(at_s=5.55, bus="9", dp_mw=900),),
        tuple(LoadStep(at_s=0.07 * k, bus="5", dp_mw=(-1) ** k) for k in range(60)),
        (),
    ]
    scenarios = [Scenario(events=own) for own in events]
    scenarios += [Scenario(Sampler(grid, 1).starts(1, size)[0]) for size in (0.01, 1, 3)]
    model = replace(model, grid=grid)
    alone = [model.roll_out([one], TIME_S, unit_outputs=True).traces for one in scenarios]
    return model, scenarios, alone


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=30))
def test_all_that_a_lane_writes_is_the_same_in_any_company(picks):
    model, scenarios, alone = around_a_windows_edge()
    together = model.roll_out([scenarios[k] for k in picks], TIME_S, unit_outputs=True).traces
    for row, pick in enumerate(picks):
        for name, values in together._asdict().items():
            np.testing.assert_array_equal(values[row], getattr(alone[pick], name)[0], name)


def test_a_sample_is_the_same_wherever_it_falls_in_its_window():
    model, scenarios, _ = around_a_windows_edge()
    dense = model.roll_out(scenarios, sample_times(10, 0.02))
    for skipped in (0, 1, 17):
        time_s = np.r_[0, TIME_S[1 + skipped :]]
        ours = model.roll_out(scenarios, time_s)
        assert ours.outcomes == dense.outcomes
        at = np.searchsorted(dense.time_s, time_s)
        np.testing.assert_allclose(ours.voltages, dense.voltages[:, at], rtol=0, atol=1e-9)
    assert {o.status for o in dense.outcomes} == {"ok", "islanded", "no_solution"}


@pytest.mark.parametrize("name", tableaus())
def test_each_runge_kutta_pair_and_its_interpolant_have_their_orders(name):
    weights, error_weights, dense_output_weights, *_ = method_named(name)

    def errors(step):
        """On y' = -t y^2 from t = 1, whose solution is 2 / (1 + t^2)."""
        slopes = np.zeros(len(weights))
        for stage, node in enumerate(weights.sum(axis=1)):
            end = 1 + step * weights[stage] @ slopes
            slopes[stage] = -(1 + node * step) * end**2
        bulge = step * dense_output_weights @ slopes
        middle = (1 + end) / 2 + step * (slopes[0] - slopes[-1]) / 8 + bulge / 16
        exact = 2 / (1 + (1 + step * np.array([1, 0.5])) ** 2)
        return np.r_[[end, middle] - exact, step * error_weights @ slopes]

    assert (np.log2(np.abs(errors(0.08) / errors(0.04))) > [5.5, 4.5, 4.5]).all()


def test_a_small_swing_on_a_large_offset_dies_away_as_it_should():
    machines = [ClassicalMachine(inertia_s=h, damping_pu=d) for h, d in ((8, 60), (2, 1))]
    lines = [(1, 4, 0.0, 0.5), (2, 4, 0.0, 0.1), (3, 4, 0.0, 0.2)]
    sources = {2: (0.3, machines[0]), 3: (0.1, machines[1])}
    grid = series_grid("pair", range(1, 5), lines, {4: 0.3 + 0j}, sources, slack=1, report=())
    grid = solve_power_flow(grid, np.array([0.3, 0.1]))
    scenarios = [Scenario(events=(SetpointStep(at_s=0.5, bus="2", dp_mw=50),))]
    model = model_of(grid, machines)
    ours = model.roll_out(scenarios, sample_times(20, 0.02), unit_outputs=True)
    true = simulated(grid, scenarios, 20, 0.02, unit_outputs=True)
    ours, true = (np.ptp(r.traces.units[0, 1:, 1, 0].reshape(20, -1), axis=1) for r in (ours, true))
    assert true[-1] < 0.1 * true[1]
    assert ours[1:] == pytest.approx(true[1:], rel=0.06)


def test_a_collapse_has_no_solution_at_any_tolerance():
    model = shipped("ieee14-droop")
    model = replace(model, grid=replace(model.grid, loads=replace(model.grid.loads, break_pu=0)))
    steps = [LoadStep(at_s=1, bus="14", dp_mw=mw, dq_mvar=mw / 2) for mw in np.linspace(84, 90, 16)]
    scenarios = [Scenario(events=(step,)) for step in steps]
    for rollouts in (
        model.roll_out(scenarios, TIME_S),
        model.fine.roll_out(scenarios, TIME_S),
        simulated(model.grid, scenarios, 10),
    ):
        assert {outcome.status for outcome in rollouts.outcomes} == {"no_solution"}
