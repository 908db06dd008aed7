"""A loss of synchronism is outside, even if a whole ensemble agrees on it."""

from dataclasses import replace

import numpy as np
import pytest

from stated_machines import stated_model
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.equations import ROTOR_ANGLE
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.network.elements import Source
from voltfold.grid_cases.scenarios.events import Fault
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times


def two_like_areas():
    machine = ClassicalMachine(damping_pu=2)
    lines = [(1, 5, 0, 0.1), (2, 5, 0, 0.1), (3, 6, 0, 0.1), (4, 6, 0, 0.1), (5, 6, 0, 0.7)]
    dispatch = {2: (0.5, machine), 3: (0.4, machine), 4: (0.4, machine)}
    grid = series_grid("two", range(1, 7), lines, {5: 0.3, 6: 1.5}, dispatch, slack=1, report=())
    return replace(grid, slacks=(), sources=(Source("1", 1.0, machine), *grid.sources))


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_two_like_areas_that_slip_against_each_other(engine):
    model = stated_model(two_like_areas(), spread=1e-12)
    faults = [Fault(at_s=0, clear_s=s, bus="5", x_pu=0.001) for s in (0.05, 0.1, 0.3, 0.4)]
    scenarios = [Scenario(events=(fault,)) for fault in faults]
    rollouts = model.roll_out(scenarios, sample_times(2, 0.05), engine=engine, unit_outputs=True)
    slipped = np.ptp(rollouts.traces.units[..., ROTOR_ANGLE], axis=2).max(axis=1) > 2 * np.pi
    assert slipped.tolist() == [False, False, True, True]
    assert (model.trust(rollouts).inside != slipped).all()
