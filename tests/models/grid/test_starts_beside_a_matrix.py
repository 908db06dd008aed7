"""Voltages beside a matrix are the state before it, unless they meet its load equations."""

import numpy as np
import pytest
from scipy.sparse import coo_array

from small_grids import matrix_without, ring, shipped, simulated
from voltfold.grid_cases.scenarios.events import TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times

# Branch 5 joins two sources, so no load equation shows whether it is there. Bus 6 dies without 7.
BRANCHES = ["1", "3", "5", "7"]


def beside_and_as_event(grid, branch, voltages):
    beside = Scenario(voltages, coo_array(matrix_without(grid, branch)))
    return [beside, Scenario(voltages, events=(TripBranch(at_s=0, branch=branch),))]


def consistent_start(grid):
    return simulated(grid, [Scenario(Sampler(grid, 0).starts(1, 0.3)[0])]).start[0]


@pytest.mark.parametrize("decimals", [16, 4])
@pytest.mark.parametrize("branch", BRANCHES)
def test_voltages_from_before_an_outage_give_what_its_event_gives(branch, decimals):
    for before in [ring().operating_point] + [consistent_start(ring())] * (branch != "5"):
        rollouts = simulated(ring(), beside_and_as_event(ring(), branch, before.round(decimals)))
        assert rollouts.voltages[0] == pytest.approx(rollouts.voltages[1], abs=1e-8)
        assert rollouts.start_correction_pu[0] < 2e-4


@pytest.mark.parametrize("branch", BRANCHES)
def test_voltages_from_just_after_an_outage_are_kept(branch):
    beside, event = beside_and_as_event(ring(), branch, consistent_start(ring()))
    expected = simulated(ring(), [event]).voltages[0]
    beside.voltages = expected[0]
    assert simulated(ring(), [beside]).voltages[0] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_a_model_reads_them_alike(engine):
    model = shipped("ieee39-machines")
    scenarios = beside_and_as_event(model.grid, "7", model.grid.operating_point)
    voltages = model.roll_out(scenarios, sample_times(0.2, 0.1), engine=engine).voltages
    assert np.abs(voltages[0, 0] - model.grid.operating_point).max() > 1e-3
    assert voltages[0] == pytest.approx(voltages[1], abs=1e-8)
