"""One feeder, changed in one way at a time, against pandapower's own results."""

import copy
import re
from dataclasses import replace

import numpy as np
import pandapower as pp
import pandapower.control
import pandas as pd
import pytest

from grid_cases.importers.samples import cable, feeder, read, reported, voltage
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import from_pandapower
from voltfold.grid_cases.importers.ratings import Unit
from voltfold.grid_cases.importers.validation import finish

# The reference runs warn about pandas; the importer's own silence has a test of its own.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
FEEDER = feeder()


@pytest.fixture
def net():
    return copy.deepcopy(FEEDER)


def imported(net):
    """By way of JSON, and checked against runpp."""
    grid = read(pp.to_json(net))
    pp.runpp(net, numba=False, tolerance_mva=1e-10, max_iteration=50)
    solved = net.res_bus.dropna(subset="vm_pu")
    assert {bus for bus in grid.bus_rows if bus.isdigit()} == set(map(str, solved.index))
    expected = solved.vm_pu * np.exp(1j * np.radians(solved.va_degree))
    assert [voltage(grid, bus) for bus in solved.index] == pytest.approx(
        expected.to_numpy(), abs=1e-8
    )
    return grid


def branches(grid):
    return {branch.id: branch for branch in grid.branches}


def add_three_windings(net):
    mv, lv = pp.create_buses(net, 2, [30, 10], index=[20, 21])
    pp.create_loads(net, [mv, lv], p_mw=[5, 2])
    pp.create_transformer3w_from_parameters(
        net, 10, mv, lv, 110, 30, 10, 40, 25, 15, 10, 11, 12, 0.3, 0.31, 0.32, 30, 0.1, index=6
    )


def test_identities_and_bases_are_the_nets_own(net):
    grid = imported(net)
    assert (grid.bus_ids, grid.slacks, grid.sources) == (("10", "7", "3", "5"), ("10",), ())
    assert (grid.base_mva, grid.frequency_hz) == (10, 60)
    ends = {name: (each.from_bus, each.to_bus) for name, each in branches(grid).items()}
    assert ends == {
        "line:4": ("7", "3"),
        "line:1": ("3", "5"),
        "line:9": ("5", "7"),
        "trafo:2": ("10", "7"),
    }


def test_a_live_net_is_left_as_it_was(net):
    pp.create_shunt(net, 5, 1)
    net.shunt["vn_kv"] = np.nan  # runpp fills this in
    pp.create_sgen(net, 3, 1, in_service=False)
    before = pp.to_json(net)
    from_pandapower(net, "live")
    assert pp.to_json(net) == before
    assert net._ppc is None


def test_another_frequency_leaves_the_charging_alone(net):
    own, other = (from_pandapower(net, "live", frequency_hz=hz) for hz in (None, 50))
    assert other.frequency_hz == 50
    assert np.array_equal(own.admittance_values, other.admittance_values)
    assert reported(other, "50 Hz", "60 Hz")


def test_switches_merge_buses_unless_open_or_with_impedance(net):
    pp.create_buses(net, 3, 20, index=[0, 1, 2])
    pp.create_loads(net, [0, 1, 2], p_mw=1)
    pp.create_switch(net, 0, 5, "b")
    pp.create_switch(net, 1, 5, "b", closed=False)
    pp.create_switch(net, 2, 5, "b", z_ohm=0.5, index=8)
    grid = imported(net)
    assert grid.bus_ids == ("10", "7", "3", "5", "2")
    assert grid.bus_rows["0"] == grid.bus_rows["5"]
    assert abs(branches(grid)["switch:8"].admittance_pu[0]) == pytest.approx(40 / 0.5)
    assert reported(grid, "merged", "0 into 5")


@pytest.mark.parametrize(("open_at", "charged"), [([3], [0, 1]), ([5], [1, 0]), ([3, 5], [0, 0])])
def test_a_line_open_at_one_end_still_draws_charging_current(net, open_at, charged):
    for bus in open_at:
        pp.create_switch(net, bus, 1, "l", closed=False)
    grid = imported(net)
    line = branches(grid)["line:1"]
    assert (grid.size, line.in_service) == (4, False)
    charging_pu = 2j * np.pi * 60 * 280e-9 * 3 * 40
    assert line.open_shunts_pu == pytest.approx(charging_pu * np.array(charged), rel=1e-3)
    assert line.admittance_pu == branches(from_pandapower(FEEDER, "closed"))["line:1"].admittance_pu


def test_dead_ends_are_dropped_but_their_live_cables_still_charge(net):
    pp.create_buses(net, 3, 20, index=[0, 1, 2], in_service=[False, True, True])
    cable(net, 5, 0, index=20)
    pp.create_switch(net, 1, cable(net, 1, 3, index=21), "l", closed=False)
    cable(net, 1, 2, index=22)
    pp.create_gen(net, 2, 1)
    grid = imported(net)
    assert grid.sources == ()
    assert reported(grid, "Branches dropped", "line:20, line:21, line:22")


def test_offline_elements_may_lack_data(net):
    cable(net, 3, 7, index=20, in_service=False)
    cable(net, 3, 7, index=21, in_service=False, length_km=np.nan)
    expected = imported(net).operating_point
    pp.create_load(net, 3, np.nan, in_service=False)
    pp.create_svc(net, 3, 1, -10, 1, 145, in_service=False)
    grid = from_pandapower(net, "live")
    assert grid.operating_point == pytest.approx(expected)
    assert not branches(grid)["line:20"].in_service
    assert "line:21" not in branches(grid)


@pytest.mark.parametrize("open_at", [None, 21])
def test_three_windings_meet_at_a_star_row(net, open_at):
    add_three_windings(net)
    if open_at:
        cable(net, pp.create_bus(net, 10), 21)
        pp.create_ext_grid(net, 22)
        pp.create_switch(net, open_at, 6, "t3", closed=False)
    grid = imported(net)
    windings = [grid.branches[k] for k in grid.branches_named("trafo3w:6", "branch")]
    star = "trafo3w:6:star"
    assert [(w.from_bus, w.to_bus) for w in windings] == [("10", star), (star, "20"), (star, "21")]
    assert [w.in_service for w in windings] == [True, True, not open_at]
    assert abs(voltage(grid, star)) == pytest.approx(net.res_trafo3w.vm_internal_pu[6])


def test_every_kind_of_injection_is_a_load_or_a_shunt(net):
    pp.create_sgen(net, 7, 3, 1, scaling=0.5)
    pp.create_storage(net, 7, 0.5, 1)
    pp.create_motor(net, 5, 0.4, 0.9)
    pp.create_asymmetric_load(net, 5, 0.1, 0.2, 0.3)
    pp.create_ward(net, 3, 0.2, 0.1, 0.3, 0.4)
    pp.create_shunt(net, 3, -0.5, step=2, max_step=2)
    grid = imported(net)
    assert grid.loads.power_pu[grid.bus_rows["7"]] == pytest.approx(-0.1 - 0.05j)
    assert grid.shunts_pu[grid.bus_rows["3"]] == pytest.approx(0.03 + 0.06j)


def test_zip_shares_are_kept(net):
    net.load.loc[0, ["const_z_p_percent", "const_i_p_percent", "const_i_q_percent"]] = 50, 20, 100
    loads = imported(net).loads
    parts = loads.power_pu[2], loads.current_pu[2], loads.impedance_pu[2]
    assert parts == pytest.approx((0.12, 0.08 + 0.1j, 0.2))


def test_generators_are_sources_except_at_an_external_grid(net):
    pp.create_gen(net, 5, 2, vm_pu=1.03, sn_mva=30, scaling=0.5)
    pp.create_gen(net, 5, 3, vm_pu=1.03, sn_mva=20)
    pp.create_gen(net, 10, 3, vm_pu=1.02)
    grid = imported(net)
    assert [(source.bus, source.rating_pu) for source in grid.sources] == [("5", 5)]
    assert grid.source_power_pu.real == pytest.approx([0.4])
    assert reported(grid, "merged into the external grid", "10")


def test_a_slack_generator_is_a_source(net):
    net.ext_grid["in_service"] = False
    pp.create_gen(net, 10, 0, slack=True)
    grid = imported(net)
    assert (grid.slacks, grid.bus_kinds[0]) == ((), "source")
    assert grid.ratings_pu == pytest.approx(1.25 * np.abs(grid.source_power_pu))


def test_extended_wards_impedances_and_dc_lines(net):
    pp.create_xward(net, 3, 0.2, 0.1, 0.1, 0.1, 1, 8, 1.0, index=4)
    pp.create_impedance(net, 3, 5, 0.02, 0.1, 10, rtf_pu=0.03, xtf_pu=0.12, bf_pu=0.01)
    pp.create_dcline(net, 7, 5, 1, 2, 0.01, 1.03, 1.028)
    grid = imported(net)
    assert [source.bus for source in grid.sources] == ["xward:4:internal"]
    assert branches(grid)["impedance:0"].admittance_pu[1] == pytest.approx(-1 / (0.02 + 0.1j))


def test_tap_tables_are_followed(net):
    net.trafo[["tap_dependency_table", "id_characteristic_table"]] = True, 0
    net["trafo_characteristic_table"] = pd.DataFrame(
        [[0, -2, 0.99, 3.0, 9.0, 0.2]],
        columns=[
            "id_characteristic",
            "step",
            "voltage_ratio",
            "angle_deg",
            "vk_percent",
            "vkr_percent",
        ],
    )
    y_ft = branches(imported(net))["trafo:2"].admittance_pu[1]
    assert abs(y_ft) == pytest.approx(2.5 / 0.09 / 0.99, rel=1e-3)
    net.trafo["tap_pos"] = 1.0
    with pytest.raises(InputError, match=r"trafo 2: .* no row for its tap position"):
        from_pandapower(net, "live")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Characteristic", {}),
        ("SplineCharacteristic", {}),
        ("SplineCharacteristic", {"kind": "linear"}),
        ("SplineCharacteristic", {"interpolator_kind": "Pchip"}),
    ],
)
def test_tap_curves_of_pandapower_2_are_followed(net, kind, settings):
    getattr(pp.control, kind)(net, np.array([-5, 0, 5]), [8, 12, 13], **settings)
    net.trafo = net.trafo.drop(columns="tap_dependency_table", errors="ignore")
    net.trafo[["tap_dependent_impedance", "vk_percent_characteristic"]] = True, 0
    assert imported(net).operating_point == pytest.approx(
        from_pandapower(net, "live").operating_point
    )


def test_saved_options_hold_and_controllers_do_not(net):
    pp.create_gen(net, 5, 1, vm_pu=1.1, min_q_mvar=-1, max_q_mvar=1)
    pp.set_user_pf_options(net, enforce_q_lims=True, trafo_model="pi")
    pp.control.ContinuousTapControl(net, 2, 0.95)
    grid = imported(net)
    assert grid.source_power_pu == pytest.approx([0.1 + 0.1j])
    assert reported(grid, "Controllers ignored")


def test_a_line_without_reactance_is_solved(net):
    net.trafo["shift_degree"] = 0.0
    net.line.loc[1, "x_ohm_per_km"] = 0
    assert branches(from_pandapower(net, "live"))["line:1"].admittance_pu[1] == pytest.approx(
        -40 / 0.6
    )


@pytest.mark.parametrize(
    ("table", "index", "column", "value", "words"),
    [
        ("load", 0, "p_mw", 4000.0, "does not converge"),
        ("load", 1, "q_mvar", np.nan, "load 1: q_mvar is missing or NaN"),
        ("line", 9, "to_bus", 99, "line 9: to_bus 99 is an unknown bus"),
        ("line", 9, "length_km", 0.0, "line 9: zero impedance"),
        ("bus", 3, "vn_kv", 0.0, "bus 3: vn_kv must be positive"),
        ("ext_grid", 0, "in_service", False, "no slack"),
        ("load", 0, "const_z_p_percent", 150.0, "less or equal to 100%"),
    ],
)
def test_bad_cells_are_refused_by_cause(net, table, index, column, value, words):
    net[table].loc[index, column] = value
    with pytest.raises(InputError, match=f"file: .*{re.escape(words)}"):
        read(pp.to_json(net))


def test_an_index_that_pandapower_would_allocate_is_refused(net):
    pp.create_xward(net, 3, 0.2, 0.1, 0.3, 0.4, 0.5, 4, 1.02, index=10**12)
    with pytest.raises(InputError, match=r"xward 1000000000000: the index must be from 0"):
        from_pandapower(net, "live")


def test_unsupported_and_unknown_elements_are_refused(net):
    net["flywheel"] = pd.DataFrame({"bus": [3], "in_service": [True]}, index=[4])
    with pytest.raises(InputError, match=r"flywheel 4: .* not supported"):
        read(pp.to_json(net))
    pp.create_svc(net, 3, 1, -10, 1, 145)
    with pytest.raises(InputError, match=r"svc 0: .* not supported"):
        from_pandapower(net, "live")


def test_a_grid_that_is_not_the_one_solved_is_refused():
    grid = from_pandapower(FEEDER, "live")
    with pytest.raises(InputError, match="differs from pandapower's solution"):
        finish(replace(grid, shunts_pu=grid.shunts_pu + 1e-4j), [])
    with pytest.raises(InputError, match=r"source at bus 5 .* 0.01 MW were dispatched"):
        finish(grid, [Unit(grid.bus_rows["5"], dispatch_mw=0.01)])
