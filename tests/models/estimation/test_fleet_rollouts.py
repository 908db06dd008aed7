"""Rollouts of the shipped fleet model with `parameters` or a `history`."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.estimation.fleet_cases import (
    GRID,
    LOW_INERTIA,
    MODEL,
    by_bus,
    measure,
    relative_error,
    simulate,
    start,
    trials,
)
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.estimation.training.trials import turned_starts
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.model_file import read_model
from voltfold.service.registry.store import PRETRAINED

TIME_S = sample_times(4, 0.1)
TRIP = (TripBranch(at_s=0.5, branch="7"),)


def answer(*scenarios, time_s=TIME_S, **options):
    rollouts = MODEL.roll_out(scenarios, time_s, **options)
    inside, _, outside = MODEL.trust(rollouts)
    reasons = [outside.get(k, []) for k in range(len(scenarios))]
    assert inside.tolist() == [not why for why in reasons]
    return rollouts.voltages, reasons


@settings(max_examples=10, deadline=None, derandomize=True)
@given(k_p=st.floats(3.5, 9.5), tau_p_s=st.floats(0.4, 5.5))
def test_any_validated_parameters_follow_the_simulator_and_leave_the_grid_at_rest(k_p, tau_p_s):
    values = np.where([[1], [0], [1], [0]], [k_p, tau_p_s], LOW_INERTIA)
    own = by_bus(values)
    (moved, still), reasons = answer(
        Scenario(start(), events=TRIP, parameters=own), Scenario(parameters=own)
    )
    assert relative_error(moved, simulate(TIME_S, values, events=TRIP)) < 0.01
    assert np.abs(still - GRID.operating_point).max() < 1e-7
    assert reasons == [[], []]


def test_what_a_scenario_leaves_out_is_as_in_the_grids_simulator():
    scenarios = [Scenario(start()), Scenario(start(), parameters={"6": {"tau_p_s": 0.5}})]
    truth = roll_out(CompiledEngine.simulator(GRID), scenarios, TIME_S).voltages
    ours, _ = answer(*scenarios)
    assert max(map(relative_error, ours, truth)) < 0.01 < 0.2 < relative_error(*truth)


@pytest.mark.parametrize("refine", [False, True])
def test_a_history_is_continued_through_an_event(refine):
    later = (TripBranch(at_s=2.5, branch="7"),)
    truth = simulate(np.r_[0, 2 + TIME_S], events=later)[1:]
    window = measure()
    in_equilibrium = Scenario(window.voltages[-1], events=TRIP, parameters=by_bus(LOW_INERTIA))
    (ours, without), reasons = answer(
        Scenario(events=TRIP, history=window, refine=refine), in_equilibrium
    )
    # Even the true parameters are not enough without the hidden states.
    assert relative_error(ours, truth) < 0.01 < 0.05 < relative_error(without, truth)
    assert reasons[0] == []


def test_both_engines_agree():
    scenarios = Scenario(history=measure()), Scenario(start(), parameters={"3": {"k_p": 9}})
    compiled, by_torch = (
        answer(*scenarios, time_s=TIME_S[:6], engine=engine)[0] for engine in ("compiled", "torch")
    )
    assert np.abs(compiled - by_torch).max() < 2e-5


def test_a_result_does_not_depend_on_its_company():
    kinds = [
        Scenario(start()),
        Scenario(start(), parameters={"1": {"k_p": 8}}),
        Scenario(history=measure()),
        Scenario(history=measure(tau=0.05), parameters={"3": {"tau_p_s": 90}}),
    ]
    together, reasons = answer(*kinds * 5)
    for k, scenario in enumerate(kinds):
        (alone,), (why,) = answer(scenario)
        assert all(np.array_equal(alone, voltages) for voltages in together[k::4])
        assert reasons[k::4] == [why] * 5


@pytest.mark.parametrize("values", [{"k_p": 3.49}, {"k_p": 9.51}, {"tau_p_s": 0.39}])
def test_parameters_beyond_the_validated_range_are_outside(values):
    for scenario in (
        Scenario(parameters={"8": values}),
        Scenario(parameters={"8": values}, history=measure()),
    ):
        _, [(reason,)] = answer(scenario)
        assert reason.startswith(f"Source at bus 8: its {next(iter(values))} of")


def test_a_quiet_history_is_outside_unless_the_parameters_are_given():
    quiet = measure(tau=0)
    given = Scenario(history=quiet, parameters=by_bus(LOW_INERTIA))
    _, reasons = answer(Scenario(history=quiet), given)
    assert "too quiet" in reasons[0][0]
    assert reasons[1] == []


def test_a_history_is_refused_where_it_would_be_ignored():
    with pytest.raises(InputError, match=r"scenarios\[0\].voltages: cannot go with a history"):
        answer(Scenario(start(), history=measure()))
    scenarios = [Scenario(), Scenario(history=measure())]
    with pytest.raises(InputError, match=r"scenarios\[1\].history: only a model with an encoder"):
        read_model(PRETRAINED / "ieee14-droop").roll_out(scenarios, TIME_S)
    with pytest.raises(InputError, match=r"scenarios\[1\].history"):
        roll_out(CompiledEngine.simulator(GRID), scenarios, TIME_S)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("noise_pu", [1e-4, 1e-3])
def test_a_large_swing_is_continued_rightly_or_is_outside(noise_pu, refine):
    family = partial(turned_starts, up_to_degree=20)
    drawn = trials(40, 2003, noise_pu, family, future_s=8.0)
    histories = (Scenario(history=each.window, refine=refine) for each in drawn)
    ours, reasons = answer(*histories, time_s=sample_times(8, 0.1))
    errors = np.array(list(map(relative_error, ours, (each.voltages[100::5] for each in drawn))))
    inside = np.array([not why for why in reasons])
    assert (errors[inside] < 0.1).all()
    assert inside.mean() > (0.5 if noise_pu == 1e-4 else 0.1) or not refine
