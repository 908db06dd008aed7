"""RAW files in each version, as programs and people save them, and broken."""

import random
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from grid_cases.importers.psse.raw_samples import (
    TWO_AREA,
    bus,
    everything,
    line,
    load,
    raw,
    transformer,
    unit,
    winding,
)
from grid_cases.importers.samples import problem_of, read, reported
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import Limit, TooLargeError
from voltfold.grid_cases.network.elements import BusLabel
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.network.same_grid import same_grid

CLEAN = everything(33)


@pytest.mark.parametrize("version", [30, 31, 32, 34, 35])
def test_every_version_gives_the_same_grid(version):
    grid, expected = read(everything(version)), read(CLEAN)
    assert same_grid(grid, expected)
    assert grid.bus_labels == expected.bus_labels
    assert [b.ratings_mva for b in grid.branches] == [b.ratings_mva for b in expected.branches]


def test_names_voltages_areas_and_ratings_are_kept_and_stored():
    grid = load_grid(dump_grid(read(everything(35))))
    assert grid.bus_labels["1"] == BusLabel("O'HARE, N/S", 230, "1")
    assert grid.bus_labels["2"] == BusLabel(None, 20, "2", "NORTH")
    assert (grid.branches[0].name, grid.branches[0].ratings_mva) == ("TIE", (120, 130, 140))
    assert grid.branches[0].rating_mva == 120
    assert read(raw().replace("120,130,140", "0,9999,0")).branches[0].rating_mva is None


SAVED = {
    "Windows": lambda text: text.replace("\n", "\r\n").encode("cp1252") + b"\x1a",
    "twice converted": lambda text: text.replace("\n", "\r\r\n"),
    "Mac": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no title": lambda text: text.replace("Its title\n\n", ""),
    "title of figures": lambda text: text.replace("Its title\n", "2031 summer, 80 GW\n0 'wind'"),
    "padded": lambda text: re.sub(r",(?! N)", " ,\t", text),
    "comments": lambda text: text.replace("\n", " / it's, 1\n@! I, J\n"),
    "lower case": lambda text: text.replace("'SW'", "'sw'").replace("\nQ", "\nq"),
    "double quotes": lambda text: text.replace("'1 '", '"1 "'),
    "bare ids": lambda text: text.replace("'1 '", "1"),
    "Fortran exponents": lambda text: text.replace(",0.1,", ",1.0D-1,"),
    "spreadsheet": lambda text: re.sub(r"(?m)^([^/\n]*)$", r"\1,,,", text),
    "no Q": lambda text: text.removesuffix("Q\n"),
    "early Q": lambda text: text.partition("0 / END OF SWITCHED")[0] + "Q",
    "no version": lambda text: text.replace("100.0, 33,", "100.0, ,"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(saved):
    text = CLEAN.replace("NORTH", "GÖTEBORG")
    grid, expected = read(saved(text)), read(text)
    assert same_grid(grid, expected)
    assert grid.bus_labels == expected.bus_labels


def test_blanks_separate_values_too():
    assert same_grid(read(raw().replace(",", " ")), read(raw()))


def test_values_left_out_take_their_defaults_and_the_report_says_so():
    short = raw(buses=["1,'',230,3", "2,,,1"], loads=["2,,,,,50,0"], lines=["1,2,,,0.1"])
    assert same_grid(read(short), read(raw()))
    assert reported(read(short), "ends early", "4, 5, 7, 12")


def test_the_header_states_the_frequency():
    assert (read(raw()).frequency_hz, read(raw()).frequency_assumed) == (50, False)
    assert read(raw(), frequency_hz=60).frequency_hz == 60
    old = read(raw(30).replace(", 30, 0, 1, 50.0 / a sample", " / PSS/E-30.3"))
    assert (old.frequency_hz, old.frequency_assumed) == (60, True)


def test_a_file_cut_anywhere_is_called_truncated():
    first, last = CLEAN.index("Its title"), CLEAN.index("0 / END OF SWITCHED")
    for length in random.Random(0).sample(range(first, last), 300):
        assert re.match(r"line \d+: .* truncated", problem_of(CLEAN[:length]))


TWO_WINDINGS = {"ends": (1, 2), "impedances": "0,0.1"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (raw(lines=["1,2,'1',0.01"]), r"line 12: the branch record \(1, 2, 1.*too few.*R, X"),
        (raw(buses=[bus(1, 3), "2,'B'"]), "line 5: the bus record.*too few values: 2"),
        (raw(loads=["2,'1',1,1,1,50"]), "line 7: the load record.*too few"),
        (raw(units=[unit(1), "1,'2',5,0,99"]), r"line 11: .*\(1, 2, .*too few.*MBASE"),
        (raw(lines=["1,2,'1',0.01,,0"]), "line 12: .*has no X"),
        (raw(lines=[line(1, 9)]), "line 12: .*J = 9, a bus that the bus data do not list"),
        (raw(lines=[line(1, 1)]), "line 12: .*joins a bus to itself"),
        (raw(loads=[load(2, "5O")]), "line 7: .*PL = '5O', which must be a number"),
        (raw(loads=[load(2, "nan")]), "PL = 'nan'"),
        (raw(loads=[load(2, 5, status=2)]), "STATUS = 2, which must be one of 0, 1"),
        (raw(buses=[bus(1, 3), bus(1)]), "line 5: .*repeats bus 1"),
        (raw(units=[unit(1), unit(1)]), "line 11: .*repeats unit 1:1 of line 10"),
        (raw(units=[unit(1, mbase=-5)]), "line 10: .*MBASE = -5"),
        (raw(units=[unit(1, status=0)]), "no generator in service"),
        (raw(transformers=["1,2,0,'T'\n0,0.1\n1"]), "line 14: .*too few lines"),
        (raw(transformers=[transformer(**TWO_WINDINGS, codes="4,1,1")]), "line 14: .*CW = 4"),
        (raw(transformers=[transformer((1, 2), "9e7,0.1", codes="1,3,1")]), "line 15: .*watts"),
        (
            raw(
                buses=[bus(1, 3, kv=0), bus(2)],
                transformers=[transformer((1, 2), "0,0.1", winding(230), "230", codes="2,1,1")],
            ),
            "bus 1 has no base voltage",
        ),
        (
            raw(switched=["2,1,0,1,1.1,0.9,0,100,'',5"])
            .replace("0 / END OF FACTS\n", "")
            .replace("OF SWITCHED", "OF SWITCHED SHUNT DATA"),
            "the FACTS record .* calls switched shunt data",
        ),
        (raw(loads=[load(2, 5000)]), "does not converge.*5000 MW of load"),
        (raw().replace(" 33,", " 29,"), "version 29, and versions 30 to 35 are read"),
        (raw().replace(" 33,", " 36,"), "version 36"),
        (raw().replace("0, 100.0", "1, 100.0"), "only lists changes"),
        (raw(header="0, 1, 6000"), "BASFRQ = 6000"),
        (raw().replace(",", ";"), "semicolons"),
        ("  102 'GENROU' 1  8.0 0.03 0.4 0.05 /\n", "dynamic data"),
        ('{"network": {"caseid": {}}}', "RAWX"),
    ],
    ids=lambda value: value[-30:] if len(value) < 100 else "",
)
def test_a_broken_file_gets_its_line_and_cause(text, words):
    assert re.search(words, problem_of(text))


def test_too_many_buses_are_refused():
    with pytest.raises(TooLargeError):
        read(CLEAN, buses=Limit(6, "buses", "reduce it"))


def test_a_changed_number_gives_a_sound_grid_or_a_refusal():
    rng, numbers, accepted = random.Random(1), list(re.finditer(r"-?\d+\.?\d*", CLEAN)), 0
    for old in rng.sample(numbers, 40):
        new = rng.choice(["0", "-1", "3", "1e-9", "1e9", ""])
        try:
            grid = read(CLEAN[: old.start()] + new + CLEAN[old.end() :])
        except InputError:
            continue
        accepted += 1
        assert np.isfinite(grid.source_power_pu).all()
        assert same_grid(load_grid(dump_grid(grid)), replace(grid, name="other"))
    assert 10 < accepted < 40


def test_a_raw_file_does_not_load_pandapower():
    program = (
        "import sys; from voltfold.grid_cases.importers import import_grid;"
        f"import_grid('x', open({str(TWO_AREA)!r}, 'rb').read());"
        "sys.exit('pandapower' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
