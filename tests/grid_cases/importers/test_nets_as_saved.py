"""The grid is the user's net, with its curves, options and results, also after an event."""

import copy
import json

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import create_q_capability_characteristics_object
from scipy.sparse import coo_array

from grid_cases.importers.samples import cable, feeder, problem_of, read, reported, voltage
from small_grids import matrix_without, simulated
from voltfold.grid_cases.importers import from_pandapower
from voltfold.grid_cases.scenarios.events import CloseBranch, Fault, TripBranch, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
FEEDER = feeder()


@pytest.fixture
def net():
    return copy.deepcopy(FEEDER)


def solved(net, **options):
    """By bus, of a copy."""
    net = copy.deepcopy(net)
    pp.runpp(net, numba=False, tolerance_mva=1e-10, max_iteration=50, **options)
    return (net.res_bus.vm_pu * np.exp(1j * np.radians(net.res_bus.va_degree))).dropna()


def assert_voltages(grid, expected, v=None):
    v = grid.operating_point if v is None else v
    rows = [grid.bus_rows[str(bus)] for bus in expected.index]
    assert v[rows] == pytest.approx(expected.to_numpy(), abs=1e-7)


def both_ways(net):
    return read(pp.to_json(net)), from_pandapower(net, "live")


def last_voltages(grid, *events):
    return simulated(grid, [Scenario(events=events)], 1, 0.5).voltages[0, -1]


@pytest.mark.parametrize("table", ["gen", "sgen"])
def test_a_capability_curve_limits_the_reactive_power(net, table):
    pp.create_gen(net, 5, 1, vm_pu=1.1) if table == "gen" else pp.create_sgen(net, 5, 1, 9)
    net["q_capability_curve_table"] = pd.DataFrame(
        {"id_q_capability_curve": 0, "p_mw": [0, 4.0], "q_min_mvar": -1.0, "q_max_mvar": [2.5, 0.5]}
    )
    net[table]["id_q_capability_characteristic"] = pd.array([0], "Int64")
    net[table]["curve_style"] = "straightLineYValues"
    create_q_capability_characteristics_object(net)
    pp.set_user_pf_options(net, enforce_q_lims=True)
    for grid in both_ways(net):
        assert_voltages(grid, solved(net))
        net_pu = grid.source_power_pu.sum() - grid.loads.power_pu[grid.bus_rows["5"]]
        assert net_pu.imag * grid.base_mva == pytest.approx(2 - 0.5)


@pytest.mark.parametrize(
    "options", [{"enforce_q_lims": True, "delta_q": 0.5}, {"tdpf": True}], ids=["delta_q", "tdpf"]
)
def test_every_saved_option_that_changes_the_solution_holds(net, options):
    pp.create_gen(net, 5, 1, vm_pu=1.05, min_q_mvar=-0.2, max_q_mvar=0.2)
    net.line[["tdpf", "conductor_outer_diameter_m", "temperature_degree_celsius"]] = True, 0.01, 20
    net.line[["air_temperature_degree_celsius", "wind_speed_m_per_s", "alpha"]] = 35, 0.5, 0.004
    pp.set_user_pf_options(net, **options)
    assert_voltages(read(pp.to_json(net)), solved(net))


@pytest.mark.parametrize("options", [{"enforce_q_lims": True}, {"distributed_slack": True}])
def test_current_results_hold_though_runpps_options_were_not_saved(net, options):
    pp.create_gen(net, 5, 1, vm_pu=1.06, min_q_mvar=-1, max_q_mvar=1, slack_weight=1)
    pp.runpp(net, numba=False, **options)
    for grid in both_ways(net):
        assert_voltages(grid, solved(net, **options))
        assert reported(grid, "taken from the net's stored results", *options)


@pytest.mark.parametrize(("column", "value"), [("p_mw", 6.0), ("const_z_p_percent", 100.0)])
def test_results_from_before_a_change_are_reported_and_not_used(net, column, value):
    pp.runpp(net, numba=False)
    assert not reported(read(pp.to_json(net)), "stored results")
    net.load.loc[0, column] = value
    grid = read(pp.to_json(net))
    assert_voltages(grid, solved(net))
    assert reported(grid, "stored results (res_bus)", "not used")


def test_damaged_results_stop_nothing(net):
    document = json.loads(pp.to_json(net))
    document["_object"]["res_bus"]["_object"] = "{"
    assert_voltages(read(json.dumps(document)), solved(net))


@pytest.mark.parametrize("shift_degree", [90, 150, 180, 210, 330])
def test_a_line_without_reactance_is_solved_behind_any_phase_shift(net, shift_degree):
    net.line["x_ohm_per_km"], net.trafo["shift_degree"] = 0.0, 0.0
    expected = solved(net, init="flat")
    expected[[7, 3, 5]] *= np.exp(-1j * np.radians(shift_degree))
    net.trafo["shift_degree"] = float(shift_degree)
    assert_voltages(read(pp.to_json(net)), expected)


def test_set_points_that_disagree_are_named(net):
    pp.create_gen(net, 5, 1, vm_pu=1.0)
    pp.create_switch(net, 5, pp.create_bus(net, 20, index=6), "b")
    pp.create_gen(net, 6, 1, vm_pu=1.01, index=4)
    problem = problem_of(pp.to_json(net))
    assert "bus 5, 6, which closed switches join, differ" in problem
    assert "gen 0 asks for 1 pu, gen 4 asks for 1.01 pu" in problem
    net.gen["in_service"] = False
    pp.create_dcline(net, 10, 3, 1, 0, 0, 1.03, 1.0)
    assert "ext_grid 0 asks for 1.02 pu, dcline 0 asks for 1.03 pu" in problem_of(pp.to_json(net))


def test_a_net_older_than_the_oldest_that_is_read_is_called_so():
    text = json.dumps({"version": 1.4, "bus": {"name": {"0": "a"}, "vn_kv": {"0": 10.0}}})
    assert "too old" in problem_of(text)
    assert "newer pandapower" in problem_of(text)


def add_dc_line(net, from_bus, to_bus):
    """Bus 0 hangs on line 20 alone."""
    cable(net, 7, pp.create_bus(net, 20, index=0), index=20)
    pp.create_dcline(net, from_bus, to_bus, 2, 1, 0, 1.04, 1.04)


@pytest.mark.parametrize("ends", [(0, 5), (5, 0)])
def test_a_dc_line_stops_while_either_end_is_dead(net, ends):
    add_dc_line(net, *ends)
    grid, trip = read(pp.to_json(net)), TripBranch(at_s=0.2, branch="line:20")
    reclosed = last_voltages(grid, trip, CloseBranch(at_s=0.7, branch="line:20"))
    assert reclosed == pytest.approx(grid.operating_point, abs=1e-7)
    net.line.loc[20, "in_service"] = False
    cut_off = read(pp.to_json(net))
    net.dcline["in_service"] = False
    assert_voltages(grid, solved(net), last_voltages(grid, trip))
    by_matrix = Scenario(admittance=coo_array(matrix_without(grid, "line:20")))
    assert_voltages(grid, solved(net), simulated(grid, [by_matrix], 1, 0.5).voltages[0, -1])
    assert_voltages(cut_off, solved(net))
    assert reported(cut_off, "DC lines dropped")


def test_a_dc_line_stops_under_a_bolted_fault_whatever_the_load_model(net):
    add_dc_line(net, 0, 5)
    grid = from_pandapower(net, "live", load_model="current")
    fault = Scenario(events=(Fault(at_s=1, clear_s=2, bus="0"),))
    vm_pu, row = np.abs(grid.operating_point), grid.bus_rows["5"]
    drawn = [
        n.loads.consumption_pu(vm_pu)[row] for n in build_timelines(grid, [fault], 3)[0].networks
    ]
    assert np.real(drawn) * grid.base_mva == pytest.approx([2 - 1.98, 2, 2 - 1.98])


def test_a_dc_line_stops_when_the_island_that_feeds_it_loses_its_last_source(net):
    pp.create_buses(net, 2, 20, index=[0, 1])
    cable(net, 0, 1)
    pp.create_gen(net, 1, 0, slack=True)
    pp.create_dcline(net, 0, 5, 2, 0, 0, 1.0, 1.04)
    grid = read(pp.to_json(net))
    assert_voltages(grid, solved(FEEDER), last_voltages(grid, TripSource(at_s=0.2, bus="1")))


@pytest.mark.parametrize("loss_side", ["hv", "mv", "lv", "star"])
def test_a_tripped_winding_keeps_the_core_energised(net, loss_side):
    """Each of its buses has another feed."""
    lv = pp.create_bus(net, 20, index=21)
    cable(net, 3, lv)
    pp.create_transformer3w_from_parameters(
        net, 10, 7, lv, 110, 20, 20, 40, 25, 15, 10, 11, 12, 0.3, 0.31, 0.32, 90, 2, 150, 150
    )
    pp.set_user_pf_options(net, trafo3w_losses=loss_side)
    grid = read(pp.to_json(net))
    for side, bus in {"hv": 10, "mv": 7, "lv": lv}.items():
        opened, name = copy.deepcopy(net), f"trafo3w:0:{side}"
        pp.create_switch(opened, bus, 0, "t3", closed=False)
        assert_voltages(
            grid, solved(opened), last_voltages(grid, TripBranch(at_s=0.2, branch=name))
        )
    whole = TripBranch(at_s=0.2, branch="trafo3w:0")
    back = last_voltages(grid, whole, CloseBranch(at_s=0.7, branch="trafo3w:0"))
    assert back == pytest.approx(grid.operating_point, abs=1e-7)
    net.trafo3w["in_service"] = False
    assert_voltages(grid, solved(net), last_voltages(grid, whole))
    assert abs(voltage(grid, "trafo3w:0:star")) > 1
