import numpy as np
import pytest
from scipy.optimize import brentq

from stated_machines import unit_curves
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.scenarios.events import Fault


def test_its_first_swing_is_that_of_the_equal_area_criterion():
    machine = ClassicalMachine(inertia_s=4, damping_pu=0, x_pu=0.3)
    grid = series_grid("smib", [1, 2], [(1, 2, 0, 0.2)], {}, {1: (0.8, machine)}, 2, ())
    ours = unit_curves(grid, [Fault(at_s=0, clear_s=0.15, bus="1")], 1, 0.001)
    emf = grid.units.thevenin_emf()[0]
    start, peak_pu = np.angle(emf), abs(emf) / 0.5
    cleared = start + 100 * np.pi * 0.8 * 0.15**2 / (4 * 4)
    furthest = brentq(
        lambda angle: 0.8 * (angle - start) - peak_pu * (np.cos(cleared) - np.cos(angle)),
        cleared,
        np.pi - start,
    )
    angle = np.radians(ours["rotor_angle_degree"][:, 0])
    assert [angle[0], angle[150], angle.max()] == pytest.approx([start, cleared, furthest], 1e-5)
    assert np.isnan(ours["field_voltage_pu"]).all()
