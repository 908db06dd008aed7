"""MATPOWER's conventions, against values worked out by hand."""

import cmath
import math
import re

import numpy as np
import pytest

from grid_cases.importers.samples import branch, bus, case, gen, problem_of, read, reported, voltage
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.errors import InputError


def behind_reactance(p_pu, x_pu):
    """A load of unity power factor fed from 1 pu has |v| = cos(d), where sin(2d) = 2 p x."""
    angle = math.asin(2 * p_pu * x_pu) / 2
    return cmath.rect(math.cos(angle), -angle)


def test_two_buses_match_the_closed_form():
    grid = read(case())
    assert voltage(grid, 2) == pytest.approx(behind_reactance(0.5, 0.1), abs=1e-13)
    assert grid.slacks == ()
    assert [(s.bus, s.device, s.assumed) for s in grid.sources] == [("1", Droop(), True)]
    assert reported(grid, "no dynamics", "assumed")


def test_bus_numbers_keep_their_gaps_and_order():
    grid = read(case([bus(900, pd=50), bus(4, 3, va=30)], [gen(4)], [branch(900, 4)]))
    assert grid.bus_ids == ("900", "4")
    assert voltage(grid, 900) == pytest.approx(
        behind_reactance(0.5, 0.1) * cmath.rect(1, math.pi / 6)
    )


@pytest.mark.parametrize("shift", [10, 150])
@pytest.mark.parametrize(("ends", "power"), [((1, 2), -1), ((2, 1), 1)])
def test_tap_and_shift_sit_at_the_from_end(ends, power, shift):
    grid = read(case([bus(1, 3), bus(2)], branches=[branch(*ends, tap=1.05, shift=shift)]))
    assert voltage(grid, 2) == pytest.approx(cmath.rect(1.05, math.radians(shift)) ** power)


def test_charging_is_behind_the_tap_and_shunts_are_per_unit():
    grid = read(case([bus(1, 3), bus(2, gs=3, bs=20)], branches=[branch(1, 2, b=0.4, tap=2)]))
    assert grid.admittance.toarray() == pytest.approx(
        np.array([[-9.8j / 4, 5j], [5j, 0.03 - 9.6j]])
    )


def test_an_offline_branch_is_kept_open():
    grid = read(case(branches=[branch(1, 2, x=0.5, status=0), branch(1, 2)]))
    assert [(b.id, b.in_service) for b in grid.branches] == [("1", False), ("2", True)]
    assert grid.branches[0].admittance_pu == pytest.approx((-2j, 2j, 2j, -2j))
    assert voltage(grid, 2) == pytest.approx(behind_reactance(0.5, 0.1))


def test_an_offline_branch_without_impedance_is_dropped():
    grid = read(case(branches=[branch(1, 2, x=0, status=0), branch(1, 2)]))
    assert [b.id for b in grid.branches] == ["2"]
    assert reported(grid, "impedance (1): 1")


def test_dead_islands_and_isolated_buses_are_dropped():
    buses = [bus(5, 2), bus(6, pd=9), bus(1, 3), bus(2, pd=50), bus(7, 4, pd=9)]
    branches = [branch(5, 6), branch(2, 6, status=0), branch(1, 2), branch(2, 7)]
    grid = read(case(buses, [gen(5, 9), gen(1)], branches))
    assert dict(grid.bus_rows) == {"1": 0, "2": 1}
    assert [b.id for b in grid.branches] == ["3"]
    assert [s.bus for s in grid.sources] == ["1"]
    assert reported(grid, "Buses dropped", "5, 6, 7")


def test_each_island_may_have_its_own_slack():
    buses = [bus(1, 3), bus(2, pd=50), bus(3, 3), bus(4, pd=20)]
    grid = read(case(buses, [gen(3), gen(1)], [branch(1, 2), branch(3, 4)]))
    assert [s.bus for s in grid.sources] == ["1", "3"]
    assert voltage(grid, 4) == pytest.approx(behind_reactance(0.2, 0.1))


def test_units_on_one_bus_merge_and_its_load_stays():
    gens = [gen(1), gen(2, 30), gen(2, 500, status=0), gen(2, 40)]
    grid = read(case([bus(1, 3), bus(2, 2, pd=50)], gens))
    assert grid.source_power_pu.real == pytest.approx([-0.2, 0.7])
    assert grid.loads.power_pu == pytest.approx([0, 0.5])
    assert voltage(grid, 2) == pytest.approx(cmath.rect(1, math.asin(0.2 * 0.1)))
    assert reported(grid, "merged", "(1): 2")
    assert reported(grid, "offline", "(1): 3")


def test_a_pv_bus_without_a_unit_online_is_a_load_bus():
    grid = read(case([bus(1, 3), bus(2, 2, pd=50)], [gen(1), gen(2, vg=1.1, status=0)]))
    assert grid.bus_kinds == ["source", "load"]
    assert voltage(grid, 2) == pytest.approx(behind_reactance(0.5, 0.1))


def test_a_unit_on_a_pq_bus_is_a_source_at_its_stated_power():
    grid = read(case(gens=[gen(1), gen(2, 10, 5, vg=1.1)]))
    assert grid.source_power_pu[1] == pytest.approx(0.1 + 0.05j)


def test_the_first_pv_bus_stands_in_for_a_slack_without_a_unit():
    grid = read(case([bus(1, 3, pd=50), bus(2, 2)], [gen(1, status=0), gen(2)]))
    assert voltage(grid, 1) == pytest.approx(behind_reactance(0.5, 0.1))
    assert reported(grid, "stands in")


@pytest.mark.parametrize("x_pu", [1e-6, 1e-7, 1e-8, 1e-9])
@pytest.mark.parametrize("reactances", [(0, 0.3), (0.3, 0)])
def test_a_jumper_of_tiny_impedance_is_solved(reactances, x_pu):
    first, second = (each or x_pu for each in reactances)
    branches = [branch(1, 3, x=first), branch(3, 2, x=second)]
    grid = read(case([bus(1, 3), bus(2, pd=50), bus(3)], branches=branches))
    assert voltage(grid, 2) == pytest.approx(behind_reactance(0.5, 0.3 + x_pu), abs=1e-6)


def test_dc_lines_and_unknown_fields_are_reported():
    grid = read(case(tail="mpc.dcline = [1 2 1 10 9];\nmpc.reserves.zones = [1];\n"))
    assert reported(grid, "DC lines dropped")
    assert reported(grid, "not used", "reserves")


def test_frequency_is_assumed_only_when_not_given():
    assumed, given = read(case()), read(case(), frequency_hz=60)
    assert (assumed.frequency_hz, given.frequency_hz) == (50, 60)
    assert reported(assumed, "50 Hz")
    assert not reported(given, "Hz")


def test_a_load_below_the_break_is_refused_until_the_break_is_lowered():
    text = case([bus(1, 3), bus(2, qd=240)])  # v (1 - v) = 0.24
    with pytest.raises(InputError, match=r"load_break_pu: the load at bus 2 .* 0\.6000 pu"):
        read(text)
    assert voltage(read(text, load_break_pu=0.5), 2) == pytest.approx(0.6)


def test_the_report_stays_short():
    grid = read(case([bus(1, 3), bus(2), *map(bus, range(3, 2000))]))
    assert reported(grid, "(1997): 3, 4, 5, 6, 7 and 1992 more")


@pytest.mark.parametrize(
    ("figures", "rating_mva"),
    [
        ({"mbase": 250, "pmax": 200}, 250),
        ({"mbase": 100, "pmax": 80, "qmax": 18}, 82),  # 100 is only the default
        ({"mbase": 1, "pmax": 80, "qmax": 200}, 100),
        ({"qmax": 30}, 30),  # a condenser
        ({"pmax": 9999, "qmax": "Inf"}, 2.5),  # a tenth of 50 MVA over two sources
        ({"pmax": "NaN", "mbase": 0}, 2.5),
        ({"pmax": 2000}, 2.5),
        ({"pg": 40, "pmax": 20}, 50),
    ],
)
def test_ratings_use_only_plausible_figures(figures, rating_mva):
    grid = read(case(gens=[gen(1), gen(2, **figures)]))
    assert grid.sources[1].rating_pu * 100 == pytest.approx(rating_mva, rel=0.01)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (case([bus(1, 3), bus(2, pd=5000)]), "does not converge"),
        (case([bus(1), bus(2)]), "no slack"),
        (case(gens=[gen(1, status=0)]), "no slack"),
        (case([bus(1, 3), bus(2), bus(2)]), "row 3 of mpc.bus .* duplicate"),
        (case([bus(1, 3), bus(2.5)]), "row 2 of mpc.bus .* whole"),
        (case([bus(1, 3), bus(2, 7)]), "BUS_TYPE = 7"),
        (case([bus(1, 3), bus(2, pd="NaN")]), "row 2 of mpc.bus has PD = nan"),
        (case(gens=[gen(8)]), "mpc.gen has GEN_BUS = 8.* unknown"),
        (case(gens=[gen(1, vg=0)]), "row 1 of mpc.gen .* VG"),
        (case(gens=["1 0 0"]), "mpc.gen has 3 columns"),
        (case(branches=[branch(1, 9)]), "mpc.branch has T_BUS = 9.* unknown"),
        (case(branches=[branch(1, 2, x=0)]), "row 1 of mpc.branch .* zero impedance"),
        (case(branches=[branch(1, 2), branch(1, 2, x=-0.1)]), "does not converge"),
        (case([bus(1, 3), bus(2, gs=1e6)]), "collapses at bus 2"),
        (case(tail="mpc.baseMVA = 0;"), "baseMVA"),
        (case(tail="mpc.convdc = [1 2 3];"), "convdc .* not supported"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_bad_tables_are_refused_by_cause(text, words):
    assert re.search(words, problem_of(text))
