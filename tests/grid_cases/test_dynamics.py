import numpy as np
import pytest

from small_grids import ring
from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.dynamics import Dynamics, with_dynamics


def test_a_machine_on_an_infinite_bus_swings_at_the_textbook_frequency():
    machine = ClassicalMachine(inertia_s=3.5, damping_pu=2, x_pu=0.3)
    grid = series_grid("smib", [1, 2], [(1, 2, 0, 0.4)], {}, {1: (0.8, machine)}, 2, ())
    emf = grid.units.thevenin_emf()[0]
    synchronising = abs(emf) * np.cos(np.angle(emf)) / 0.7
    expected = np.roots([2 * 3.5, 2, 2 * np.pi * 50 * synchronising])
    values = np.linalg.eigvals(linearise_devices(grid).rates)
    assert values[values.imag.argmax()] == pytest.approx(expected[expected.imag.argmax()])


def test_devices_and_ratings_are_set_by_bus():
    chosen = Dynamics(all=Droop(k_p=7), devices={"3": ClassicalMachine()}, ratings_mva={"2": 250})
    grid = with_dynamics(ring(), chosen)
    assert [s.device for s in grid.sources] == [Droop(k_p=7), Droop(k_p=7), ClassicalMachine()]
    assert grid.ratings_pu.tolist() == [1.5, 2.5, 1.0]
    assert grid.dynamics_assumed  # most parameters were left at their defaults


def test_an_unstable_mode_names_its_source():
    with pytest.raises(InputError, match=r"unstable.*sources at bus 3"):
        with_dynamics(ring(), Dynamics(devices={"3": ClassicalMachine(damping_pu=-30)}))


def test_a_device_needs_a_source_bus():
    with pytest.raises(InputError, match=r"dynamics\.devices\.4: bus '4' is a load bus"):
        with_dynamics(ring(), Dynamics(devices={"4": Droop()}))
