"""Files that are not grids, and what an import must never do."""

import gzip
import json
import pickle
import subprocess
import sys

import numpy as np
import pandapower as pp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grid_cases.importers.samples import branch, bus, case, feeder, gen, problem_of, read
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import from_pandapower
from voltfold.grid_cases.network.grid_file import dump_grid, grid_digest

SAVED = pp.to_json(feeder())
MANY = list(range(3000))


def with_fields(**fields):
    document = json.loads(SAVED)
    document["_object"] |= fields
    return json.dumps(document)


def with_table(content):
    return with_fields(load={"_class": "DataFrame", "_object": content})


def with_cell(name, column, value):
    saved = json.loads(SAVED)["_object"][name]
    table = json.loads(saved["_object"])
    table["data"][0][table["columns"].index(column)] = value
    return with_fields(**{name: saved | {"_object": json.dumps(table)}})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b" \n", "empty"),
        (b"MATLAB 5.0 MAT-file\0", ".mat"),
        (b"PK\x03\x04\0", "zip archive or an Excel workbook"),
        (gzip.compress(b"grid"), "gzip"),
        (pickle.dumps({"bus": 1}), "pickle"),
        (case().encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("bus,vm_pu\n1,1.0\n", "neither"),
        ("[1, 2]", "neither"),
        ("function chgtab = outages\nchgtab = [1 0 CT_TBRCH 1];\n", "contingency table"),
        ("function y = twice(x)\ny = 2 * x;\n", "not a MATPOWER case"),
        (case()[:60], "truncated"),
        ('{"bus": [1]}', "not a pandapower net"),
        ('{"a":' * 100_000, "too deep"),
        (with_fields(load=7), "load is not a table"),
        (with_table({str(n): {str(n): 1} for n in MANY}), "too few or too many cells"),
        (with_table({"columns": MANY, "index": MANY, "data": []}), "too few or too many cells"),
        (with_table({"features": [{"id": n, "properties": {n: 1}} for n in MANY]}), "too few"),
        (with_fields(sn_mva=-1), "sn_mva"),
        (with_fields(f_hz=1e-300), "f_hz must be between 1 and 1000"),
        (case().replace("= 100", "= 1e300"), "the base of 1e+300 MVA is out of range"),
        (case([bus(1, 3, pd=1e308), bus(2)]), "the load at bus 1 is not below"),
        (case([bus(1, 3, gs=1e308), bus(2, 3)], [gen(1), gen(2)]), "the shunt at bus 1 is not"),
        (case([bus(1, 3), bus(2, 3)], [gen(1), gen(2, vg=1e200)]), "the voltage at bus 2 is not"),
        (case(branches=[branch(1, 2), branch(1, 2, x=1e-308, status=0)]), "of branch 2 is not"),
        (with_fields(version="99.0.0", format_version="99.0.0"), "newer"),
        (with_cell("load", "in_service", "false"), "load 0: in_service must be true or false"),
        (with_cell("trafo", "tap_pos", "two"), "trafo 2: tap_pos must be a number"),
        (SAVED.replace("[10,7,3,5]", "[10,7,3,3]"), "bus 3: duplicate"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 45 else "",
)
def test_a_bad_file_is_refused_by_cause(content, words):
    assert words in problem_of(content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["% Malmö\n" + case(), SAVED], ids=["matpower", "pandapower"])
def test_a_file_saved_by_windows_gives_the_same_grid(text, encoding):
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert grid_digest(read(saved)) == grid_digest(read(text))


def test_names_from_a_file_are_short_and_storable_in_reports_and_refusals():
    name = "\ud800" + "x" * 5000
    assert len(dump_grid(read(with_fields(user_pf_options={name: 1})))) < 5000
    assert len(problem_of(with_fields(**{name: {"_class": "DataFrame"}})).encode()) < 1000


def test_a_vanishing_load_does_not_set_the_ratings():
    assert read(case([bus(1, 3), bus(2, pd=1e-320)])).ratings_pu == pytest.approx([0.1])


def test_something_other_than_a_net_is_refused():
    with pytest.raises(InputError, match="expected a pandapower net, not str"):
        from_pandapower("net.json", "live")


@pytest.mark.parametrize("field", ["frequency_hz", "load_break_pu"])
@pytest.mark.parametrize("value", [-1, float("nan"), 1e9, "50"])
def test_a_bad_option_is_refused_by_name(field, value):
    with pytest.raises(InputError, match=f"^{field}: "):
        read(case(), **{field: value})


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.integers(1, len(SAVED) - 1))
def test_json_cut_anywhere_is_called_truncated(length):
    assert "truncated" in problem_of(SAVED[:length])


def test_old_nets_are_converted_from_kilowatts():
    def table(**columns):
        split = {"columns": [*columns], "index": [0], "data": [[*columns.values()]]}
        return {"_class": "DataFrame", "_object": json.dumps(split)}

    on = {"bus": 0, "in_service": True}
    power = {"p_kw": -300.0, "q_kvar": -100.0, "scaling": 1.0, "type": None}
    fields = {
        "version": "1.6",
        "sn_kva": 2000.0,
        "bus": table(vn_kv=20.0, in_service=True),
        "ext_grid": table(**on, vm_pu=1.0, va_degree=0.0),
        "sgen": table(**on, **power),  # generation was negative then
        "gen": table(bus=0, in_service=False, vm_pu=1.0, **power),
    }
    grid = read(json.dumps({"_class": "pandapowerNet", "_object": json.dumps(fields)}))
    assert (grid.base_mva, grid.frequency_hz) == (2, 50)
    assert grid.loads.power_pu == pytest.approx([-0.15 - 0.05j])


def test_a_file_cannot_name_a_module_to_import_or_a_path_to_read(tmp_path, monkeypatch):
    (tmp_path / "named_by_upload.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    thing = {"_module": "named_by_upload", "_class": "Thing", "_object": "{}"}
    grid = read(with_cell("bus", "name", thing))
    assert np.array_equal(grid.operating_point, read(SAVED).operating_point)
    assert "named_by_upload" not in sys.modules

    loads = json.loads(SAVED)["_object"]["load"]
    (tmp_path / "loads.json").write_text(loads["_object"])
    assert "table load" in problem_of(
        with_fields(load=loads | {"_object": str(tmp_path / "loads.json")})
    )


def test_pandapower_loads_late_and_prints_nothing():
    script = """
import sys
from voltfold.grid_cases.importers import import_grid
assert not {"pandas", "pandapower"} & set(sys.modules)
import_grid("sample", sys.stdin.buffer.read())
"""
    old = with_fields(version="2.0.0", format_version="2.0.0")
    command = [sys.executable, "-W", "always", "-c", script]
    done = subprocess.run(command, input=old, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
