"""A unit driven by its recorded terminal, and what the events tell of its impedance."""

import numpy as np
import pytest

from small_grids import ring
from stated_machines import three_machines, with_device
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.machines.genrou import Genrou
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, SetpointStep, TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.training.learning import TrainingData, learn
from voltfold.models.grid.training.playback.data import _impedance, playback_data
from voltfold.models.grid.training.playback.replay import Playback, Variants
from voltfold.models.grid.training.simulated import simulate, simulated_runs
from voltfold.models.progress import Progress


def played(grid, scenarios):
    runs = simulated_runs(grid, scenarios, sample_times(2, 0.01))
    return playback_data(grid, [(r, scenarios[int(r.name)].voltages is None) for r in runs], 5)


def test_the_true_machine_follows_its_playback_and_one_with_more_inertia_does_not():
    grid = BUILTIN_GRIDS["ieee39-machines"]()
    scenarios = [
        Scenario(events=(Fault(at_s=0.105, clear_s=0.2, bus="16"),)),
        Scenario(events=(Fault(at_s=0.1, clear_s=0.16, bus="35"),)),  # hides its own current
        Scenario(events=(SetpointStep(at_s=0.2, bus="35", dp_mw=50),)),
        Scenario(Sampler(grid, 0).starts(1)[0]),
    ]
    unit, equations = grid.units.units[5], grid.units.equations[5]
    playback = Playback(played(grid, scenarios)[5], unit.rating_pu, unit.rating_pu, 60)
    parameters = np.tile(unit.parameters[:, None], 2)
    parameters[equations.parameters["inertia_s"], 1] *= 1.1
    variants = Variants(equations, parameters, np.full(2, unit.generator.impedance_pu))
    true, heavier = np.sqrt(playback.squares(variants).T / playback.movement)
    assert true.max() < 2e-3
    assert (heavier > 10 * true).all()


def test_events_at_the_very_start_reveal_the_impedances():
    trips = [Scenario(events=(TripBranch(at_s=0, branch=branch),)) for branch in "123456"]
    found = [source.impedance_pu for source in played(ring(), trips)]
    assert found == pytest.approx(ring().units.impedance_pu, abs=1e-6)


def test_a_source_behind_an_infinite_bus_is_not_taken_to_hold_its_own():
    lines = [(1, 2, 0.01, 0.1), (2, 3, 0.01, 0.1), (3, 4, 0.001, 0.01)]
    sources = {1: (0.3, Droop()), 4: (0.3, Droop(x_pu=0.2))}
    grid = series_grid("shielded", range(1, 5), lines, {2: 0.4}, sources, 3, ())
    step = LoadStep(at_s=1, bus="2", dp_mw=20)
    scenarios = [Scenario(start, events=(step,)) for start in Sampler(grid, 0).starts(6)]
    data = TrainingData(played(grid, scenarios), np.arange(6) % 3)
    found = learn(grid, data, 0, Progress()).parameters.values()
    assert [each["x_pu"] for each in found] == pytest.approx([0.15, 0.2], rel=1e-2)
    assert [each["k_p"] for each in found] == pytest.approx([15, 15], rel=1e-2)


def test_only_at_a_stiff_tie_is_a_tiny_impedance_doubted():
    seen_pu = np.array([0.1j, 0.15j, 0.2j, 0.001j, 0.001j])
    jumps = 0.01 * np.array([[-seen_pu, np.ones(5)]])
    found = _impedance(jumps, np.array([False, False, True, True, False]))
    assert found.imag == pytest.approx([0.1, 0.15, 0.2, 0.125, 0])


def test_each_run_of_a_plant_is_played_back_from_its_own_dispatch():
    grid = with_device(
        three_machines(), "2", Plant(units={id: {"device": Genrou()} for id in "AB"})
    )
    changes = [{"sources": {"2:A": {"p_mw": 10}}}, {"load_scale": 1.2}, {"sources_out": ["2:B"]}]
    starts = [None, *(redispatched(grid, Dispatch(**each)) for each in changes)]
    events, time_s = (Fault(at_s=0.105, clear_s=0.2, bus="16", x_pu=0.1),), sample_times(1, 0.01)
    voltages = simulate(grid, [Scenario(events=events, snapshot=s) for s in starts], time_s)
    runs = [(Run("", time_s, v, events, s), True) for v, s in zip(voltages, starts, strict=True)]
    own, other = grid.units.units[1:3]
    data = playback_data(grid, runs, 5)[1]
    playback = Playback(data, own.rating_pu, 2 * own.rating_pu, grid.frequency_hz, [other])
    assert playback.runs.tolist() == [0, 1, 2]
    assert np.sqrt(playback.squares(Variants.of(own))[:, 0] / playback.movement).max() < 5e-3
