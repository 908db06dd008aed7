"""A RAW file's operating point, and what each unit and converter supplies there."""

import cmath
import math
import re

import numpy as np
import pytest

from grid_cases.importers.psse.raw_samples import (
    ROOT,
    TWO_AREA,
    bus,
    dc_line,
    everything,
    line,
    load,
    raw,
    transformer,
    unit,
    vsc_line,
    winding,
)
from grid_cases.importers.samples import read, reported, voltage
from stated_machines import unit_curves
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.scenarios.events import Fault

SHARED = ROOT.parent / "shared" / "psse"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared/psse is not there"))
# Edited after they were solved: their stored voltages miss some bus's power by over 10 MW.
NO_SOLUTION = "case10", "case14", "case16", "case25", "nordic44", "solar_plant_voltage"
CHAIN = {"buses": [bus(1, 3), bus(2), bus(3, 2)], "lines": [line(1, 2), line(2, 3)]}


def outputs_mva(grid):
    supplied = (grid.source_power_pu * grid.base_mva)[grid.units.source]
    return {u.name: u.power_mva(mva) for u, mva in zip(grid.units.units, supplied, strict=True)}


def drawn_mva(grid, at):
    return grid.loads.consumption_pu(np.abs(grid.operating_point))[grid.bus_rows[at]] * 100


def solved_again(grid, **given):
    """The same case with the grid's voltages, rounded as PSS/E writes them."""
    kinds = [record.split(",")[3] for record in given["buses"]]
    stored = zip(grid.bus_ids, kinds, grid.operating_point, strict=True)
    buses = [bus(k, kind, f"{abs(v):.5f}", f"{np.angle(v, deg=True):.4f}") for k, kind, v in stored]
    return raw(**given | {"buses": buses})


@pytest.mark.parametrize(
    "path",
    [TWO_AREA, *(sorted(SHARED.rglob("*.raw")) or [ABSENT])],
    ids=lambda path: path and (path.parent.name if path.stem == "case" else path.stem),
)
def test_public_files_import_and_keep_their_solved_voltages(path):
    grid, text = read(path.read_bytes()), path.read_text("latin-1")
    mismatch = generation_pu(grid.admittance, grid.loads, grid.operating_point)
    assert np.abs(mismatch[grid.load_rows]).max() < 1e-7
    is_solution = not any(name in str(path) for name in NO_SOLUTION)
    assert reported(grid, "voltages are a solution") == is_solution
    if is_solution:
        rows = re.split(r"(?i)\n *0 */ *end of bus", text)[0].splitlines()[3:]
        at = 8 if path.stem.endswith("_30") else 7
        for cells in (row.split(",") for row in rows):
            stored = cmath.rect(float(cells[at]), math.radians(float(cells[at + 1])))
            assert abs(voltage(grid, int(cells[0])) - stored) < 1e-4


def test_a_flat_file_is_solved_and_its_swing_bus_is_a_machine():
    grid = read(raw())
    angle_rad = math.asin(2 * 0.1 * 0.5) / 2  # P = sin(2 angle) / 2X, with no reactive load
    assert voltage(grid, 2) == pytest.approx(cmath.rect(math.cos(angle_rad), -angle_rad))
    assert (grid.slacks, [source.bus for source in grid.sources]) == ((), ["1"])
    assert reported(grid, "not a solution", "moved bus 2 by 0.05 pu")


def test_loads_have_three_parts_and_shunts_stay_where_they_are():
    text = raw(
        buses=[bus(1, 3, vm=1.1), bus(2)],
        units=[unit(1, vs=1.1)],
        loads=[load(1, 10, 20, "30, 40", "50, -60"), load(1, 99, status=0)],
        shunts=["1,'1',1,2,30", "1,'2',0,0,99"],
        switched=["1,1,0,1,1.05,0.95,0,100,'',-8,2,-8", "2,1,0,0,1.05,0.95,0,100,'',99"],
    )
    grid = read(text)
    assert drawn_mva(grid, "1") == pytest.approx(10 + 20j + 1.1 * (30 + 40j) + 1.21 * (50 + 60j))
    assert grid.shunts_pu == pytest.approx([0.02 + 0.22j, 0])


def test_distributed_generation_offsets_its_load_while_it_is_on():
    loads = [load(2, 50, 9, more=",1,0,20,4,1"), load(2, more=",1,0,7,7,0")]
    assert drawn_mva(read(raw(34, loads=loads)), "2") == pytest.approx(30 + 5j)


def test_by_default_p_is_a_constant_current_and_q_an_impedance():
    text = raw(loads=[load(2, 50, 20)])
    grid = read(text)
    vm_pu = abs(voltage(grid, 2))
    assert grid.loads.consumption_pu(np.full(2, 0.8 * vm_pu))[1] == pytest.approx(0.4 + 0.128j)
    assert reported(grid, "P as constant current, and Q as constant impedance", "default")
    chosen = read(text, load_model="power")
    assert chosen.loads.power_pu[1] == pytest.approx(0.5 + 0.2j)
    assert not reported(chosen, "default")


def test_each_unit_keeps_its_base_its_reactance_and_its_output():
    units = [
        unit(1),
        unit(3, 80, 30, id="G", mbase=120, x=0.2, q_range=(30, 30)),
        unit(3, -80, -10, id="P", mbase=90, x=0.3, q_range=(-10, -10)),
        unit(3, 50, id="X", status=0),
        unit(2, 15),  # on a load bus
    ]
    grid = read(raw(**CHAIN, units=units))
    expected = {"3:G": 80 + 30j, "3:P": -80 - 10j}
    assert list(outputs_mva(grid)) == ["1:1", *expected]
    assert {name: outputs_mva(grid)[name] for name in expected} == pytest.approx(expected)
    assert grid.units.impedance_pu[1:] == pytest.approx([0.2j / 1.2, 0.3j / 0.9])
    assert reported(grid, "Units left out", "3:X, 2:1")
    run = unit_curves(grid, t_end_s=0.5)
    assert run["p_mw"][-1, 1:] + 1j * run["q_mvar"][-1, 1:] == pytest.approx(
        list(expected.values())
    )


def test_an_mbase_far_below_the_output_is_not_believed():
    (source,) = read(raw(units=[unit(1, mbase=10)])).sources
    assert source.rating_assumed
    assert source.rating_pu > 0.5


def test_a_step_up_transformer_in_the_record_gives_the_unit_a_bus_of_its_own():
    grid = read(raw(units=[unit(1, id="A", step_up="0, 0.2, 1.05")], loads=[load(1, 100)]))
    current = 1.05  # on the unit's side, where 0.2 pu on 200 MVA is 0.1 pu
    assert voltage(grid, "1:A:terminal") == pytest.approx(1 / 1.05 + 0.1j * current)
    assert outputs_mva(grid) == pytest.approx({"1:A": 100 + 10j * current**2})
    assert voltage(grid, 1) == pytest.approx(1)


def test_plants_share_the_control_of_a_remote_bus():
    grid = read(
        raw(
            buses=[bus(1, 3), bus(2), bus(3, 2), bus(4, 2)],
            lines=[line(1, 2), line(2, 3), line(2, 4, x=0.2)],
            units=[unit(1), *(unit(k, vs=1.03, remote=2, share=s) for k, s in ((3, 75), (4, 25)))],
        )
    )
    assert abs(voltage(grid, 2)) == pytest.approx(1.03)
    assert outputs_mva(grid)["3:1"] == pytest.approx(3 * outputs_mva(grid)["4:1"])


def test_units_stop_at_their_reactive_limits():
    limited = [unit(3, id=k, vs=1.1, q_range=(-5, most)) for k, most in (("A", 4), ("B", 12))]
    grid = read(raw(**CHAIN, units=[unit(1), *limited]))
    assert [outputs_mva(grid)[name] for name in ("3:A", "3:B")] == pytest.approx([4j, 12j])
    assert reported(grid, "reactive limit (1): 3")


def test_a_solved_state_holds_whatever_the_set_points_say():
    first = read(raw(**CHAIN, units=[unit(1), unit(3, 20, vs=1.04)]))
    grid = read(solved_again(first, **CHAIN, units=[unit(1), unit(3, 20, vs=0.9, remote=2)]))
    assert np.abs(grid.operating_point - first.operating_point).max() < 1e-5
    assert reported(grid, "off their set point", "(1): 3")


def test_a_unit_on_a_load_bus_runs_if_the_solved_voltages_show_it():
    first = read(raw(loads=[load(2, 20, -10)]))
    grid = read(solved_again(first, buses=CHAIN["buses"][:2], units=[unit(1), unit(2, 30, 10)]))
    assert outputs_mva(grid)["2:1"] == pytest.approx(30 + 10j, abs=0.01)


def test_a_dispatch_that_was_edited_after_solving_is_followed():
    first = read(raw(**CHAIN, units=[unit(1), unit(3, 20)]))
    grid = read(solved_again(first, **CHAIN, units=[unit(1), unit(3, 25)]))
    assert outputs_mva(grid)["3:1"].real == pytest.approx(25)


@pytest.mark.parametrize(("demand", "mode"), [(102, 1), (-100, 1), (500, 2)])
def test_a_dc_line_carries_its_demand_less_its_losses(demand, mode):
    """500 A at 200 kV, with 2 MW lost in 8 ohm."""
    grid = read(raw(loads=[], dc_lines=[dc_line(1, 2, demand, mode)]))
    rectifier, inverter = grid.dc_lines[0].drawn_pu
    assert (rectifier.real, inverter.real) == pytest.approx((1.02, -1))
    # cos(phi) = cos(gamma) - 3 N X I / (pi V0), with V0 from the same equation
    no_load_kv = (200 + 3 / math.pi * 2 * 10 * 0.5) / math.cos(math.radians(15))
    assert inverter.imag == pytest.approx(math.tan(math.acos(200 / no_load_kv)))
    assert drawn_mva(grid, "2") == pytest.approx(100 * inverter)
    assert reported(grid, "two-terminal DC", "POLE 1 (102.0 MW", "at bus 2")


def test_in_a_solved_file_a_converter_draws_what_the_voltages_show():
    given = {"buses": CHAIN["buses"][:2], "loads": [], "dc_lines": [dc_line(1, 2, -100)]}
    as_solved = read(raw(loads=[load(2, -100, 55)]))
    grid = read(solved_again(as_solved, **given | {"units": [unit(1, 2)], "loads": []}))
    assert reported(grid, "are a solution")
    assert grid.dc_lines[0].drawn_pu[1] == pytest.approx(-1 + 0.55j, abs=1e-4)


def test_a_dc_line_added_after_solving_is_not_ignored():
    first = read(raw())
    grid = read(solved_again(first, buses=CHAIN["buses"][:2], dc_lines=[dc_line(1, 2, -100)]))
    assert grid.dc_lines[0].drawn_pu[1].real == pytest.approx(-1)


def test_a_dc_line_that_the_grid_cannot_carry_is_blocked_and_named():
    grid = read(raw(dc_lines=[dc_line(2, 1, 900)]))
    assert grid.dc_lines[0].drawn_pu == (0, 0)
    assert reported(grid, "DC lines are blocked", "1, 2")


def test_a_vsc_line_holds_a_voltage_at_one_end_and_a_power_factor_at_the_other():
    grid = read(raw(**CHAIN, vsc_lines=[vsc_line(2, 3)]))
    assert abs(voltage(grid, 2)) == pytest.approx(1.01)
    holding, feeding = grid.dc_lines[0].drawn_pu
    assert (holding.real, feeding) == pytest.approx((0.41, -0.4 - 0.3j))


def test_other_equipment_is_a_named_injection():
    converters = [
        f"{at},2,20,15,0,10,230,1,1,1.1,0.9,0.01,{set}" for at, set in ((1, 200), (3, -9))
    ]
    text = raw(
        **CHAIN,
        loads=[],
        facts=["'STATCOM',2,0,1,0,0,1.02,80", "'OFF',3,0,0"],
        multi_terminal=["\n".join(["'HUB',2,2,1,1,1", *converters, "1,1", "2,3", "1,2,'1',1,5"])],
        gne=["'BOX','MODEL',1,3,2,0,0\n1,1,0\n0, 0.5"],
        motors=["3,'M',1,1,2,1,1,1,1,1,10,0,1,4.0"],
    )
    grid = read(text)
    assert abs(voltage(grid, 2)) == pytest.approx(1.02)
    assert drawn_mva(grid, "3").real == pytest.approx(4 - 9)
    for words in ("FACTS (1): STATCOM", "multi-terminal DC (1): HUB", "GNE (1): BOX", "(1): 3:M"):
        assert reported(grid, words)


def test_each_island_needs_a_swing_bus():
    buses = [bus(1, 3), bus(2), bus(3, 3, va=20), bus(4, 2), bus(5, 4)]
    units = [unit(1), unit(3), unit(4, 10)]
    grid = read(raw(buses=buses, units=units, lines=[line(1, 2), line(2, 5)]))
    assert grid.bus_ids == ("1", "2", "3")
    assert reported(grid, "Buses dropped", "4, 5")
    assert reported(grid, "Units left out", "4:1")


def test_a_loop_that_shorts_the_grid_is_shown_but_called_unfit():
    opposed = transformer((1, 2), "0, 0.1", winding(angle=170), "1, 0")
    grid = read(raw(transformers=[opposed]))
    assert "no power flow, and is unfit for studies" in grid.report[0]


def test_a_grid_with_everything_stays_at_rest_and_rides_through_a_fault():
    grid = read(everything(35))
    run = unit_curves(grid, [Fault(at_s=1.0, clear_s=1.08, bus="6")], t_end_s=6.0)
    assert np.abs(run["voltages"][:100] - grid.operating_point).max() < 1e-8
    assert np.abs(np.abs(run["voltages"][-1]) - np.abs(grid.operating_point)).max() < 2e-3
