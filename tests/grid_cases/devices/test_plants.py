"""Several units on one bus."""

import numpy as np
import pytest

from stated_machines import CLEARED_FAULT, CONTROLLED, three_machines, unit_curves, with_device
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.scenarios.events import Fault, SetpointStep, TripSource

GRID = three_machines()
SCENARIOS = {
    "fault": {"events": CLEARED_FAULT},
    "set point": {"events": [SetpointStep(at_s=0.1, bus="2", dp_mw=10)]},
    "trip": {"events": [TripSource(at_s=0.1, bus="2")]},
    "start": {"voltages": GRID.operating_point * [1, 1.02 * np.exp(0.05j), 1, 1, 1]},
    "parameters": {"events": CLEARED_FAULT, "parameters": {"2": {"inertia_s": 2}}},
}


def with_plant(**units):
    return with_device(GRID, "2", Plant(units=units))


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("share", [0.5, 0.2])
def test_like_units_that_share_by_rating_are_one_whole(name, share):
    grid = with_plant(
        A={"device": CONTROLLED, "rating_share": 300 * share},
        B={"device": CONTROLLED, "rating_share": 300 * (1 - share)},
    )
    whole, parts = (unit_curves(each, **SCENARIOS[name]) for each in (GRID, grid))
    assert np.abs(parts["voltages"] - whole["voltages"]).max() < 1e-6
    for output in ("rotor_angle_degree", "field_voltage_pu", "p_mw", "q_mvar"):
        shares = [1, share, 1 - share, 1] if output in ("p_mw", "q_mvar") else 1
        expected = whole[output][:, [0, 1, 1, 2]] * shares
        assert parts[output] == pytest.approx(expected, abs=1e-3, nan_ok=True), output


def test_unlike_units_rest_at_their_shares_of_the_power():
    grid = with_plant(
        G={"device": CONTROLLED, "rating_share": 1, "power_share": 60},
        PV={"device": Droop(), "rating_share": 1, "power_share": 20},
        SC={"device": ClassicalMachine(), "rating_share": 2, "power_share": 0},
    )
    assert [unit.name for unit in grid.units.units] == ["1:1", "2:G", "2:PV", "2:SC", "3:1"]
    assert grid.units.ratings_pu.tolist() == [2, 0.25, 0.25, 0.5, 1]
    ours = unit_curves(grid)
    power = (ours["p_mw"] + 1j * ours["q_mvar"])[:, 1:4]
    assert np.abs(power - 100 * grid.source_power_pu[1] * np.array([0.75, 0.25, 0])).max() < 1e-6
    assert np.abs(ours["voltages"] - GRID.operating_point).max() < 1e-9


def test_each_rotor_speeds_up_by_its_own_power_and_inertia():
    grid = with_plant(
        A={"device": ClassicalMachine(inertia_s=2, damping_pu=0), "power_share": 3},
        B={"device": ClassicalMachine(inertia_s=5, damping_pu=0), "power_share": 1},
    )
    ours = unit_curves(grid, [Fault(at_s=0, clear_s=0.1, bus="2")], 0.1, 0.1)
    power_pu = 0.7 * np.array([0.75, 0.25]) / 0.5  # of each one's rating
    assert ours["speed_deviation_pu"][-1, 1:3] == pytest.approx(0.1 * power_pu / [2 * 2, 2 * 5])
