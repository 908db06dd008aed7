"""voltfold dataset, and the example in docs/recordings.md."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from grid_cases.recordings.samples import (
    EVENTS,
    EXAMPLE,
    many_runs,
    simulator,
    table,
    text,
    trip,
)
from voltfold.service.cli import main
from voltfold.service.storage.datasets import DatasetStore


@pytest.fixture
def voltfold(data_dir):
    return lambda *words: CliRunner().invoke(main, [*map(str, words), "--data-dir", str(data_dir)])


def test_the_example_becomes_a_stored_dataset(voltfold, tmp_path, data_dir):
    folder = tmp_path / "ring-runs"
    subprocess.run([sys.executable, EXAMPLE, folder], check=True)
    assert (
        voltfold(
            "import",
            folder / "grid.m",
            "--name",
            "ring",
            "--frequency-hz",
            50,
            "--load-break-pu",
            0,
        ).exit_code
        == 0
    )
    added = voltfold("dataset", "add", folder, "--grid", "ring")
    assert added.output.splitlines() == [
        "Added 24 runs to ring-runs, which has 24, with noise of 2.9e-08 pu.",
        "Next: voltfold train --grid ring --dataset ring-runs",
    ]
    runs = DatasetStore(data_dir).load("ring-runs").runs
    assert [
        [event.model_dump() for event in run.events] for run in runs
    ] == simulator.disturbances()
    expected = simulator.simulate(simulator.disturbances()[-1])
    np.testing.assert_allclose(runs[-1].voltages, expected, rtol=0, atol=1e-7)


@pytest.mark.usefixtures("grid")
def test_adding_to_a_dataset_needs_only_its_name(voltfold, tmp_path):
    path = tmp_path / "runs.zip"
    path.write_bytes(many_runs([[trip(1)]]))
    assert "There are no datasets" in voltfold("dataset", "list").output
    assert "--grid: is required" in voltfold("dataset", "add", path).output
    voltfold("dataset", "add", path, "--grid", "ring")
    path.write_bytes(many_runs([[trip(2)], [trip(3)]]))
    assert "is on grid 'ring'" in voltfold("dataset", "add", path, "--grid", "ieee14").output
    assert "Added 2 runs to runs, which has 3" in voltfold("dataset", "add", path).output
    assert voltfold("dataset", "list").output.startswith("runs: 3 runs on grid ring")


@pytest.mark.usefixtures("grid")
def test_a_refusal_is_one_line_and_stores_nothing(voltfold, tmp_path, data_dir):
    path = tmp_path / "runs.zip"
    path.write_bytes(many_runs([[trip(1)]], [[]]))
    result = voltfold("dataset", "add", path, "--grid", "ring")
    (line,) = result.output.splitlines()
    assert (result.exit_code, DatasetStore(data_dir).names()) == (1, [])
    assert line.startswith("Error: run_0.csv: the load equations do not hold")


@pytest.mark.usefixtures("grid")
def test_failed_runs_are_left_out_on_request(voltfold, tmp_path):
    path = tmp_path / "runs.zip"
    path.write_bytes(many_runs([[trip(1)], [trip(2)]], [[trip(1)], []]))
    assert "add --leave-out-failed" in voltfold("dataset", "add", path, "--grid", "ring").output
    added = voltfold("dataset", "add", path, "--grid", "ring", "--leave-out-failed").output
    assert "Added 1 runs" in added
    assert "run_1.csv is left out: the load equations do not hold" in added


@pytest.mark.usefixtures("grid")
def test_one_file_is_added_with_its_events_and_a_map(voltfold, tmp_path):
    files = {
        "run.csv": text(table()).replace("vm_pu_1", "North"),
        "events": json.dumps(EVENTS),
        "columns": '{"North": "vm_pu_1"}',
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    words = "--grid", "ring", "--events", tmp_path / "events", "--columns", tmp_path / "columns"
    assert "Added 1 runs" in voltfold("dataset", "add", tmp_path / "run.csv", *words).output
