"""A RAW and a DYR file, from the upload to a ranked table."""

from pathlib import Path

from click.testing import CliRunner

from service.api.calls import refusal
from service.studies.study_calls import rows_of, run
from voltfold.service.cli import main

RAW, DYR = (Path(__file__).parents[3] / f"examples/two_area.{each}" for each in ("raw", "dyr"))


def upload(client, dyr):
    files = {"file": RAW.read_bytes(), "dyr": dyr}
    return client.post("/v1/grids", data={"name": "ours"}, files=files)


def test_two_files_give_a_ranked_table_with_no_training(client):
    grid = upload(client, DYR.read_bytes()).raise_for_status().json()
    assert (grid["dynamics_assumed"], grid["frequency_hz"]) == (False, 60)
    assert {unit["type"] for unit in grid["units"]} == {"genrou"}
    assert all(label["name"] and label["base_kv"] for label in grid["bus_labels"].values())
    assert all(branch["rating_mva"] for branch in grid["branches"])

    rows = rows_of(client, run(client, model=None, grid="ours", contingencies="faults", t_end_s=5))
    assert len(rows) == 2 * len(grid["branches"])
    assert (rows[0]["verdict"], rows[-1]["verdict"]) == ("insecure", "secure")


def test_a_model_that_we_lack_is_named_and_its_part_assumed(client):
    grid = upload(client, DYR.read_bytes().replace(b"TGOV1", b"WSHYDD", 1)).json()
    assert any("WSHYDD" in line for line in grid["report"])
    assert [unit["assumed"] for unit in grid["units"] if unit["assumed"]] == [["governor"]]


def test_a_dyr_file_is_refused_as_its_own_field_and_nothing_is_stored(client, set_limits):
    assert refusal(upload(client, b"99 'GENCLS' 1 5.0 0.0 /"))[0] == "dyr"
    set_limits(grid_file_bytes=RAW.stat().st_size)
    assert refusal(upload(client, b" " * (RAW.stat().st_size + 1)), 413)[0] == "dyr"
    assert client.get("/v1/grids/ours").status_code == 404


def test_the_command_imports_the_same_grid(client, data_dir):
    arguments = ["import", RAW, "--dyr", DYR, "--data-dir", data_dir]
    assert "voltfold study --grid two_area" in CliRunner().invoke(main, map(str, arguments)).output
    uploaded = upload(client, DYR.read_bytes()).json()
    assert client.get("/v1/grids/two_area").json() == uploaded | {"name": "two_area"}
