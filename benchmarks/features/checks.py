"""How long an upload's reading and checks take for each recorded run."""

import statistics
import time
from pathlib import Path

import numpy as np
from benchmarks.features.inputs import packed
from benchmarks.machine_sets import RecordedSet
from benchmarks.speed.harness import report

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.reading import read_upload

SETS, KINDS = ("ieee14_detailed", "ieee39", "wecc179"), ("npz", "CSV")
FRAMES, RUNS, TURNS, TARGET_MS = 200, 12, 5, 10


def time_checks(recordings: Path) -> None:
    rows = []
    for name in SETS:
        whole = RecordedSet.read(recordings / name)
        runs = whole._replace(
            time_s=whole.time_s[:FRAMES],
            voltages=whole.voltages[:RUNS, :FRAMES],
            events=whole.events[:RUNS],
        )
        rows.append([f"`{name}`", np.size(runs.bus_ids), *(_cell(runs, kind) for kind in KINDS)])
    report.paragraph(
        f"Reading and checking a recorded run of {FRAMES} frames, in CPU ms, in an upload of"
        f" {RUNS}. The target is {TARGET_MS} ms."
    )
    report.table(["Recordings", "Buses", *KINDS], rows)


def _cell(runs: RecordedSet, kind: str) -> str:
    grid = import_grid("grid", (runs.folder / "grid.m").read_bytes(), **runs.grid_options)
    content, times_ms = packed(runs, kind), []
    for _ in range(TURNS):
        before_s = time.process_time()
        count = len(read_upload(content, grid).runs)
        times_ms.append(1000 * (time.process_time() - before_s) / count)
    each_ms = statistics.median(times_ms)
    return report.figure(each_ms) + ", **missed**" * (each_ms > TARGET_MS)
