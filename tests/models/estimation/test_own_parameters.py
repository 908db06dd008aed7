"""Scenarios that set their sources' parameters, in the simulator and on ordinary models."""

from dataclasses import replace

import numpy as np
import pytest

from stated_machines import CLEARED_FAULT, CONTROLLED, stated_model, three_machines, with_device
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.inverters.saturating_droop import SaturatingDroop
from voltfold.grid_cases.devices.inverters.virtual_oscillator import VirtualOscillator
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import LoadStep
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu import packing
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.model_file import read_model
from voltfold.service.registry.store import PRETRAINED

GRID = BUILTIN_GRIDS["ieee14-droop"]()
TIME_S = sample_times(2, 0.1)
STEP = (LoadStep(at_s=0.1, bus="4", dp_mw=40, dq_mvar=20),)
# The default droop's equations.
DROOP_WEIGHTS = [[0, -0.05, 0, -1, 0, 0], [0, 0, 0, 0, 1, 0], [-30, 0, 0, 0, -2, 0]]


@pytest.fixture
def _same_solver(monkeypatch):
    """How closely a step solves the loads follows the grid's parameters, and moves last bits."""
    monkeypatch.setattr(packing, "_power_scale", lambda _: 0.01)


def simulated(grid, scenarios):
    return roll_out(CompiledEngine.simulator(grid), scenarios, TIME_S).voltages


def with_device_at_bus_3(device):
    return with_device(GRID, "3", device)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (Droop, {"k_p": 9, "tau_p_s": 0.3, "k_q": 0.2, "tau_q_s": 2}),
        (SaturatingDroop, {"tau_p_s": 0.3}),
        (ClassicalMachine, {"inertia_s": 2, "damping_pu": 7}),
        (VirtualOscillator, {"eta": 0.1, "alpha": 2}),
    ],
)
@pytest.mark.usefixtures("_same_solver")
def test_parameters_in_the_simulator_equal_a_grid_built_with_them(kind, values):
    scenarios = [Scenario(events=STEP, parameters={"3": values}), Scenario(events=STEP)]
    changed, plain = simulated(with_device_at_bus_3(kind()), scenarios)
    assert np.array_equal(
        changed, simulated(with_device_at_bus_3(kind(**values)), scenarios[1:])[0]
    )
    assert np.array_equal(plain, simulated(with_device_at_bus_3(kind()), scenarios[1:])[0])
    assert np.abs(changed - plain).max() > 1e-4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("inertia_s", 2.5),
        ("td_transient_s", 3),
        ("governor.droop_pu", 0.02),
        ("exciter.avr_gain", 120),
        ("stabiliser.speed_gain", 2),
    ],
)
@pytest.mark.usefixtures("_same_solver")
def test_a_machines_and_its_controls_parameters_equal_a_grid_built_with_them(name, value):
    stated, (role, _, field) = CONTROLLED.model_dump(), name.rpartition(".")
    (stated[role] if role else stated)[field] = value
    grid, own = three_machines(), {"2": {name: value}}
    plain = Scenario(events=CLEARED_FAULT)
    changed, same, in_equilibrium = simulated(
        grid, [replace(plain, parameters=own), plain, Scenario(parameters=own)]
    )
    built = with_device(grid, "2", CONTROLLED.model_validate(stated))
    assert np.array_equal(changed, simulated(built, [plain])[0])
    assert np.array_equal(same, simulated(grid, [plain])[0])
    assert np.abs(changed - same).max() > 1e-4
    assert np.abs(in_equilibrium - grid.operating_point).max() < 1e-9


@pytest.mark.parametrize(
    ("bus", "name"),
    [("3", "governor.droop_pu"), ("2", "xd_transient_pu"), ("2", "exciter.feedback_gain_s")],
)
def test_what_a_unit_lacks_and_its_reactances_cannot_be_set(bus, name):
    with pytest.raises(InputError, match="cannot be set on this source; use inertia_s"):
        simulated(three_machines(), [Scenario(parameters={bus: {name: 0.1}})])


@pytest.mark.parametrize(
    ("parameters", "field", "words"),
    [
        ({"4": {"k_p": 5}}, "4", "not a source"),
        ({"99": {"k_p": 5}}, "99", "no energised bus"),
        ({"3": {"inertia_s": 5}}, "3.inertia_s", "use k_p or tau_p_s"),
        ({"3": {"x_pu": 0.1}}, "3.x_pu", "cannot be set"),
        ({"3": {"tau_p_s": 0}}, "3.tau_p_s", "from 0.001"),
        ({"3": {"k_p": float("nan")}}, "3.k_p", "must be from"),
    ],
)
def test_bad_parameters_are_named(parameters, field, words):
    with pytest.raises(InputError, match=words) as caught:
        simulated(GRID, [Scenario(), Scenario(parameters=parameters)])
    assert caught.value.field == f"scenarios[1].parameters.{field}"


@pytest.mark.parametrize("engine", ["compiled", "torch"])
@pytest.mark.parametrize("law", [Droop(x_pu=0), NeuralDroop(output_weights=DROOP_WEIGHTS)])
def test_a_model_that_is_pure_droop_takes_parameters_but_does_not_vouch_for_them(law, engine):
    grid = replace(GRID, sources=tuple(replace(s, device=Droop(x_pu=0)) for s in GRID.sources))
    units = grid.assemble([replace(unit, generator=law) for unit in grid.units.units])
    model = stated_model(grid, units=units)
    own = {"1": {"k_p": 12, "tau_p_s": 0.8}, "3": {"k_q": 0.5}}
    scenarios = [Scenario(events=STEP, parameters=own), Scenario(events=STEP)]
    time_s = TIME_S[:8]
    ours, truth = (
        model.roll_out(scenarios, time_s, engine=engine),
        simulated(grid, scenarios)[:, :8],
    )
    assert np.abs(ours.voltages - truth).max() < 0.01 * np.abs(truth[0] - truth[1]).max()
    assert model.trust(ours).inside.tolist() == [False, True]
    assert "validated only" in model.trust(ours).reasons[0][0]
    if engine == "compiled":
        assert np.array_equal(ours.voltages[1], model.roll_out(scenarios[1:], time_s).voltages[0])


def test_a_model_whose_correction_was_fitted_to_fixed_parameters_refuses_others():
    model = read_model(PRETRAINED / "ieee14-droop")
    with pytest.raises(InputError, match="cannot be set on this source; use tau_p_s"):
        model.roll_out([Scenario(parameters={"3": {"k_p": 7}})], TIME_S)
