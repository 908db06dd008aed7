from dataclasses import replace

import numpy as np
import pytest

from grid_cases.devices.psse_cases import errors_against, needs_traces, saturation
from stated_machines import unit_curves
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine
from voltfold.grid_cases.scenarios.events import Fault


@needs_traces
def test_it_follows_psses_genrou():
    [error] = errors_against("genrou", **saturation(0.1, 0.8)).values()
    assert error < 0.012


@needs_traces
def test_it_follows_psses_genrou_without_saturation():
    [error] = errors_against("genrou_no_saturation").values()
    assert error < 0.012


def on_a_line(machine, power_pu=0.0):
    return series_grid("smib", [1, 2], [(1, 2, 0, 0.2)], {}, {1: (power_pu, machine)}, 2, ())


def test_a_short_circuits_current_decays_with_the_textbook_time_constants():
    machine, outside_pu = RoundRotorMachine(td_subtransient_s=0.02), 0.01
    unloaded = replace(on_a_line(machine), slacks=())
    ours = unit_curves(unloaded, [Fault(at_s=0, clear_s=99, bus="1", x_pu=outside_pu)], 12, 0.01)
    current, time_s = np.abs(ours["voltages"][:, 0]) / outside_pu, ours["time_s"]
    synchronous, transient, subtransient = np.array([1.8, 0.3, 0.22]) + outside_pu
    slow_s, fast_s = 6 * transient / synchronous, 0.02 * subtransient / transient
    expected = (
        1 / synchronous
        + (1 / transient - 1 / synchronous) * np.exp(-time_s / slow_s)
        + (1 / subtransient - 1 / transient) * np.exp(-time_s / fast_s)
    )
    assert current[[0, -1]] == pytest.approx([1 / subtransient, 1 / synchronous], rel=1e-4)
    assert current == pytest.approx(expected, rel=0.02)  # the formula takes the two apart


def test_at_rest_it_is_the_phasor_diagram():
    grid = on_a_line(RoundRotorMachine(r_pu=0.01), 0.8)
    ours, voltage = unit_curves(grid, t_end_s=1, dt_s=1), grid.operating_point[0]
    current = np.conj(grid.source_power_pu[0] / voltage)
    on_q_axis = voltage + (0.01 + 1.7j) * current
    d_current = -(current * abs(on_q_axis) / on_q_axis).imag
    assert ours["rotor_angle_degree"] == pytest.approx(np.angle(on_q_axis, deg=True))
    assert ours["field_voltage_pu"] == pytest.approx(abs(on_q_axis) + (1.8 - 1.7) * d_current)


def test_on_open_circuit_saturation_takes_its_share_more_field_voltage():
    grid = on_a_line(RoundRotorMachine(**saturation(0.1, 0.4)))
    for vm_pu, more in ((1.0, 0.1), (1.2, 0.4), (0.6, 0)):
        raised = replace(grid, operating_point=vm_pu * grid.operating_point)
        ours = unit_curves(raised, t_end_s=1, dt_s=1)
        assert ours["field_voltage_pu"] == pytest.approx(vm_pu * (1 + more))


def test_starting_voltages_turn_the_rotor_and_leave_its_speed_and_field_at_rest():
    grid = on_a_line(RoundRotorMachine(exciter={"type": "static_exciter"}), 0.8)
    start = grid.operating_point * [1.02 * np.exp(0.05j), 1]
    rest, ours = unit_curves(grid), unit_curves(grid, voltages=start)
    at_rest, moved = (
        v[0] + 0.22j * (grid.admittance @ v)[0] for v in (grid.operating_point, start)
    )
    turn_degree = ours["rotor_angle_degree"][0] - rest["rotor_angle_degree"][0]
    assert ours["voltages"][0] == pytest.approx(start)
    assert turn_degree == pytest.approx(np.angle(moved / at_rest, deg=True))
    assert ours["speed_deviation_pu"][0] == 0
    assert ours["field_voltage_pu"][0] == pytest.approx(rest["field_voltage_pu"][0])
