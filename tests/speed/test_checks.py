"""Each check of the speed benchmark fails on the fault that it is for."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from benchmarks.machine_sets import RecordedSet
from benchmarks.speed import machines
from benchmarks.speed.__main__ import main
from benchmarks.speed.andes_process import Run
from benchmarks.speed.harness.client import staggered, trip
from benchmarks.speed.harness.usage import Usage
from benchmarks.speed.reference_runs import LARGEST_MISMATCH_PU, grid_in, kirchhoff_mismatch_pu
from click.testing import CliRunner

WECC = Path(__file__).resolve().parents[3] / "shared" / "recordings" / "wecc179"


@pytest.mark.skipif(not WECC.is_dir(), reason="../shared/recordings is not there")
def test_a_bus_that_stays_at_zero_volts_after_its_fault_breaks_kirchhoffs_law():
    grid, runs = grid_in(WECC, "wecc179"), RecordedSet.read(WECC)
    events, voltages = runs.events[0], runs.voltages[0]
    assert kirchhoff_mismatch_pu(grid, events, voltages) < LARGEST_MISMATCH_PU / 10
    voltages[runs.time_s > events[0]["clear_s"], grid.bus_rows[events[0]["bus"]]] = 0
    assert kirchhoff_mismatch_pu(grid, events, voltages) > 10 * LARGEST_MISMATCH_PU


@pytest.mark.parametrize(
    ("kind", "runs", "error", "outside", "is_accurate"),
    [
        (0, 1, 0.5, 4, True),  # far off, but it says so
        (0, 11, 0.006, 0, False),  # the median swing
        (0, 3, 0.02, 0, False),  # its 90th percentile
        (1, 11, 0.016, 0, False),  # the median drift
        (1, 1, 0.11, 0, False),  # far off and inside
        (0, 0, 0, 5, False),  # too few inside
    ],
)
def test_each_condition_on_a_models_accuracy_counts(kind, runs, error, outside, is_accurate):
    errors = np.full((2, 20), 0.002)
    errors[kind, :runs] = error
    row = machines.Row("", [1], [1], errors, np.arange(20) >= outside)
    assert machines.is_accurate("ieee39", row) is is_accurate


def test_a_run_that_andes_does_not_finish_is_wrong_and_not_timed(tmp_path):
    voltages = np.tile([[1, 1], [0.9, 1j]], (2, 1, 1))
    test = RecordedSet(tmp_path, np.arange(2), None, voltages, [[trip("1", 0.5)]] * 2, None)
    row = machines.andes_row("ANDES", [[Run(voltages[0], 2, 3), Run(None, 0.1, 0.2)]], test)
    assert row[:3] == ("ANDES, 1 unfinished", [2000], [3000])
    np.testing.assert_allclose(row.errors, [[0, 1], [0, 1]])


def test_no_two_scenarios_of_a_batch_are_alike_and_faults_keep_their_length():
    runs = [[{"type": "fault", "at_s": 0.2, "clear_s": 0.3}, trip("1", 0.3)], [trip("2", 0.2)]]
    batch = staggered(runs, 7)
    assert batch[:2] == runs
    assert len(set(map(str, batch))) == 7
    fault, clearing = batch[6]
    assert fault["clear_s"] == clearing["at_s"] == pytest.approx(fault["at_s"] + 0.1)


def test_the_memory_of_a_servers_own_children_counts():
    job = "held = b'1' * 100_000_000; print(flush=True); input()"
    server = f"import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', {job!r}])"
    before, during, pipe = Usage(), Usage(), subprocess.PIPE
    before.look(set())
    with subprocess.Popen([sys.executable, "-S", "-c", server], stdin=pipe, stdout=pipe) as process:
        process.stdout.readline()
        during.look(set(before.cpu_s_of))
        process.communicate(b"\n")
    assert 0.1 < during.peak_gb < 0.2


def test_a_part_without_its_files_names_them_and_is_no_miss(tmp_path):
    result = CliRunner().invoke(main, ["large_study", "scaling", "--cases", str(tmp_path)])
    assert result.exit_code == 0
    assert result.output.count("| not measured |") == 2
    assert "`texas2000.raw`" in result.output
