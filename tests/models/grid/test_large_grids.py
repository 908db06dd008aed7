"""Memory grows linearly with the buses, on each path from an import to a study."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from large_grids import mesh, peak_bytes
from small_grids import simulated
from stated_machines import stated_model
from voltfold.grid_cases.analysis import small_signal
from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.dynamics import with_dynamics
from voltfold.grid_cases.recordings.runs import Dataset
from voltfold.grid_cases.scenarios.events import TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.screening.contingencies import outages
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.held_out import held_out_scenarios
from voltfold.models.grid.training.playback.data import playback_data
from voltfold.models.grid.training.playback.replay import Playback, Variants
from voltfold.models.grid.training.run_counts import sources_to_disturb
from voltfold.models.grid.training.simulated import mixed_scenarios, simulated_runs
from voltfold.models.grid.training.train import check_trainable

grid_of = cache(mesh)


def check_stability(grid):
    assert not with_dynamics(grid, None).report


def roll_out_the_linearised_grid(grid):
    linearise_devices(grid).rollout(Sampler(grid, 0).starts(2), np.array([0, 0.1]))


def simulate_from_the_nearest_start(grid):
    start, trip = Sampler(grid, 0).starts(1)[0], TripBranch(at_s=0.01, branch="9")
    rollouts = simulated(grid, [Scenario(start, events=(trip,), start="nearest")], 0.02, 0.02)
    assert rollouts.outcomes[0].status == "ok"


def prepare_every_outage(grid):
    build_timelines(grid, [Scenario(events=each.events) for each in outages(grid)], 1)


def play_runs_back(grid):
    """A fit does this for one source at a time."""
    scenarios = mixed_scenarios(Sampler(grid, 0), 2, 0.06, events=False)
    runs = simulated_runs(grid, scenarios, sample_times(0.06, 0.01))
    unit, data = grid.units.units[0], playback_data(grid, [(run, False) for run in runs], 5)[0]
    impedance_pu = np.array([unit.generator.impedance_pu])
    variants = Variants(grid.units.equations[0], unit.parameters[:, None], impedance_pu)
    Playback(data, unit.rating_pu, unit.rating_pu, grid.frequency_hz).residuals(variants)


def screen_an_outage(grid):
    model = stated_model(grid)
    screener = Screener(model, Limits.usual(grid), Measures(), 0.1, spacings_s=(0.05,))
    assert screener.simulate([Scenario(events=outages(grid)[9].events)])[0].status == "ok"


@pytest.mark.parametrize(
    "work",
    [
        check_stability,
        roll_out_the_linearised_grid,
        simulate_from_the_nearest_start,
        prepare_every_outage,
        play_runs_back,
        screen_an_outage,
    ],
)
def test_four_times_the_buses_take_about_four_times_the_memory(monkeypatch, work):
    monkeypatch.setattr(small_signal, "MOST_EXPM_STATES", 0)  # or the two would differ in method
    work(mesh(16))  # loads what is loaded once
    small, large = (replace(grid_of(buses)) for buses in (900, 3600))  # with nothing cached
    assert peak_bytes(lambda: work(large)) < 5.5 * peak_bytes(lambda: work(small))


def test_validation_takes_no_more_bus_rollouts_on_a_larger_grid():
    def bus_rollouts(grid):
        return grid.size * len(held_out_scenarios(grid, (0,), 1)["source trips"])

    assert sources_to_disturb(grid_of(900)) == list(range(len(grid_of(900).sources)))
    assert bus_rollouts(grid_of(3600)) < 1.2 * bus_rollouts(grid_of(1400))
    assert grid_of(3600).ratings_pu.argmax() in sources_to_disturb(grid_of(3600))


def test_training_that_would_not_fit_in_memory_is_refused():
    with pytest.raises(InputError, match="runs: with 899 sources, at most 222"):
        check_trainable(grid_of(3600), TrainingSettings(runs=300))
    with pytest.raises(InputError, match=r"dataset: .* up to 2000 buses"):
        check_trainable(grid_of(3600), TrainingSettings(), Dataset("runs", ()))
