"""A plant that loses its step-up transformer trips, and the rest goes on."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array

from small_grids import matrix_without, simulated
from stated_machines import three_machines
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.network.power_flow import solve_power_flow
from voltfold.grid_cases.scenarios.events import CloseBranch, TripBranch, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.screener import Screener


def trips(*branches, at_s=0.0):
    return tuple(TripBranch(at_s=at_s, branch=branch) for branch in branches)


def test_it_is_the_same_as_the_units_trip_however_it_is_given():
    grid, unit = three_machines(), TripSource(at_s=0, bus="3")
    scenarios = [
        Scenario(events=(unit,)),
        Scenario(events=trips("3")),
        Scenario(admittance=coo_array(matrix_without(grid, "3"))),
        Scenario(events=(*trips("3"), unit.model_copy(update={"at_s": 0.3}))),
        Scenario(events=(*trips("3"), CloseBranch(at_s=0.5, branch="3"))),
    ]
    rollouts = simulated(grid, scenarios, 1.0)
    others = np.delete(rollouts.voltages, 2, axis=2)
    assert others[1:] == pytest.approx(np.tile(others[0], (4, 1, 1)), abs=1e-6)
    assert (rollouts.voltages[1:, -1, 2] == 0).tolist() == [True, True, True, False]
    assert (rollouts.outcomes[1].status, "bus 3" in rollouts.outcomes[1].detail) == ("ok", True)


def two_plants(loads_pu, output_pu=0.3):
    """Units 2 and 3 stand behind bus 4, with bus 7 on unit 2, and unit 5 stands behind bus 6."""
    lines = [(1, 6), (6, 4), (4, 2), (4, 3), (6, 5), (2, 7)]
    sources = dict.fromkeys((2, 3, 5), (output_pu, ClassicalMachine()))
    lines = [(start, end, 0.001, 0.05) for start, end in lines]
    return series_grid("plants", range(1, 8), lines, loads_pu, sources, slack=1, report=())


@pytest.mark.parametrize(
    ("loads_pu", "branch", "tripped"),
    [
        ({}, "2", "23"),
        ({2: 0.04, 7: 0.05}, "2", "23"),
        ({2: 0.04, 7: 0.05}, "3", "2"),
        ({2: 0.06, 7: 0.05}, "3", None),  # too much for auxiliaries
        ({4: 0.02}, "2", None),  # a customer
        ({}, "1", None),  # two plants
    ],
)
def test_only_one_plant_with_its_auxiliaries_trips(loads_pu, branch, tripped):
    grid, scenario = two_plants(loads_pu), Scenario(events=trips(branch, at_s=0.1))
    [timeline] = build_timelines(grid, [scenario], 1)
    assert "".join(grid.sources[k].bus for k in timeline.cut_off_sources) == (tripped or "")
    assert (timeline.islanding is None, timeline.first_split.at_s) == (bool(tripped), 0.1)
    [finding] = Screener(grid, Limits(), Measures(), 1.0).screen([scenario])
    assert finding.broken == ([] if tripped else ["islanded"])


def test_auxiliaries_that_a_running_unit_loses_are_lost_load():
    grid = two_plants({7: 0.05})
    scenario = Scenario(events=trips("6"))
    assert Screener(grid, Limits(), Measures(), 1.0).screen([scenario])[0].broken == ["lost_load"]


def test_a_load_beside_a_synchronous_condenser_is_no_auxiliary():
    grid, scenario = two_plants({5: 0.06}, output_pu=0), Scenario(events=trips("5"))
    assert Screener(grid, Limits(), Measures(), 1.0).screen([scenario])[0].broken == ["islanded"]


def test_a_load_that_is_stated_as_a_shunt_is_lost_load():
    grid = two_plants({})
    grid = solve_power_flow(replace(grid, shunts_pu=0.2 * np.eye(7, dtype=complex)[6]))
    [finding] = Screener(grid, Limits(), Measures(), 1.0).screen([Scenario(events=trips("6"))])
    assert (finding.broken, finding.lost_load_mw) == (["lost_load"], pytest.approx(20, abs=0.1))
