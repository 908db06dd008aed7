"""What the first fit makes of a source that the events say nothing about."""

import numpy as np
import pytest

from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.scenarios.events import LoadStep
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.checkpoints import NO_CHECKPOINTS
from voltfold.models.grid.surrogate.local_weights import expert_parameters
from voltfold.models.grid.training.simulated import simulated_runs
from voltfold.models.grid.training.local import fit_expert
from voltfold.models.grid.training.tapes import _impedance, record_tapes
from voltfold.models.progress import Progress


def test_a_source_behind_an_infinite_bus_is_not_taken_to_hold_its_own():
    lines = [(1, 2, 0.01, 0.1), (2, 3, 0.01, 0.1), (3, 4, 0.001, 0.01)]
    sources = {1: (0.3, Droop()), 4: (0.3, Droop(x_pu=0.2))}
    grid = series_grid("shielded", range(1, 5), lines, {2: 0.4}, sources, 3, ())
    step = LoadStep(at_s=1, bus="2", dp_mw=20)
    scenarios = [Scenario(start, events=(step,)) for start in Sampler(grid, 0).starts(6)]
    runs = simulated_runs(grid, scenarios, sample_times(2, 0.01))
    tapes, impedance = record_tapes(grid, runs, 5)
    weights = fit_expert(tapes, impedance, Progress(), NO_CHECKPOINTS)
    found = expert_parameters(weights)
    assert found["x_pu"] == pytest.approx([0.15, 0.2], rel=1e-2)
    assert found["k_p"] == pytest.approx([15, 15], rel=1e-2)


def test_only_at_a_stiff_tie_is_a_tiny_impedance_doubted():
    seen_pu = np.array([0.1j, 0.15j, 0.2j, 0.001j, 0.001j])
    jumps = 0.01 * np.array([[-seen_pu, np.ones(5)]])
    found = _impedance(jumps, np.array([False, False, True, True, False]))
    assert found[:, 1] == pytest.approx([0.1, 0.15, 0.2, 0.125, 0])
