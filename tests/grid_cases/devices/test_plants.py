"""Several units on one bus."""

from dataclasses import replace

import numpy as np
import pytest

from small_grids import simulated
from stated_machines import CLEARED_FAULT, CONTROLLED, three_machines, unit_curves, with_device
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import Branch, Source
from voltfold.grid_cases.scenarios.events import Fault, SetpointStep, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.quantities import source_outputs, unit_outputs
from voltfold.models.grid.simulation.rollouts import roll_out

GRID = three_machines()
LOAD_PARTS = "power_pu", "current_pu", "impedance_pu"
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


PAIR = with_plant(A={"device": CONTROLLED, "rating_share": 3}, SW={"device": CONTROLLED})


def behind_a_jumper(grid):
    """The plant's second unit as a source of its own, at a bus 20 that is tied to bus 2."""
    voltage, tie = grid.operating_point[1], 1e-7j
    current = np.conj(grid.source_power_pu[1] / 4 / voltage)
    first, plant, third = grid.sources
    loads = {name: np.r_[getattr(grid.loads, name), 0] for name in LOAD_PARTS}
    return replace(
        grid,
        bus_ids=(*grid.bus_ids, "20"),
        bus_rows={**grid.bus_rows, "20": grid.size},
        branches=(*grid.branches, Branch.series("tie", "2", "20", tie)),
        shunts_pu=np.r_[grid.shunts_pu, 0],
        loads=replace(grid.loads, **loads),
        operating_point=np.r_[grid.operating_point, voltage + tie * current],
        sources=(
            first,
            Source("2", 0.75 * plant.rating_pu, CONTROLLED),
            third,
            Source("20", 0.25 * plant.rating_pu, CONTROLLED),
        ),
    )


ONE_UNIT = {
    "trip": (
        {"events": [TripSource(at_s=0.1, bus="2", unit="sw")]},
        {"events": [TripSource(at_s=0.1, bus="20")]},
    ),
    "set point": (
        {"events": [SetpointStep(at_s=0.1, bus="2", unit="SW", dp_mw=-10)]},
        {"events": [SetpointStep(at_s=0.1, bus="20", dp_mw=-10)]},
    ),
    "set point of what is left": (
        {"events": [TripSource(at_s=0, bus="2", unit="A"), SetpointStep(at_s=1, bus="2", dp_mw=5)]},
        {"events": [TripSource(at_s=0, bus="2"), SetpointStep(at_s=1, bus="20", dp_mw=5)]},
    ),
    "parameters": (
        {"events": CLEARED_FAULT, "parameters": {"2:SW": {"inertia_s": 2}, "2": {"inertia_s": 7}}},
        {"events": CLEARED_FAULT, "parameters": {"20": {"inertia_s": 2}, "2:1": {"inertia_s": 7}}},
    ),
}


@pytest.mark.parametrize("name", ONE_UNIT)
def test_one_unit_of_a_plant_is_named_like_a_source_of_its_own(name):
    in_plant, alone = ONE_UNIT[name]
    ours, apart = unit_curves(PAIR, **in_plant), unit_curves(behind_a_jumper(PAIR), **alone)
    assert np.ptp(ours["p_mw"][:, 2]) > 1
    assert ours["voltages"] == pytest.approx(apart["voltages"][:, :-1], abs=1e-5)
    assert ours["p_mw"] == pytest.approx(apart["p_mw"][:, [0, 1, 3, 2]], abs=1e-2)


def test_a_plants_frequency_is_that_of_the_units_that_are_left():
    trips = TripSource(at_s=0.1, bus="2", unit="SW"), TripSource(at_s=1.5, bus="2")
    rollouts = simulated(PAIR, [Scenario(events=trips)], unit_outputs=True)
    frequency_hz = source_outputs(rollouts)["frequency_hz"][0, :, 1]
    expected = 60 * (1 + unit_outputs(rollouts)["speed_deviation_pu"][0, :, 1])
    assert frequency_hz == pytest.approx(expected, nan_ok=True)
    assert np.isnan(frequency_hz).tolist() == [False] * 15 + [True] * 6


TRIP_SW = TripSource(at_s=0, bus="2", unit="SW")


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (Scenario(events=(TripSource(at_s=0, bus="2", unit="B"),)), r"\.unit: .* it has A, SW"),
        (Scenario(events=(TRIP_SW, TRIP_SW)), r"events\[1\].unit: unit 2:SW has already tripped"),
        (Scenario(parameters={"2:B": {"inertia_s": 2}}), r"parameters.2:B: .* it has A, SW"),
        (Scenario(parameters={"16:1": {"inertia_s": 2}}), "is a load bus"),
    ],
)
def test_a_unit_that_is_not_there_is_refused(scenario, message):
    with pytest.raises(InputError, match=message):
        simulated(PAIR, [scenario])


@pytest.mark.parametrize(
    "scenario", [Scenario(events=(TRIP_SW,)), Scenario(parameters={"2:A": {"inertia_s": 2}})]
)
def test_a_model_that_lumps_a_plant_does_not_take_one_of_its_units_for_the_whole(scenario):
    lumped = CompiledEngine(PAIR, PAIR.assemble(GRID.units.units))
    with pytest.raises(InputError, match="one unit for all those at bus 2"):
        roll_out(lumped, [scenario], np.arange(2.0))
