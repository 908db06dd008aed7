"""voltfold import and voltfold rollout."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

from grid_cases.importers.samples import case
from service.api.calls import as_json, event, islanding, with_events
from voltfold.service.cli import main


@pytest.fixture
def voltfold(tmp_path, data_dir, monkeypatch):
    """What a command prints. It must end with `code`, and without a traceback."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        settings = {"VOLTFOLD_DATA_DIR": str(data_dir)}
        result = CliRunner().invoke(main, line, env=settings, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_imported_grid_is_served(voltfold, client, encoding):
    Path("two.m").write_text(case())
    Path("dynamics.json").write_text('{"all": {"type": "classical"}}', encoding)
    output = voltfold("import two.m --frequency-hz 60 --dynamics dynamics.json")
    grid = client.get("/v1/grids/two").json()
    assert (grid["frequency_hz"], grid["sources"][0]["device"]["type"]) == (60, "classical")
    for line in ("Imported two: 2 buses", *grid["report"], "voltfold train --grid two"):
        assert line in output
    assert "already is a grid 'two'" in voltfold("import two.m", code=1)


@pytest.mark.parametrize("load_model", ["impedance", """'{"p": {"impedance": 1}}'"""])
def test_an_import_takes_a_load_model(voltfold, services, load_model):
    Path("two.m").write_text(case())
    assert "as constant impedance" in voltfold(f"import two.m --load-model {load_model}")
    grid = services.grids.get("two")
    assert grid.loads.consumption_pu(0.9 * abs(grid.operating_point))[1] == pytest.approx(0.405)


def test_a_refused_import_stores_nothing(voltfold, services):
    Path("cut.m").write_text(case()[:-20])
    Path("two.m").write_text(case())
    assert voltfold("import cut.m", code=1).startswith("Error: file: ")
    assert voltfold("import two.m --dynamics cut.m", code=1).startswith("Error: dynamics: ")
    assert voltfold("import two.m --load-model zip", code=1).startswith("Error: load_model: ")
    assert voltfold("import two.m --name a/b", code=1).startswith("Error: name: ")
    assert "does not exist" in voltfold("import absent.m", code=2)
    assert services.grids.names() == ["ieee14", "ieee14-droop", "ieee39-machines", "rts96"]


def test_a_bare_rollout_draws_a_random_start_against_the_simulator(voltfold):
    output = voltfold("rollout --plot --out a.npz")
    assert "ieee14-droop@1: ok\nsimulator: ok\ntrust: inside" in output
    assert float(output.partition("voltage MSE ")[2].split()[0]) <= 1e-6
    picture = imread("rollout.png")[..., :3]
    assert np.mean(np.ptp(picture, axis=2) > 0.1) > 0.01  # the curves are all that has colour
    voltfold("rollout --out b.npz")
    voltfold("rollout --seed 1 --out c.npz")
    a, b, c = (dict(np.load(f"{name}.npz"))["voltages"] for name in "abc")
    assert (np.array_equal(a, b), np.array_equal(a, c)) == (True, False)


def test_the_saved_rollout_is_what_the_api_sends(voltfold, client):
    scenario = with_events(event("fault", bus="4", clear_s=0.6))
    Path("fault.json").write_text(json.dumps(scenario))
    voltfold("rollout --scenario fault.json --t-end-s 2 --dt-s 0.1 --out reply.json")
    assert json.loads(Path("reply.json").read_text()) == as_json(
        client, scenario, outputs=["sources", "units"]
    )


def test_a_saved_rollout_may_have_few_buses_in_single_precision(voltfold):
    voltfold("rollout --t-end-s 1 --buses '9, 3' --precision single --out a.npz")
    with np.load("a.npz") as saved:
        assert (saved["bus_ids"].tolist(), saved["voltages"].dtype) == (["9", "3"], np.complex64)
    assert voltfold("rollout --buses 3,99", code=1).startswith("Error: buses[1]: ")


@pytest.mark.parametrize("at_s", [0, 0.5])
def test_a_rollout_that_stops_says_why_and_is_still_drawn(voltfold, at_s):
    Path("cut.json").write_text(json.dumps(with_events(*islanding(at_s))))
    output = voltfold("rollout --scenario cut.json --plot cut.svg")
    assert f"islanded at {at_s:g} s. The supply at bus 8" in output
    assert "nan" not in output
    assert "islanded" in Path("cut.svg").read_text()


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ("--model absent", "model"),
        ("--t-end-s nan", "t_end_s"),
        ("--t-end-s 3600 --dt-s 1e-6", "dt_s"),
        ("--out result.csv", "out"),
        ("--plot picture.doc --out a.npz", "plot"),
        ("--plot absent/picture.png", "plot"),
        ("--scenario text.json", "scenario.events[0].at_s"),
        ("--scenario late.json", "scenario.events[0].at_s"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(voltfold, options, field):
    for name, at_s in (("text", "1"), ("late", 99)):
        scenario = with_events(event("trip_source", at_s, bus="1"))
        Path(f"{name}.json").write_text(json.dumps(scenario))
    (line,) = voltfold(f"rollout {options}", code=1).splitlines()
    assert line.startswith(f"Error: {field}: ")
    assert {path.name for path in Path().glob("*.*")} == {"text.json", "late.json"}
