"""A RAW file's lines and transformers, against hand calculations."""

import cmath
import math

import numpy as np
import pytest

from grid_cases.importers.psse.raw_samples import bus, line, load, raw, transformer, unit, winding
from grid_cases.importers.samples import read, reported, voltage
from stated_machines import unit_curves
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import TripBranch


def two_port(*arguments, version=33, tables=(), **options):
    """Of a transformer from a 230 kV bus to a 20 kV one."""
    record = transformer((1, 2), *arguments, **options)
    buses = [bus(1, 3, version=version), bus(2, kv=20, version=version)]
    grid = read(raw(version, buses=buses, lines=[], transformers=[record], tables=tables))
    return np.array(grid.branches[0].admittance_pu)


def three_windings(*arguments, tables=(), loads=(), **options):
    """Bus 1 supplies buses 2 and 3, which also have lines to it if a winding is out."""
    record = transformer((1, 2, 3), *arguments, **options)
    lines = [line(1, 2), line(1, 3)] if "status" in options else []
    buses = [bus(1, 3), bus(2, kv=115), bus(3, kv=20)]
    return read(raw(buses=buses, loads=loads, lines=lines, transformers=[record], tables=tables))


def test_a_line_has_its_charging_and_its_end_shunts():
    grid = read(raw(lines=[line(1, -2, r=0.03, x=0.04, b=0.2, ends="0.01,0.02,0.03,-0.4")]))
    y = 12 - 16j
    assert grid.branches[0].id == "1-2-1"
    assert grid.branches[0].admittance_pu == pytest.approx(
        (y + 0.01 + 0.12j, -y, -y, y + 0.03 - 0.3j)
    )


@pytest.mark.parametrize(
    ("code", "first", "second"),
    [
        (1, winding(1.05, 220), "0.98, 21"),
        (2, winding(241.5, 220), "19.6, 21"),
        (3, winding(1.15, 210), "0.8, 24.5"),
        (3, winding(1.05), "0.98, 0"),
    ],
)
def test_each_winding_code_gives_the_same_ratios(code, first, second):
    mutual = 10j / (1.05 * 0.98)
    assert two_port("0, 0.1", first, second, codes=f"{code},1,1") == pytest.approx(
        [-10j / 1.05**2, mutual, mutual, -10j / 0.98**2]
    )


def test_a_ratio_left_out_is_nominal_also_in_kv():
    assert two_port("0, 0.1", ",0", ",0", codes="2,1,1") == pytest.approx([-10j, 10j, 10j, -10j])


@pytest.mark.parametrize(
    ("code", "given"), [(1, "0.02, 0.048, 250"), (2, "0.05, 0.12, 250"), (3, "12.5e6, 0.13, 250")]
)
def test_each_impedance_code_gives_the_same_impedance(code, given):
    assert -1 / two_port(given, codes=f"1,{code},1")[1] == pytest.approx(0.02 + 0.048j)


@pytest.mark.parametrize(
    ("code", "core", "nominal_kv", "expected_pu"),
    [
        (1, "0.003, -0.004", 200, 0.003 - 0.004j),
        (2, "300e3, 0.002", 0, 0.003 - 0.004j),  # 300 kW and 500 kVA
        (2, "300e3, 0.002", 200, (0.003 - 0.004j) * 1.15**2),
    ],
)
def test_the_core_is_at_the_first_bus(code, core, nominal_kv, expected_pu):
    given = "0, 0.1, 250", winding(1.1, nominal_kv), "1, 0"
    added = two_port(*given, codes=f"1,1,{code}", core=core) - two_port(*given)
    assert added == pytest.approx([expected_pu, 0, 0, 0])


def test_the_first_winding_leads_by_its_angle():
    shifter = transformer((1, 2), "0, 0.1", winding(1.1, angle=150), "1, 0")
    grid = read(raw(lines=[], loads=[], transformers=[shifter]))
    assert voltage(grid, 2) == pytest.approx(cmath.rect(1 / 1.1, math.radians(-150)))


BY_RATIO, BY_ANGLE = "4, 0.9,1.3, 1.0,1.0, 1.1,0.8, 0,0", "4, -30,1.6, 0,1.0, 30,1.3"
LONG = "4, -9,2,0, -6,2,0, -4,2,0, -3,2,0, -2,2,0, -1,2,0\n 0,1,0, 20,2,0.2, 0,0,0"


@pytest.mark.parametrize(
    ("first", "options", "table", "factor"),
    [
        ({"ratio": 1.05}, {}, BY_RATIO, 0.9),
        ({"ratio": 1.2}, {}, BY_RATIO, 0.8),
        ({"ratio": 218.5}, {"codes": "2,1,1"}, BY_RATIO, 1.15),
        ({"angle": -10, "control": 3}, {}, BY_ANGLE, 1.2),
        ({"angle": 10}, {}, BY_ANGLE, 1.1),
        ({"angle": 10, "control": 3, "version": 35}, {"version": 35}, LONG, 1.5 + 0.1j),
        ({"ratio": 1.05}, {}, "5, 0.9,2, 1.1,2", 1),  # the file lacks its table
    ],
)
def test_a_correction_table_scales_the_impedance(first, options, table, factor):
    y_tt = two_port("0, 0.1", winding(table=4, **first), ",0", tables=[table], **options)[3]
    assert 1 / y_tt == pytest.approx(0.1j * factor)


def test_three_windings_have_the_measured_impedance_between_each_pair():
    grid = three_windings("0.01,0.1,200, 0.002,0.06,50, 0.004,0.08,25", codes="1,2,1")
    between = np.linalg.pinv(grid.admittance.toarray())
    for (a, b), z in {(0, 1): 0.005 + 0.05j, (1, 2): 0.004 + 0.12j, (2, 0): 0.016 + 0.32j}.items():
        assert between[a, a] + between[b, b] - 2 * between[a, b] == pytest.approx(z)


def test_each_of_three_windings_has_its_ratio_and_angle():
    windings = winding(253), winding(120.75, angle=-30), winding(19, angle=150)
    grid = three_windings("0,0.1,100, 0,0.2,100, 0,0.3,100", *windings, codes="2,1,1")
    assert voltage(grid, 2) == pytest.approx(cmath.rect(1.05 / 1.1, math.radians(-30)))
    assert voltage(grid, 3) == pytest.approx(cmath.rect(0.95 / 1.1, math.radians(150)))


@pytest.mark.parametrize(("zcod", "star_pu"), [(0, [0.09, 0.1, 0.1]), (1, [0.09, 0.09, 0.11])])
def test_a_table_corrects_a_winding_or_a_pair_of_buses(zcod, star_pu):
    windings = winding(1.05, table=4), winding(), winding()
    more = f",0,1,0,1,0,1,'YNyn0',{zcod}"
    grid = three_windings("0,0.2,100," * 3, *windings, tables=[BY_RATIO], more=more)
    assert [1 / b.admittance_pu[3] for b in grid.branches] == pytest.approx(1j * np.array(star_pu))


@pytest.mark.parametrize(
    ("status", "closed"), [(1, "123"), (2, "13"), (3, "12"), (4, "23"), (0, "")]
)
def test_the_status_says_which_winding_is_out(status, closed):
    grid = three_windings("0,0.2,100," * 3, status=status)
    assert "".join(b.id[-1] for b in grid.branches[2:] if b.in_service) == closed


def test_an_event_may_give_the_ends_in_any_order():
    grid = three_windings("0,0.2,100," * 3, status=1)
    assert [b.id for b in grid.branches[:3]] == ["1-2-1", "1-3-1", "1-2-3-T:1"]
    assert grid.branches_named("3-1-1", "branch") == [1]
    assert grid.branches_named("3-1-2-t", "branch") == [2, 3, 4]
    assert grid.branches_named("2-1-3-T:3", "branch") == [4]
    with pytest.raises(InputError, match="no branch '2-1-2'"):
        grid.branches_named("2-1-2", "branch")


def test_a_repeated_circuit_is_kept_under_another_id():
    grid = read(raw(lines=[line(1, 2), line(2, 1)]))
    assert [branch.id for branch in grid.branches] == ["1-2-1", "2-1-1#2"]
    assert reported(grid, "repeat", "2-1-1#2")


def test_a_line_below_the_threshold_has_no_impedance_unless_the_voltages_show_one():
    tiny = [line(1, 2, x=1e-4)]
    assert abs(voltage(read(raw(lines=tiny)), 2) - 1) < 1e-7
    as_solved = [bus(1, 3), bus(2, va=-0.00286)]
    assert voltage(read(raw(lines=tiny, buses=as_solved)), 2).imag == pytest.approx(-5e-5)


def test_a_breaker_between_two_generators_keeps_their_output_and_can_be_tripped():
    v = {"version": 34}
    text = raw(
        34,
        buses=[bus(1, 3), bus(2, 2), bus(3)],
        units=[unit(1), unit(2, 20, 7)],
        loads=[load(3, admittance="50, 0")],
        lines=[line(1, 3, x=0.2, **v), line(2, 3, x=0.2, **v)],
        switches=["1,2,'@1',0.0002," + "0," * 12 + "1,1,1,2,'COUPLER'"],
    )
    grid = read(text)
    assert grid.source_power_pu[1] == pytest.approx(0.2 + 0.07j, abs=1e-7)
    run = unit_curves(grid, [TripBranch(at_s=0.1, branch="2-1-@1")], t_end_s=0.2)
    across = np.abs(run["voltages"][:, 0] - run["voltages"][:, 1])
    assert across[:10].max() < 1e-7 < 1e-3 < across[-1]
    v_1, _, v_3 = run["voltages"][-1]
    assert run["p_mw"][-1, 0] == pytest.approx(100 * (v_1 * np.conj((v_1 - v_3) / 0.2j)).real)
