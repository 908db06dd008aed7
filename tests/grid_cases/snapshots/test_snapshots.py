"""Snapshots from files, from changes and from voltages, against pandapower's power flows."""

import numpy as np
import pandapower as pp
import pandapower.networks
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array

from grid_cases.importers.psse import raw_samples as psse
from grid_cases.importers.samples import branch, bus, case, feeder, gen, read, reported
from machine_grids import machines
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import from_pandapower
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.snapshots.differences import dispatch_between
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.matching import read_snapshot, snapshot_of
from voltfold.grid_cases.snapshots.operating_point import unit_outputs_mva, units_out
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.grid_cases.snapshots.steady import steady_state

LINES = [branch(1, 2), branch(1, 2, x=0.2), branch(2, 3), branch(1, 3), branch(3, 4, tap=1.0)]


def four_buses(load_mw=80, gens=None, branches=LINES, shunt_mvar=0, more=()):
    buses = [bus(1, 3), bus(2, pd=load_mw, qd=10, bs=shunt_mvar), bus(3, pd=20), bus(4, 2), *more]
    return case(buses, gens or [gen(1), gen(4, pg=40)], branches)


def snapshot(text, **options):
    return read_snapshot(read(four_buses(), **options), text.encode())


def changed(grid, **changes):
    return redispatched(grid, Dispatch(**changes))


def problem(make, *arguments, **fields):
    with pytest.raises(InputError) as caught:
        make(*arguments, **fields)
    return str(caught.value)


def assert_at_rest(grid):
    """Wherever nothing is in service, nothing is generated."""
    idle = [*grid.load_rows, *(grid.bus_rows[s.bus] for s in grid.sources if not s.in_service)]
    assert (
        np.abs(generation_pu(grid.admittance, grid.loads, grid.operating_point)[idle]).max() < 1e-10
    )


def test_a_file_gives_its_own_power_flow_with_the_grids_load_model():
    lines = [*LINES[:4], branch(3, 4, tap=1.05)]
    text = four_buses(95, [gen(1, vg=1.02), gen(4, pg=60)], lines, shunt_mvar=15)
    model = {"p": {"current": 0.25, "power": 0.75}, "q": {"impedance": 1}}
    ours, alone = snapshot(text, load_model=model), read(text, load_model=model)
    np.testing.assert_allclose(ours.operating_point, alone.operating_point, atol=1e-12)
    np.testing.assert_allclose(ours.admittance.toarray(), alone.admittance.toarray())
    for part in ("power_pu", "current_pu", "impedance_pu"):
        np.testing.assert_allclose(
            getattr(ours.loads, part), getattr(alone.loads, part), atol=1e-12
        )
    assert reported(ours, "another tap", "5")


def test_a_new_load_follows_the_voltage_as_the_others_do():
    text = four_buses().replace(bus(4, 2), bus(4, 2, pd=7))
    loads = snapshot(text, load_model="impedance").loads
    assert (loads.power_pu[3], loads.impedance_pu[3]) == (0, pytest.approx(0.07))


@pytest.mark.parametrize(
    "lines",
    [
        [branch(1, 2, status=0), *LINES[1:]],
        LINES[1:],  # the row is deleted, so each later one has another id
        [*reversed(LINES[2:]), branch(2, 1, x=0.2)],
    ],
)
def test_the_branch_that_is_out_is_found_however_the_file_lists_the_others(lines):
    ours = snapshot(four_buses(branches=lines))
    assert [b.id for b in ours.branches if not b.in_service] == ["1"]
    np.testing.assert_allclose(
        ours.operating_point, read(four_buses(branches=lines)).operating_point
    )


def test_a_unit_and_its_transformer_out_of_service_leave_a_dead_bus_and_survive_storing():
    lines = [*LINES[:4], branch(3, 4, status=0)]
    ours = snapshot(four_buses(gens=[gen(1), gen(4, status=0)], branches=lines))
    for each in (ours, snapshot_of(read(four_buses()), load_grid(dump_grid(ours)))):
        assert (units_out(each), each.operating_point[3]) == (["4:1"], 0)
        assert each.source_power_pu.real == pytest.approx([1, 0])
        assert_at_rest(each)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (four_buses(more=[bus(9, pd=1)], branches=[*LINES, branch(3, 9)]), "grid lacks (1): 9."),
        (four_buses(branches=[*LINES, branch(2, 4)]), "grid lacks (1): 6 (2 to 4)"),
        (four_buses(branches=[*LINES[:4], branch(3, 4, x=0.3)]), "far from the grid's (1): 5"),
        (four_buses(gens=[gen(1), gen(4), gen(3, pg=5)]), "no model has seen them (1): 3:1"),
        (four_buses(gens=[gen(1), gen(4), gen(4, pg=5)]), "4 has 2, not 1"),
    ],
)
def test_another_network_or_an_unseen_unit_is_refused_with_the_difference(text, words):
    assert words in problem(snapshot, text)


def test_a_part_of_the_network_is_no_snapshot():
    grid = BUILTIN_GRIDS["ieee39-machines"]()
    assert "that it lacks (37)" in problem(read_snapshot, grid, case().encode())


def two_units(second_status=1, mw=30, more=()):
    units = [psse.unit(1), psse.unit(2, mw, id="A"), psse.unit(2, 10, id="B", status=second_status)]
    return psse.raw(buses=[psse.bus(1, 3), psse.bus(2, 2)], units=[*units, *more])


def test_a_raw_files_units_are_matched_by_id():
    grid = read(two_units())
    for text, outputs_mw, out in ((two_units(mw=5), [5, 10], []), (two_units(0), [30, 0], ["2:B"])):
        ours = read_snapshot(grid, text.encode())
        assert [mva.real for mva in unit_outputs_mva(ours, 1).values()] == pytest.approx(outputs_mw)
        assert units_out(ours) == out
    unseen = two_units(more=[psse.unit(2, 1, id="C")])
    assert "(1): 2:C" in problem(read_snapshot, grid, unseen.encode())


def test_a_file_in_another_format_and_on_another_base_gives_the_same_snapshot():
    grid, expected = read(psse.raw()), read(case([bus(1, 3), bus(2, pd=70)]))
    text = case([bus(1, 3), bus(2, pd=70)], branches=[branch(2, 1, x=0.05)])
    ours = read_snapshot(grid, text.replace("baseMVA = 100", "baseMVA = 50").encode())
    np.testing.assert_allclose(ours.operating_point, expected.operating_point)
    assert ours.demand_pu[1] == pytest.approx(0.7)


def test_an_open_line_switch_keeps_the_cables_charging_and_an_open_coupler_is_refused():
    net = feeder()
    spare = pp.create_bus(net, 20)
    pp.create_switch(net, 3, 1, "l")
    coupler = pp.create_switch(net, 5, spare, "b")
    net.line.loc[9, "from_bus"] = spare
    grid = from_pandapower(net, "feeder")
    net.switch.loc[0, "closed"] = False
    pp.runpp(net, calculate_voltage_angles=True)
    ours = read_snapshot(grid, pp.to_json(net).encode())
    vm_pu = [net.res_bus.vm_pu[int(id)] for id in ours.bus_ids]
    assert np.abs(ours.operating_point) == pytest.approx(vm_pu, abs=1e-8)
    net.switch.loc[[0, coupler], "closed"] = [True, False]
    assert "a switch separates" in problem(read_snapshot, grid, pp.to_json(net).encode())


@pytest.mark.filterwarnings("ignore:tap_dependency_table")
def test_changes_give_pandapowers_power_flow():
    net = pandapower.networks.case14()
    net.ext_grid["in_service"] = False
    pp.create_gen(net, 0, 0, vm_pu=1.06, slack=True)
    grid = from_pandapower(net, "case14", load_model="impedance")
    net.load[["p_mw", "q_mvar"]] *= 1.1
    net.load.loc[net.load.bus == 3, "p_mw"] = 60
    net.gen.loc[net.gen.bus == 1, ["p_mw", "vm_pu"]] = 70, 1.03
    net.gen.loc[net.gen.bus == 5, "in_service"] = False
    net.line.loc[4, "in_service"] = False
    net.shunt["q_mvar"] = -30.0
    net.trafo.loc[0, "vn_hv_kv"] *= 1.02
    pp.runpp(net, calculate_voltage_angles=True, tolerance_mva=1e-10)
    ours = changed(
        grid,
        load_scale=1.1,
        loads={"3": {"p_mw": 60}},
        sources={"1": {"p_mw": 70, "vm_pu": 1.03}},
        sources_out=["5"],
        branches_out=["line:4"],
        shunts={"8": {"q_mvar": -30}},
        tap_scale={"trafo:0": 1.02},
    )
    expected = net.res_bus.vm_pu * np.exp(1j * np.radians(net.res_bus.va_degree))
    np.testing.assert_allclose(ours.operating_point, expected, atol=1e-8)
    assert not ours.loads.power_pu.any()
    assert reported(ours, "To balance", "bus 0 by +")


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.floats(0.7, 1.1), st.floats(100, 600), st.sampled_from(["swing", "shared"]))
def test_what_is_stated_holds_and_the_rest_balances(scale, p_mw, balance):
    grid = BUILTIN_GRIDS["ieee39-machines"]()
    ours = changed(grid, load_scale=scale, sources={"30": {"p_mw": p_mw}}, balance=balance)
    assert_at_rest(ours)
    assert ours.demand_pu == pytest.approx(scale * grid.demand_pu)
    assert ours.source_power_pu[0].real * 100 == pytest.approx(p_mw)
    moves = ((ours.source_power_pu - grid.source_power_pu).real / grid.ratings_pu)[1:]
    assert moves[1:] == pytest.approx(moves[0] if balance == "shared" else 0, abs=1e-6)


def test_no_change_is_the_grid_and_a_stated_swing_bus_hands_over_to_the_largest_source():
    grid = BUILTIN_GRIDS["ieee39-machines"]()
    np.testing.assert_allclose(changed(grid).operating_point, grid.operating_point, atol=1e-10)
    ours = changed(grid, sources={"31": {"p_mw": 500}})
    moved = np.abs((ours.source_power_pu - grid.source_power_pu).real) > 1e-6
    assert [s.bus for s, has in zip(grid.sources, moved, strict=True) if has] == ["31", "39"]


def test_one_unit_of_a_plant_is_set_or_taken_out():
    was = unit_outputs_mva(machines(), 1)
    ours = unit_outputs_mva(changed(machines(), sources={"2:2": {"p_mw": 30}}), 1)
    assert [ours["1"].real, ours["2"].real] == pytest.approx([was["1"].real, 30])
    ours = unit_outputs_mva(changed(machines(), sources_out=["2:1"]), 1)
    assert [ours["1"], ours["2"].real] == pytest.approx([0, was["2"].real])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"load_scale": 30}, "dispatch: the power flow does not converge"),
        ({"loads": {"99": {"p_mw": 1}}}, "dispatch.loads.99: "),
        ({"sources": {"4": {"p_mw": 1}}}, "dispatch.sources.4: bus '4' is a load bus"),
        ({"sources": {"3": {"p_mw": 1}}, "sources_out": ["3"]}, "is out of service"),
        ({"sources": {"3": {"vm_pu": 1, "q_mvar": 1}}}, "either vm_pu or q_mvar"),
        ({"sources": {bus: {"p_mw": 50} for bus in "123"}}, "no source to make up the losses"),
        ({"sources_out": ["1", "2", "3"]}, "leaves no source in service"),
        ({"branches_out": ["3"]}, "cuts off the supply at bus 3"),
        ({"branches_out": ["4"], "branches_in": ["4"]}, "also in branches_out"),
    ],
)
def test_changes_that_make_no_sense_are_refused(changes, words):
    assert words in problem(changed, machines(), **changes)


def test_printed_voltages_and_their_matrix_give_the_snapshot_that_they_are_of():
    grid = BUILTIN_GRIDS["ieee39-machines"]()
    loads = {"4": {"p_mw": 350}, "20": {"q_mvar": 40}}
    true = changed(grid, loads=loads, sources_out=["37"], branches_out=["7"], balance="shared")
    ours = steady_state(grid, true.operating_point.round(6), coo_array(true.admittance))
    assert_at_rest(ours)
    assert ours.source_power_pu == pytest.approx(true.source_power_pu, abs=1e-3)
    assert ours.loads.impedance_pu == pytest.approx(true.loads.impedance_pu, abs=1e-3)
    assert (units_out(ours), list(ours.in_service)) == (["37:1"], list(true.in_service))
    assert ours.branches_explain_matrix


def test_voltages_without_the_matrix_that_they_were_solved_with_are_refused():
    grid = BUILTIN_GRIDS["ieee39-machines"]()
    voltages = changed(grid, branches_out=["10"]).operating_point
    assert "which has no load" in problem(steady_state, grid, voltages, None)
    assert "no operating point" in problem(steady_state, grid, 345 * voltages, None)


def test_a_load_that_the_case_states_as_a_shunt_may_change_with_steady_voltages():
    def with_shunt(mw):
        return read(case([bus(1, 3), bus(2, gs=mw), bus(3, 2)], [gen(1), gen(3, pg=20)], LINES[:3]))

    grid, other = with_shunt(50), with_shunt(60)
    steady = steady_state(grid, other.operating_point, None)
    assert steady.shunts_pu == pytest.approx(other.shunts_pu, abs=1e-8)
    with pytest.raises(InputError, match="bus 2, which has no load"):
        steady_state(with_shunt(1), other.operating_point, None)


def test_loads_that_the_case_states_as_shunts_are_scaled_and_shared():
    def with_loads(scale):
        """Each source has a weak tie, so the swing bus alone cannot carry the load."""
        buses = [bus(1, 3), bus(2, gs=300 * scale, bs=30 * scale), bus(3, 2), bus(4, pd=10 * scale)]
        lines = [branch(1, 2, x=0.4), branch(2, 3, x=0.1), branch(2, 4)]
        return read(case(buses, [gen(1), gen(3, pg=220)], lines))

    grid = with_loads(1)
    more = changed(grid, load_scale=1.1)
    assert more.operating_point == pytest.approx(with_loads(1.1).operating_point, abs=1e-8)
    assert dispatch_between(grid, more) == Dispatch(load_scale=1.1)
    shared = changed(grid, balance="shared")
    assert shared.operating_point == pytest.approx(grid.operating_point, abs=1e-6)
    assert "as a shunt" in problem(changed, grid, loads={"2": {"p_mw": 310}})
