"""Records faults on ANDES's detailed machines, and learns the machines from those runs alone."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.machine_sets import Events, RecordedSet
from benchmarks.speed import andes_process
from benchmarks.speed.harness.cache import Entry, training_code
from benchmarks.speed.harness.client import trip
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.reading import read_dataset
from voltfold.grid_cases.scenarios.scenario import sample_times
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import train
from voltfold.models.model_file import model_files
from voltfold.models.progress import Progress
from voltfold.models.threads import core_count

T_END_S, DT_S, FINE_STEP_S = 5.0, 0.02, 0.005
TIME_S = sample_times(T_END_S, DT_S)
EVENT_S = 0.21  # between two samples
FAULT_PU = 0.001  # ANDES often fails to converge on a bolted fault
SEED = 3939
GRID_FILE, RUNS_FILE = "grid.m", "runs.npz"


def draw_runs(grid: Grid) -> list[Events]:
    """On each branch whose loss splits nothing off, a fault of 60 to 140 ms that its trip clears.
    Every third also trips with no fault."""
    rng, runs = np.random.default_rng(SEED), []
    for k, branch in enumerate(grid.branches):
        others = np.delete(grid.branch_rows, k, axis=0).T
        links = coo_array((np.ones(others.shape[1]), others), shape=(grid.size, grid.size))
        if connected_components(links, directed=False)[0] == 1:
            clear_s = round(EVENT_S + DT_S * int(rng.integers(3, 8)), 2)
            bus = (branch.from_bus, branch.to_bus)[rng.integers(2)]
            fault = {"type": "fault", "at_s": EVENT_S, "clear_s": clear_s, "bus": bus}
            runs.append([fault | {"r_pu": 0.0, "x_pu": FAULT_PU}, trip(branch.id, clear_s)])
    return runs + [[trip(events[1]["branch"], EVENT_S)] for events in runs[::3]]


def recordings_entry(cache: Path) -> Entry:
    code = andes_process.SCRIPT, Path(andes_process.__file__), Path(__file__)
    key = andes_process.installed_version(), [file.read_bytes() for file in code]
    return Entry.of(cache, "recordings", key)


def model_entry(cache: Path) -> Entry:
    return Entry.of(cache, "machines", recordings_entry(cache).folder.name, training_code())


def _grid(folder: Path) -> Grid:
    text = (folder / GRID_FILE).read_bytes()
    return import_grid("machines", text, frequency_hz=60, load_model="impedance")


def record(cache: Path, folder: Path) -> None:
    """A run that ANDES does not finish is left out."""

    def share_of(runs: list[Events]) -> list[tuple[Events, np.ndarray]]:
        with andes_process.running_andes(cache) as andes:
            results = [andes.simulate(events, TIME_S, FINE_STEP_S)[0] for events in runs]
        return [each for each in zip(runs, results, strict=True) if each[1] is not None]

    with andes_process.running_andes(cache) as andes:
        (folder / GRID_FILE).write_text(andes.matpower_text())
    grid, cores = _grid(folder), core_count()
    runs = draw_runs(grid)
    with ThreadPoolExecutor(cores) as threads:
        shares = threads.map(share_of, [runs[first::cores] for first in range(cores)])
        finished = sorted(
            (each for share in shares for each in share), key=lambda e: runs.index(e[0])
        )
    events, voltages = zip(*finished, strict=True)
    labels = {"time_s": TIME_S, "bus_ids": grid.bus_ids, "events": json.dumps(events)}
    np.savez(folder / RUNS_FILE, voltages=voltages, drawn=len(runs), **labels)


def learn(recordings: Path, folder: Path) -> None:
    """With default settings, and without the runs that are kept for the test."""
    grid = _grid(recordings)
    RecordedSet.read(recordings).split()[0].save(seen := folder / RUNS_FILE)
    trained = train(grid, TrainingSettings(), Progress(), dataset=read_dataset(seen, grid))
    seen.unlink()
    for name, content in model_files(*trained).items():
        (folder / name).write_bytes(content)


def prepare(cache: Path, *, retrain: bool) -> None:
    """Makes what the cache lacks."""
    if not (recordings := recordings_entry(cache)).exists:
        recordings.make(partial(record, cache))
    if retrain or not model_entry(cache).exists:
        model_entry(cache).make(partial(learn, recordings.folder))
