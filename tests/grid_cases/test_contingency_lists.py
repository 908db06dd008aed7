"""Contingency lists in each format, as the events that they come to."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from machine_grids import machines
from voltfold.grid_cases.contingency_lists import read_contingency_list
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.elements import Branch, BusLabel

SHARED = Path(__file__).resolve().parents[3] / "shared" / "cases" / "matpower"
CON = """/PSS(R)E 35
COM written for the tests
CONTINGENCY 'TIE 4-5'  / both circuits
 OPEN LINE FROM BUS     5 TO BUS     4 CKT '1 '
 disconnect branch from bus 4 to bus 5 circuit b2
END
CONTINGENCY O'HARE
 REMOVE MACHINE 2 FROM BUS 2 DISPATCH
  BUS 1 100
 END
 SET BUS 'NORTH END   230.00' LOAD TO 50 PERCENT
END
CONTINGENCY T3
 TRIP BRANCH FROM BUS 6 TO BUS 4 TO BUS 5
END
CONTINGENCY W
 OPEN THREEWINDING AT BUS 5 TO BUS 4 TO BUS 6 CKT 1
 MOVE 10 MW LOAD FROM BUS 6 TO BUS 5
END
CONTINGENCY B3
 DISCONNECT BUS 3
END
CONTINGENCY CAP
 OPEN LINE FROM BUS 1 TO BUS 4
 REMOVE SWSHUNT FROM BUS 4
END
SINGLE BRANCH IN SUBSYSTEM 'WEST'
END
"""
CSV = """contingency,type,from_bus,to_bus,circuit,bus,unit,owner
Tie,line,5,4,1,,,A
Tie,line,4,5,B2,,,A
Unit,generator,,,,2,2,B
Both,line,4,5,,,,A
Cap,shunt,,,,4,,A
"""
CHGTAB = """function chgtab = contab
define_constants;
chgtab = [ ...
  1 0 CT_TBRCH 2 BR_STATUS CT_REP 0;
  2 0.1 2 3 8 1 0;   % the generator at bus 20
  3 0 CT_TLOAD 3 -CT_LOAD_ALL_PQ CT_REL 0.5;
  1 0 CT_TBUS 3 PD CT_ADD -5;
  4 0 CT_TGEN 2 GEN_STATUS CT_REP 0;
  5 0 CT_TGEN 1 PMAX CT_REP 100
];
"""
CASE = """function mpc = three
mpc.baseMVA = 100;
mpc.bus = [10 3 0 0 0 0 1 1 0; 20 2 0 0 0 0 1 1 0; 30 1 40 10 0 0 1 1 0];
mpc.gen = [10 0 0 50 -50 1 100 1 90; 30 9 0 50 -50 1 100 0 90; 20 20 0 50 -50 1 100 1 90];
mpc.branch = [10 20 0 0.1 0 0 0 0 0 0 1; 20 30 0 0.1 0 0 0 0 0 0 1; 10 30 0 0.1 0 0 0 0 0 0 1];
"""


@cache
def with_circuits():
    """As from a RAW file. The lists need no power flow, so its star point is no row."""
    grid = machines()
    lines = [replace(b, id=f"{b.from_bus}-{b.to_bus}-1") for b in grid.branches]
    lines.append(Branch.series("4-5-B2", "4", "5", 1j))
    lines += [
        Branch.series(f"4-5-6-1:{k}", bus, "4-5-6-1:star", 1j) for k, bus in enumerate("456", 1)
    ]
    rows, labels = {**grid.bus_rows, "4-5-6-1:star": 3}, {"4": BusLabel("North End", 230)}
    return replace(grid, branches=tuple(lines), bus_rows=rows, bus_labels=labels)


def shown(text, grid):
    """By name: each event's values but its time, or else why it cannot be simulated."""
    found = {}
    for name, _, actions in read_contingency_list(text).entries:
        try:
            events = [event.model_dump() for action in actions for event in action(grid)]
            found[name] = [" ".join(map(str, [*each.values()][1:])) for each in events]
        except InputError as error:
            found[name] = error.problem
    return found


def test_a_con_file_gives_its_events_and_names_the_rest():
    found = shown(CON, with_circuits())
    assert "REMOVE SWSHUNT FROM BUS 4" in found.pop("CAP")
    assert "Subsystems" in found.pop("SINGLE BRANCH IN SUBSYSTEM WEST")
    assert found == {
        "TIE 4-5": ["trip_branch 4-5-1", "trip_branch 4-5-B2"],
        "O'HARE": ["trip_source 2 2", "load_step 4 -30.0 -10.0"],
        "T3": ["trip_branch 4-5-6-1"],
        "W": ["trip_branch 4-5-6-1:2", "load_step 6 -10.0 -2.5", "load_step 5 10.0 2.5"],
        "B3": ["trip_branch 3-6-1", "trip_source 3"],
    }
    assert "DISPATCH at line 8" in read_contingency_list(CON).remarks[0]


@pytest.mark.parametrize(
    "saved",
    [
        CSV,
        "\ufeffN-1 list, 2026\r\n\r\n" + CSV.replace(",", ";").replace("\n", "\r\n;;;\r\n"),
        CSV.replace(",", "\t").replace("from_bus", "From Bus").replace("line", "LINE"),
        CSV.replace("Tie,line,4,5", ",line,4.0, 5"),
    ],
)
def test_a_spreadsheets_list_reads_alike_however_it_was_saved(saved):
    found = shown(saved, with_circuits())
    assert "several circuits" in found.pop("Both")
    assert "'shunt'" in found.pop("Cap")
    assert found == {
        "Tie": ["trip_branch 4-5-1", "trip_branch 4-5-B2"],
        "Unit": ["trip_source 2 2"],
    }
    assert "owner" in read_contingency_list(saved).remarks[0]


def test_a_change_table_goes_by_the_rows_of_its_case():
    grid = import_grid("three", CASE.encode())
    found = shown(CHGTAB, grid)
    assert "Row 2 of mpc.gen" in found.pop("Contingency 4")
    assert "CT_TGEN" in found.pop("Contingency 5")
    assert found == {
        "Contingency 1": ["trip_branch 2", "load_step 30 -5.0 0.0"],
        "Contingency 2": ["trip_source 20"],
        "Contingency 3": ["load_step 30 -20.0 -5.0"],
    }
    assert shown("from,to\n30,10", grid) == {"from 30 to 10": ["trip_branch 3"]}


@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/cases is not there")
def test_matpowers_own_table_trips_each_branch_of_its_case():
    grid = import_grid("case", (SHARED / "case_ACTIVSg200.m").read_bytes())
    found = shown((SHARED / "contab_ACTIVSg200.m").read_text(), grid)
    assert list(found.values()) == [[f"trip_branch {branch.id}"] for branch in grid.branches]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CON.partition(" disconnect")[0], "line 3 has no END"),
        (CON.replace("END\nCONTINGENCY T3", "CONTINGENCY T3"), "line 7 has no END"),
        (CHGTAB.replace("CT_REP 100", "100"), "7 columns"),
        (CHGTAB.removesuffix("];\n"), "never closed"),
        (CHGTAB + "chgtab(1, :) = [];", "one table"),
        ("station,owner\nA,B", "needs a header"),
        ("name,branch\n", "no contingency"),
        ("name,branch\nA, B,3", "more cells"),
        ("PK\3\4\0\0", "save it as CSV"),
    ],
)
def test_a_file_that_cannot_be_read_whole_is_refused(text, cause):
    with pytest.raises(InputError, match=f"contingency_list: .*{cause}"):
        read_contingency_list(text)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([CON, CSV, CHGTAB]), st.data())
def test_a_damaged_list_is_read_or_refused(text, data):
    at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
    noise = data.draw(st.text("019.-e,;'\"/[]\n :", max_size=5))
    try:
        found = shown(text[:at] + noise + text[at + cut :], with_circuits())
    except InputError as error:
        found = error.field == "contingency_list"
    assert found


def test_no_part_of_a_contingency_is_dropped_or_turned_round():
    grid = with_circuits()
    assert "both" in shown("name,branch,bus,unit\nA,4-5-1,2,2", grid)["A"]
    lowered = shown("CONTINGENCY A\nREDUCE BUS 4 LOAD TO 15 MW\nEND", grid)
    assert lowered == {"A": ["load_step 4 -45.0 -15.0"]}
