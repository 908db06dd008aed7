"""Names, base voltages, areas and ratings of MATPOWER cases and pandapower nets."""

from dataclasses import replace

import numpy as np
import pandapower as pp
import pytest

from grid_cases.importers.samples import case, feeder, read
from voltfold.grid_cases.network.elements import BusLabel
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.network.same_grid import same_grid


def test_a_case_keeps_them():
    names = "mpc.bus_name = {\n 'King''s Lynn  ';\n \"B\";\n};\n"
    grid = load_grid(dump_grid(read(case(branches=["1 2 0 0.1 0 80 9900 95 0 0 1"], tail=names))))
    assert grid.bus_labels == {"1": BusLabel("King's Lynn", 20, "1"), "2": BusLabel("B", 20, "1")}
    assert grid.branches[0].ratings_mva == (80, 0, 95)


def test_names_that_do_not_match_the_buses_are_left_out():
    assert read(case(tail="mpc.bus_name = {'A'};")).bus_labels["1"].name is None


def test_a_net_keeps_them_and_its_ratings_give_pandapowers_loading():
    net = feeder()
    net.bus.loc[7, ["name", "zone"]] = "Market", 2.0
    net.line.loc[4, ["name", "parallel", "df"]] = "Ring east", 2, 0.8
    grid = read(pp.to_json(net))
    assert grid.bus_labels["7"] == BusLabel("Market", 20, "2")
    assert grid.bus_labels["10"] == BusLabel(base_kv=110)
    pp.runpp(net, numba=False)
    branches = {branch.id: branch for branch in grid.branches}
    assert branches["line:4"].name == "Ring east"
    for table, k in (("line", 4), ("trafo", 2)):
        branch = branches[f"{table}:{k}"]
        v = grid.operating_point[[grid.bus_rows[branch.from_bus], grid.bus_rows[branch.to_bus]]]
        current_pu = np.abs(np.reshape(branch.admittance_pu, (2, 2)) @ v).max()
        percent = 100 * current_pu * grid.base_mva / branch.rating_mva
        assert percent == pytest.approx(net[f"res_{table}"].loading_percent[k], rel=1e-5)


def test_a_grid_stored_without_them_is_still_the_same_grid():
    grid = read(case(branches=["1 2 0 0.1 0 80 0 0 0 0 1"]))
    bare = replace(grid, bus_labels={}, branches=(replace(grid.branches[0], ratings_mva=()),))
    assert same_grid(grid, bare)
