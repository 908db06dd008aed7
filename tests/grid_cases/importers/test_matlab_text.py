"""The MATLAB that case files are written in."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grid_cases.importers.samples import branch, bus, case, problem_of, read
from voltfold.grid_cases.errors import InputError

PLAIN = case()
TAIL_LINE = PLAIN.count("\n") + 1


def load_mva(text):
    return read(text).loads.power_pu[1] * 100


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("0.9;", "0.9"),
        PLAIN.replace("0.9;\n", "0.9; "),
        PLAIN.replace("2 1 50 0", "2, 1,50 ,0,"),
        PLAIN.replace("2 1 50 0", "2 1 ... it's 'continued' ]\n 50 0"),
        PLAIN.replace("0.9;\n", "0.9; % it's ] here\n% 3 1 0\n\n"),
        PLAIN.replace("function mpc = sample\n", ""),
        PLAIN.replace("mpc", "grid") + "end",
        PLAIN.replace("mpc.", "").replace("mpc", "[baseMVA, bus, gen, branch]"),
        PLAIN.rstrip(";\n"),
        PLAIN + "%{\nmpc.bus(2, 3) = 0;\n%{\n%}\nmpc.bus(2, 3) = 1;\n%}\n",
        PLAIN + "mpc.bus_name = {\n 'it''s 5% }';\n \"b]\";\n};\nmpc.version = '2';\n",
        PLAIN + "mpc.gencost = repmat([2 0 0 2 1 0], 1, 1);\ndisp('done');\n",
        PLAIN + "return;\nmpc.bus(2, 3) = 0;\n",
        PLAIN + "on = 0;\nif on\n for k = 1:2\n  mpc = f(k);\n end\n mpc.bus(2, 3) = 0;\nend\n",
        b"\xef\xbb\xbf" + PLAIN.encode(),
        "% Malmö\n".encode("latin-1") + PLAIN.encode(),
    ],
    ids=lambda _: "",
)
def test_spelling_does_not_change_the_grid(text):
    assert np.array_equal(read(text).operating_point, read(PLAIN).operating_point)


@pytest.mark.parametrize(
    ("cells", "expected_mva"),
    [
        ("50/4 -50/5", 12.5 - 10j),
        ("50 - 20 +3", 30 + 3j),
        ("50-20 (1 -3)", 30 - 2j),
        ("-2^2 2^-1", -4 + 0.5j),
        ("2^3^2 1+2*3", 64 + 7j),
        ("12/sqrt(9) .5e1", 4 + 5j),
        ("6./3 2.*pi/pi", 2 + 2j),
    ],
)
def test_cells_follow_matlab_arithmetic(cells, expected_mva):
    assert load_mva(PLAIN.replace("2 1 50 0", f"2 1 {cells}")) == pytest.approx(expected_mva)


def test_ohms_kilovoltamperes_and_power_factor_are_converted():
    tail = """
        [PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, ...
            VA, BASE_KV] = idx_bus;
        [~, ~, R, X] = idx_brch;
        base_ohm = (mpc.bus(1, BASE_KV) * 1e3)^2 / (mpc.baseMVA * 1e6);
        mpc.branch(:, [R X]) = mpc.branch(:, [R X]) / base_ohm;
        mpc.bus(:, [PD, QD]) = mpc.bus(:, [PD, QD]) / 1e3;
        pf = 0.8;
        mpc.bus(:, QD) = mpc.bus(:, PD) * sin(acos(pf));
        mpc.bus(:, PD) = mpc.bus(:, PD) * pf;
    """
    grid = read(case([bus(1, 3), bus(2, pd=500)], None, [branch(1, 2, r=2, x=4)], tail))
    assert grid.loads.power_pu[1] == pytest.approx(0.004 + 0.003j)
    assert grid.branches[0].admittance_pu[0] == pytest.approx(1 / (0.5 + 1j))  # the base is 4 ohm


@pytest.mark.parametrize(
    "tail",
    [
        "define_constants; mpc.bus(end, PD) = 20;",
        "mpc.bus(1:2, 3) = [0 20]';",
        "kept = mpc.bus; mpc.bus(2, 3) = 0; mpc.bus(2, 3) = kept(2, 3) - 30;",
        f"mpc.bus = [mpc.bus(1, :); {bus(2, pd=20)}];",
        "if 1\n mpc.bus(2, 3) = 20;\nelse\n mpc.bus(2, 3) = 1;\nend",
        "if 0\n mpc.bus(2, 3) = 1;\nelseif 0\n f();\nelse\n mpc.bus(2, 3) = 20;\nend",
    ],
)
def test_later_assignments_take_effect(tail):
    assert load_mva(case(tail=tail)) == pytest.approx(20)


@pytest.mark.parametrize(
    "statement",
    [
        "mpc = scale_load(2, mpc);",
        "[mpc, ok] = runopf(mpc);",
        "mpc(1).bus(2, 3) = 0;",
        "mpc.('bus') = 0;",
        "eval('mpc.bus(2, 3) = 0');",
        "change_loads",
        "for k = 1:2, mpc.bus(k, 3) = 0; end",
        "if rand > 0.5, mpc.bus(2, 3) = 0; end",
        "mpc.bus(2, 3) += 1;",
        "mpc.bus(2, :) = [];",
        "mpc.bus(3, 3) = 1;",
        "mpc.bus(mpc.bus(:, 2) == 1, 3) = 0;",
        "mpc.bus(:, 3) = mpc.bus(:, 3) * mpc.bus(:, 3);",
        "mpc.bus(2, 3) = sqrt(-1);",
        "mpc.bus(2, 3) = 5i;",
        "mpc.bus(2, 3:4) = [1.2.3];",
        "factor = rand;\nmpc.bus(2, 3) = factor;",
        "mpc.bus(1:1e15, 3) = 0;",
        "a = 1:4e7; mpc.bus(2, 3) = a(1, 1);",
        "mpc.bus(2, 3) = " + "(" * 5000 + "1" + ")" * 5000 + ";",
        "a = 1;" + "a = [a a];" * 60 + "mpc.bus(2, 3) = a(1, 1);",
    ],
    ids=lambda statement: statement[:40],
)
def test_other_statements_are_refused_by_line(statement):
    assert problem_of(case(tail=statement + "\n")).startswith(f"line {TAIL_LINE}: ")


def test_huge_powers_overflow_instead_of_hanging():
    assert "PD = inf" in problem_of(PLAIN.replace("2 1 50", "2 1 9^9^9^9"))


def test_a_short_row_is_refused_by_line():
    assert problem_of(PLAIN.replace("2 1 50 0", "2 1 50")).startswith("line 5: this row has 12")


def test_decimal_commas_in_every_row_do_not_shift_the_columns():
    pasted = case(branches=[branch(1, 2, r="0,01", x="0,1").replace(" ", "\t")])
    assert "line 11: spaces separate the cells of this row, so `0,01`" in problem_of(pasted)


def test_a_file_cut_anywhere_is_refused_or_gives_the_same_grid():
    text = case([bus(1, 3), bus(2, pd=50e3)], tail="mpc.bus(:, 3) = mpc.bus(:, 3) / 1000.0;\n")
    accepted = []
    for length in range(len(text) + 1):
        with contextlib.suppress(InputError):
            accepted.append(load_mva(text[:length]))
    assert accepted == pytest.approx([50, 50])  # with and without the last newline


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.integers(0, len(PLAIN)),
    st.integers(0, 3),
    st.lists(
        st.sampled_from([*"019.e-+*/^:;,=()[]{}'% \n", "...", "end", "if ", "Inf"]), max_size=4
    ),
)
def test_a_typo_gives_a_refusal_or_a_balanced_grid(start, removed, typed):
    with contextlib.suppress(InputError):
        grid = read(PLAIN[:start] + "".join(typed) + PLAIN[start + removed :])
        v = grid.operating_point
        mismatch = v * np.conj(grid.admittance @ v) + grid.loads.power_pu
        assert mismatch[grid.load_rows] == pytest.approx(0, abs=1e-8)
