"""What a case holds beside plain generators and loads, against the same case written plainly."""

import numpy as np
import pytest

from grid_cases.importers.samples import branch, bus, case, gen, problem_of, read, reported, voltage
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.scenarios.events import TripBranch
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines

PLAIN = case([bus(1, 3), bus(2, pd=50, qd=11)])


def priced_load(at, vg=1, status=1):
    return f"{at} -30 -6 0 -6 {vg} 100 {status} 0 -30"


def switches(*rows):
    return "mpc.switch = [" + ";".join(f"{a} {b} 0 0 {on} 500 {ok}" for a, b, on, ok in rows) + "];"


def dc_line(status=1, pf=20):
    return f"mpc.dcline = [2 3 {status} {pf} 0 0 0 1.01 0.99 0 50 -50 50 -50 50 1 0.05];"


def assert_same(grid, text):
    plain = read(text)
    assert (grid.bus_ids, grid.bus_kinds) == (plain.bus_ids, plain.bus_kinds)
    assert grid.operating_point == pytest.approx(plain.operating_point, abs=1e-10)
    assert grid.loads.power_pu == pytest.approx(plain.loads.power_pu)
    assert grid.ratings_pu == pytest.approx(plain.ratings_pu)


def test_a_dispatchable_load_is_a_load():
    gens = [gen(1), priced_load(2), priced_load(2, status=0)]
    grid = read(case([bus(1, 3), bus(2, pd=20, qd=5)], gens))
    assert_same(grid, PLAIN)
    assert reported(grid, "dispatchable loads", "(1): 2.")


def test_a_dispatchable_load_beside_a_generator_leaves_it_its_set_point():
    grid = read(case(gens=[gen(1, vg=1.03), priced_load(1)]))
    assert_same(grid, case([bus(1, 3, pd=30, qd=6), bus(2, pd=50)], [gen(1, vg=1.03)]))


def test_a_dispatchable_load_on_a_pv_bus_has_matpowers_voltage_and_is_no_source():
    grid = read(case([bus(1, 3), bus(2, 2, pd=20)], [gen(1), priced_load(2, vg=0.98)]))
    assert grid.bus_kinds == ["source", "load"]
    assert voltage(grid, 2) == pytest.approx(0.98 * np.exp(-1j * np.arcsin(0.05 / 0.98)))


def test_storage_is_a_load():
    rows = [f"2 30 6 {'0 ' * 13}{status}" for status in (1, 0)]
    tail = f"mpc.storage = [{';'.join(rows)}];"
    assert_same(read(case([bus(1, 3), bus(2, pd=20, qd=5)], tail=tail)), PLAIN)


def test_closed_switches_merge_buses():
    buses = [bus(1), bus(2, pd=10, qd=1), bus(3, pd=40, qd=10), bus(4, 3), bus(5, pd=9), bus(6)]
    tail = switches((6, 3, 1, 1), (2, 6, 1, 1), (4, 1, 1, 1), (2, 5, 0, 1), (1, 5, 1, 0))
    grid = read(case(buses, [gen(4)], [branch(4, 3)], tail))
    assert_same(grid, PLAIN)
    assert grid.bus_rows == {"1": 0, "2": 1, "3": 1, "4": 0, "6": 1}
    assert reported(grid, "merged", "3 into 2, 4 into 1, 6 into 2")
    assert reported(grid, "Buses dropped", "(1): 5.")


def test_a_generator_on_a_dropped_bus_is_not_called_offline():
    grid = read(case([bus(1, 3), bus(2), bus(3, 2)], [gen(1), gen(3)]))
    assert reported(grid, "Generators dropped with their buses", "(1): 2.")
    assert not reported(grid, "offline")


def with_dc(**options):
    buses = [bus(1, 3), bus(2), bus(3, pd=30)]
    return read(case(buses, None, [branch(1, 2), branch(1, 3)], dc_line(**options)))


def test_a_dc_line_carries_its_power_until_an_end_dies():
    grid = load_grid(dump_grid(with_dc()))
    assert grid.loads.power_pu.real == pytest.approx([0, 0.2, 0.3 - 0.18])
    assert np.abs(grid.operating_point) == pytest.approx([1, 1.01, 0.99])
    [timeline] = build_timelines(grid, [Scenario(events=(TripBranch(at_s=1, branch="1"),))], 2)
    assert timeline.networks[1].loads.power_pu == pytest.approx([0, 0, 0.3])


@pytest.mark.parametrize("options", [{"status": 0}, {"pf": 0}])
def test_a_dc_line_that_carries_nothing_is_dropped(options):
    grid = with_dc(**options)
    assert grid.loads.power_pu == pytest.approx([0, 0, 0.3])
    assert reported(grid, "DC lines dropped")


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        ("mpc.pst = [1 2 0 0.1];", "mpc.pst holds equipment"),
        ("mpc.branchdc = [1 2 0.1];", "mpc.branchdc holds DC"),
        ("mpc.switch = [1 2 1];", "mpc.switch has 3 columns"),
        (switches((1, 9, 1, 1)), "mpc.switch has T_BUS = 9"),
        (switches((1, 2, 2, 1)), "STATE = 2"),
        (dc_line(pf="NaN"), "mpc.dcline has PF = nan"),
    ],
)
def test_a_table_that_changes_the_network_is_never_passed_over(tail, words):
    assert words in problem_of(case(tail=tail))


def test_without_a_reference_bus_the_first_pv_bus_stands_in():
    grid = read(case([bus(1, 2), bus(2, pd=50, qd=11)]))
    assert_same(grid, PLAIN)
    assert reported(grid, "first PV bus, 1, stands in")


def test_a_placeholder_dispatch_is_refused_with_its_totals():
    buses, gens = [bus(1, 3, pd=70), bus(2, 2, pd=80)], [gen(1, 700), gen(2, 1500)]
    problem = problem_of(case(buses, gens))
    assert "2200 MW of generation dispatched against 150 MW of load" in problem
    assert "solve an OPF or redispatch first" in problem
