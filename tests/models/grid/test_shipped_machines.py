"""The shipped model of real machines: its accuracy under faults, and its error estimates."""

import numpy as np
import pytest
from scipy.sparse import coo_array

from small_grids import matrix_without, shipped
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import (
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.screening.clearing import critical_clearing
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.training.comparison import compare

TEN_S = sample_times(10, 0.1)
UNSEEN = 2027


@pytest.fixture(scope="module")
def model():
    return shipped("ieee39-machines")


def cleared_fault(duration_s):
    clear_s = 0.1 + duration_s
    fault = Fault(at_s=0.1, clear_s=clear_s, bus="16")
    return Scenario(events=(fault, TripBranch(at_s=clear_s, branch="26")))


def test_faults_cleared_by_a_trip_are_right_inside_and_within_their_estimates(model):
    sampler = Sampler(model.grid, UNSEEN)
    scenarios = [Scenario(events=sampler.cleared_by_trip(sampler.fault(0.1))) for _ in range(60)]
    result, trust = compare(model, scenarios, TEN_S), model.trust(model.roll_out(scenarios, TEN_S))
    errors = result.errors.worse[trust.inside]
    assert trust.inside.mean() > 0.9
    assert np.median(errors) < 0.002
    assert errors.max() < 0.1
    assert (errors <= trust.error[trust.inside]).mean() > 0.8
    assert result.max_residual_pu.max() < 1e-10


def test_noisy_voltages_with_a_changed_matrix_are_right_and_inside(model):
    grid, sampler = model.grid, Sampler(model.grid, UNSEEN)
    starts = grid.operating_point * np.exp(0.01j * sampler.rng.standard_normal((50, grid.size)))
    scenarios = [
        Scenario(start, admittance=coo_array(matrix_without(grid, sampler.switching(0)[0].branch)))
        for start in starts
    ]
    result = compare(model, scenarios, TEN_S)
    assert result.inside.mean() > 0.9
    assert result.errors.worse[result.inside].max() < 0.01


def test_a_turbine_stops_at_its_limit(model):
    beyond = Scenario(events=(SetpointStep(at_s=0.1, bus="38", dp_mw=400),))  # 170 MW are left
    result = compare(model, [beyond], TEN_S)
    assert result.inside[0]
    assert result.errors.worse[0] < 0.01


def test_the_estimate_grows_towards_a_loss_of_synchronism_and_beyond_that_is_outside(model):
    model = model.fine
    rollouts = model.roll_out([cleared_fault(s) for s in np.arange(0.1, 0.3, 0.01)], TEN_S)
    trust = model.trust(rollouts)
    estimates = trust.error[trust.inside]
    assert trust.inside[0]
    assert estimates[-1] > 2 * estimates[0]
    assert not trust.inside[-1]
    assert "loses synchronism" in trust.reasons[len(trust.inside) - 1][-1]


def test_an_estimate_does_not_depend_on_its_batch(model):
    model = model.fine
    scenarios = [cleared_fault(duration_s) for duration_s in (0.02, 0.08, 0.3, 0.12)]
    together = model.trust(model.roll_out(scenarios, TEN_S)).error
    alone = [model.trust(model.roll_out([each], TEN_S)).error[0] for each in scenarios]
    assert len(set(together[[0, 1, 3]])) == 3
    np.testing.assert_array_equal(together, alone)


def test_the_ensemble_disagrees_on_a_limit_that_no_run_reached(model):
    """The valves have no limit on their rates."""
    place = model.units.parameter_place(9, "governor.closing_pu_per_s")
    rates = model.ensemble[:, place]
    assert rates.max() > 1.5 * rates.min()


def test_the_clearing_time_is_just_below_the_simulators(model):
    screener = Screener(model, Limits(), Measures(), 5)
    [found] = critical_clearing(screener, [cleared_fault(0.1)])
    at_it, later = screener.simulate([cleared_fault(k * found.secure_s) for k in (1, 1.15)])
    assert at_it.verdict == "secure" != later.verdict


def test_no_brief_bolted_fault_is_inside_and_badly_wrong(model):
    """Its effect is tiny, and it drives the nearest controls to their limits."""
    faults = [Fault(at_s=1, clear_s=1.02, bus=bus) for bus in model.grid.bus_ids]
    result = compare(model, [Scenario(events=(fault,)) for fault in faults], TEN_S)
    assert result.inside.mean() > 0.8
    assert result.errors.worse[result.inside].max() < 0.1


def test_no_scenario_can_take_a_block_out(model):
    with pytest.raises(InputError, match=r"reheater_s: must be from 0\.001"):
        model.roll_out([Scenario(parameters={"32": {"governor.reheater_s": 0}})], TEN_S)


def test_a_load_step_that_passes_the_nose_is_outside_although_the_voltage_returns():
    step = LoadStep(at_s=1.9, bus="12", dp_mw=1993.47, dq_mvar=-1187.95)
    scenario, model = (
        Scenario(events=(step, TripSource(at_s=2.9, bus="35"))),
        shipped("ieee39-machines"),
    )
    rollouts = model.roll_out([scenario], sample_times(10, 0.1))
    assert np.abs(rollouts.voltages[0, -1]).min() > 0.9
    assert "The voltages collapse" in model.trust(rollouts).reasons[0][0]
