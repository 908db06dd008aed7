"""Grid-following inverters in the engines: the network, events, islands and small signals."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from small_grids import load_mismatch_pu, matrix_without, simulated
from stated_machines import (
    CONTROLLED,
    SOLAR,
    three_machines,
    unit_curves,
    with_device,
    with_solar,
)
from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.devices.inverters.regca1 import Regca1
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.dynamics import Dynamics, with_dynamics
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.scenarios.events import (
    CloseBranch,
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.quantities import source_outputs, unit_outputs
from voltfold.models.grid.simulation.reference.engine import TorchEngine
from voltfold.models.grid.simulation.rollouts import plan_rollouts, roll_out

PV = 2  # its unit's place, and its bus's row


def fault(bus, x_pu=0.0, clear_s=0.2):
    return Scenario(events=(Fault(at_s=0.1, clear_s=clear_s, bus=bus, x_pu=x_pu),))


def with_power_loads(grid):
    drawn = grid.loads.consumption_pu(np.abs(grid.operating_point))
    return replace(grid, loads=Loads.constant_power(drawn))


def beside_a_machine():
    units = {"G": {"device": CONTROLLED, "rating_share": 2}, "PV": {"device": SOLAR}}
    return with_device(three_machines(), "3", Plant(units=units))


def test_it_is_a_current_at_the_voltages_angle_from_the_instant_of_an_event():
    grid = with_device(three_machines(), "3", Regca1())
    events = LoadStep(at_s=0.1, bus="17", dp_mw=30), TripBranch(at_s=1, branch="4")
    curves = unit_curves(grid, events, 3, 0.01)
    current = (curves["p_mw"] + 1j * curves["q_mvar"])[:, PV] / abs(curves["voltages"][:, PV])
    assert np.ptp(np.unwrap(np.angle(curves["voltages"][:, PV]))) > 1
    assert current[10] == pytest.approx(current[0], rel=1e-6)
    assert current == pytest.approx(current[0], rel=2e-3)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    make=st.sampled_from([with_solar, beside_a_machine]),
    power_loads=st.booleans(),
    bus=st.sampled_from(["2", "3", "16", "17"]),
    x_pu=st.sampled_from([0, 1e-4, 0.01, 0.1]),
)
def test_it_rides_through_any_fault_with_the_network_solved(make, power_loads, bus, x_pu):
    grid = with_power_loads(make()) if power_loads else make()
    engine = CompiledEngine.simulator(grid, 2e-5)
    ours = roll_out(engine, [fault(bus, x_pu)], sample_times(4, 0.02), unit_outputs=True)
    assert ours.outcomes[0].status == "ok"
    assert ours.traces.max_residual_pu[0] < 1e-10
    assert load_mismatch_pu(grid, matrix_without(grid), ours.voltages[0, 50:]) < 1e-10
    power, vm_pu = ours.traces.units[0, :, -1, :2], np.abs(ours.voltages[0, :, PV])
    assert (np.hypot(*power.T) <= 1.15 * vm_pu * grid.units.ratings_pu[-1] + 1e-9).all()
    assert power[-1, 0] == pytest.approx(power[0, 0], rel=0.02)


def test_a_result_does_not_depend_on_its_batch():
    grid = with_power_loads(with_solar())
    scenarios = [fault(bus, x_pu, 0.13 + x_pu) for bus in ("3", "17") for x_pu in (0, 1e-3, 0.1)]
    together = simulated(grid, scenarios, 0.5, 0.01).voltages
    for scenario, voltages in zip(scenarios, together, strict=True):
        np.testing.assert_array_equal(simulated(grid, [scenario], 0.5, 0.01).voltages[0], voltages)


def test_the_torch_engine_agrees():
    grid, time_s = beside_a_machine(), sample_times(0.16, 0.02)
    engines = CompiledEngine.simulator(grid), TorchEngine(grid, grid.units, 1e-5)
    ours, theirs = (
        plan_rollouts(each, [fault("17", 0.05, 0.14)], time_s, monitors_swing=True).run()
        for each in engines
    )
    np.testing.assert_allclose(theirs.voltages, ours.voltages, atol=2e-4)
    assert theirs.traces.swing_cosine == pytest.approx(ours.traces.swing_cosine, abs=1e-4)
    assert ours.traces.swing_cosine > 0.99  # although the inverter's current turns by far more


def test_an_island_of_inverters_alone_is_dead_until_it_is_reconnected():
    grid = with_solar()
    events = TripBranch(at_s=0.1, branch="3"), CloseBranch(at_s=0.3, branch="3")
    curves = unit_curves(grid, events, 3, 0.05)
    assert not curves["voltages"][2:6, PV].any()
    assert not curves["p_mw"][2:6, PV].any()
    assert curves["p_mw"][-1, PV] == pytest.approx(curves["p_mw"][0, PV], rel=0.02)
    blackout = unit_curves(grid, [TripSource(at_s=0.1, bus=bus) for bus in "12"], 1, 0.1)
    assert not blackout["voltages"][1:].any()


def test_a_grid_of_such_inverters_alone_is_refused():
    with pytest.raises(InputError, match="at bus 1, 2, 3 have no machine"):
        with_dynamics(three_machines(), Dynamics(all=SOLAR))


def test_a_plants_frequency_is_that_of_its_machine():
    ours = simulated(beside_a_machine(), [fault("17", 0.05)], 0.5, 0.01, unit_outputs=True)
    offset_hz = source_outputs(ours)["frequency_hz"][0, :, PV] - 60
    machine_hz, inverter_hz = 60 * unit_outputs(ours)["speed_deviation_pu"][0, :, PV:].T
    assert offset_hz == pytest.approx(machine_hz, abs=1e-9)
    assert np.abs(inverter_hz - machine_hz).max() > 0.05


def test_its_trip_leaves_the_others_running():
    curves = unit_curves(with_solar(), [TripSource(at_s=0.1, bus="3")], 1, 0.1)
    assert np.abs(curves["voltages"]).min() > 0.5
    assert not curves["p_mw"][1:, PV].any()


@pytest.mark.parametrize("make", [with_solar, beside_a_machine])
def test_a_start_is_kept_and_moves_as_the_linearisation_says(make):
    grid, time_s = make(), sample_times(1, 0.05)
    nudged = grid.operating_point * np.exp(1e-4 * np.array([0, 1j, 0.3 - 1j, 0, 0]))
    ours = simulated(grid, [Scenario(nudged)], 1, 0.05)
    np.testing.assert_allclose(ours.voltages[0, 0, :3], nudged[:3], rtol=0, atol=1e-10)
    linear = linearise_devices(grid)
    assert linear.instability() is None
    moved = np.abs(ours.voltages - grid.operating_point).max()
    np.testing.assert_allclose(linear.rollout(ours.start, time_s), ours.voltages, atol=0.01 * moved)


@pytest.mark.parametrize("frequency_control", [0, 1])
def test_it_follows_a_step_of_its_set_point(frequency_control):
    plant = {"type": "repca1", "frequency_control": frequency_control, "overfrequency_gain": 0}
    device = Regca1(electrical_control={"type": "reecb1"}, plant_control=plant)
    grid = with_device(three_machines(), "3", device)
    p_mw = unit_curves(grid, [SetpointStep(at_s=0.1, bus="3", dp_mw=10)], 15, 1)["p_mw"][:, PV]
    assert p_mw[-1] - p_mw[0] == pytest.approx(10, abs=0.1)
