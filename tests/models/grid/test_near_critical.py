"""No rollout is inside and badly wrong, however near it comes to the stability boundary."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from small_grids import PRETRAINED, shipped, simulated
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.scenarios.events import CloseBranch, Fault, LoadStep, TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.surrogate.trust import held_by
from voltfold.models.grid.training.comparison import Comparison, compare
from voltfold.models.grid.training.envelope import WORST_HELD_ERROR, envelope_limits
from voltfold.models.grid.training.near_critical import (
    LONG_FAULTS,
    NEAR_CRITICAL,
    POINTS,
    near_critical_scenarios,
)
from voltfold.models.model_file import read_card

TEN_S = sample_times(10, 0.1)
TIMES_S = np.arange(0.03, 0.61, 0.03).round(2).tolist()


def reclosing(branch, at_s):
    return Scenario(
        events=(TripBranch(at_s=0, branch=branch), CloseBranch(at_s=at_s, branch=branch))
    )


@pytest.mark.parametrize("name", sorted(path.name for path in PRETRAINED.iterdir()))
def test_swept_reclosing_and_clearing_times_are_right_or_outside(name):
    model = shipped(name)
    grid, heaviest = model.grid, Sampler(model.grid, 0).branches_by_flow()
    meshed = [k for k in heaviest if np.isin(grid.branch_rows[k], grid.load_rows).all()]
    branches = [grid.branches[k].id for k in heaviest[:2] + meshed[:3]]
    scenarios = [reclosing(branch, at_s) for branch in branches for at_s in TIMES_S]
    scenarios += [
        Scenario(events=(Fault(at_s=0, clear_s=clear_s, bus=grid.branches[k].from_bus),))
        for k in meshed[:2]
        for clear_s in TIMES_S
    ]
    result = compare(model, scenarios, TEN_S)
    assert result.error[result.inside].max() < 0.1
    assert result.inside.mean() >= 0.6


def test_a_model_that_was_not_validated_on_reclosings_does_not_vouch_for_a_wide_one():
    model = shipped("ieee14")
    assert not model.envelope.covers_reclosings
    wide = Sampler(model.grid, 0).turned(0, 0.3)
    scenarios = [replace(reclosing("1", 0.2), voltages=wide), Scenario(wide), reclosing("1", 0.2)]
    trust = model.trust(model.roll_out(scenarios, TEN_S))
    assert trust.inside.tolist() == [False, True, True]
    assert "Train it again" in trust.reasons[0][0]


def test_training_validates_on_the_near_critical_families():
    assert set(NEAR_CRITICAL) <= set(read_card(PRETRAINED / "ieee14-droop").validation.scores)


def test_a_voltage_collapse_is_outside():
    model = shipped("rts96")
    step = LoadStep(at_s=1.92, bus="124", dp_mw=1320, dq_mvar=-736)
    trust = model.trust(model.roll_out([Scenario(events=(step,))], TEN_S))
    assert any("The voltages collapse" in reason for reason in trust.reasons[0])


def test_long_faults_close_in_on_the_clearing_time_of_the_equal_area_criterion():
    inertia_s, power_pu, x_pu, line_pu = 4.0, 0.8, 0.3, 0.2
    machine = ClassicalMachine(inertia_s=inertia_s, damping_pu=0, x_pu=x_pu)
    grid = series_grid(
        "one", [1, 2], [(1, 2, 0, line_pu)], {}, {1: (power_pu, machine)}, slack=2, report=()
    )
    rest_rad = np.angle(grid.units.thevenin_emf()[0])
    critical_rad = np.arccos((np.pi - 2 * rest_rad) * np.sin(rest_rad) - np.cos(rest_rad))
    starting_s2 = inertia_s * grid.ratings_pu[0] / (np.pi * grid.frequency_hz * power_pu)
    critical_s = np.sqrt(2 * starting_s2 * (critical_rad - rest_rad))

    sweep = near_critical_scenarios(Sampler(grid, 0), 2)[LONG_FAULTS][:POINTS]
    durations_s = np.array([scenario.events[0].clear_s for scenario in sweep])
    assert durations_s[-2] == pytest.approx(critical_s, rel=0.04)
    assert durations_s[0] < 0.2 * critical_s < critical_s < durations_s[-1]
    assert simulated(grid, sweep[-1:]).outcomes[0].status == "ok"


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1))
def test_an_envelope_holds_no_bad_run(seed):
    rng, runs = np.random.default_rng(seed), 60
    ranges = rng.exponential(size=(runs, 5, 2)) * [-1, 1]
    error, no = 10 ** rng.uniform(-4, -0.5, runs), np.zeros(runs, dtype=bool)
    fields = dict.fromkeys(Comparison._fields, no) | {
        "mse": error**2,
        "nothing_changes_mse": np.ones(runs),
        "finished": ~no,
        "ranges": ranges,
        "error_table": np.tile([0.0, 1.0], (runs, 2)),
    }
    held = held_by(envelope_limits(Comparison(**fields), 0.02), ranges)
    assert held.any()
    assert error[held].max() <= WORST_HELD_ERROR
