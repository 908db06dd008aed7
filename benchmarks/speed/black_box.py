"""Records ANDES's detailed machines, and learns them from those recordings alone."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.speed import andes_process
from benchmarks.speed.cache import Entry, training_code
from benchmarks.speed.client import Document, trip

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.reading import read_dataset
from voltfold.grid_cases.scenarios.scenario import sample_times
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import train
from voltfold.models.model_file import model_files
from voltfold.models.progress import Progress
from voltfold.models.threads import core_count

T_END_S, DT_S, FINE_STEP_S = 6.0, 0.02, 0.005
TIME_S = sample_times(T_END_S, DT_S)
EVENT_S = 0.21  # between two samples
BUSES, LOAD_BUSES = 14, (2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14)
BRANCHES, SEEN_BRANCHES = 19, 8  # the 20th is a machine's only connection
GRID_FILE, RUNS_FILE = "grid.m", "runs.npz"
Runs = list[list[Document]]  # each run's events


def draw_runs() -> tuple[Runs, Runs]:
    """To learn from, and to test on. Each test run trips a branch that no other run trips."""
    rng = np.random.default_rng(14)

    def fault() -> Document:
        clear_s = round(EVENT_S + DT_S * int(rng.integers(4, 9)), 2)
        place = {"bus": str(rng.integers(BUSES) + 1), "r_pu": 0.0, "x_pu": rng.uniform(0.8, 1.8)}
        return {"type": "fault", "at_s": EVENT_S, "clear_s": clear_s, **place}

    def outage(branch: str, after_fault: bool) -> list[Document]:
        if not after_fault:
            return [trip(branch, EVENT_S)]
        return [cause := fault(), trip(branch, cause["clear_s"])]

    def load_step(bus: int) -> Document:
        size = {"dp_mw": rng.uniform(-10, 10), "dq_mvar": rng.uniform(-6, 6)}
        return {"type": "load_step", "at_s": EVENT_S, "bus": str(bus), **size}

    branches = [str(index + 1) for index in rng.permutation(BRANCHES)]
    seen = [outage(b, after) for b in branches[:SEEN_BRANCHES] for after in (False, True)]
    seen += [[event] for bus in LOAD_BUSES for event in (load_step(bus), fault())]
    return seen, [outage(b, k % 2 == 1) for k, b in enumerate(branches[SEEN_BRANCHES:])]


SEEN, UNSEEN = draw_runs()


def recordings_entry(cache: Path, runs: Runs) -> Entry:
    tools = andes_process.SCRIPT, Path(andes_process.__file__)
    key = andes_process.installed_version(), [tool.read_bytes() for tool in tools]
    return Entry.of(cache, "recordings", key, runs, T_END_S, DT_S, FINE_STEP_S)


def model_entry(cache: Path) -> Entry:
    return Entry.of(cache, "machines", recordings_entry(cache, SEEN).folder.name, training_code())


def record(cache: Path, runs: Runs, folder: Path) -> None:
    def share_of(indices: np.ndarray) -> list[np.ndarray]:
        with andes_process.running_andes(cache) as andes:
            if 0 in indices:
                (folder / GRID_FILE).write_text(andes.matpower_text())
            return [andes.simulate(runs[k], TIME_S, FINE_STEP_S)[0] for k in indices]

    shares = np.array_split(np.arange(len(runs)), min(len(runs), core_count()))
    with ThreadPoolExecutor(len(shares)) as threads:
        voltages = np.concatenate(list(threads.map(share_of, shares)))
    labels = {"time_s": TIME_S, "bus_ids": np.arange(BUSES) + 1, "events": json.dumps(runs)}
    np.savez(folder / RUNS_FILE, voltages=voltages, **labels)


def learn(recordings: Path, folder: Path) -> None:
    """With default settings."""
    text = (recordings / GRID_FILE).read_bytes()
    grid = import_grid("machines", text, frequency_hz=60, load_break_pu=0)
    dataset = read_dataset(recordings / RUNS_FILE, grid)
    trained = train(grid, TrainingSettings(), Progress(), dataset=dataset)
    for name, content in model_files(*trained).items():
        (folder / name).write_bytes(content)


def prepare(cache: Path, *, retrain: bool) -> None:
    """Makes what the cache lacks."""
    for runs in (SEEN, UNSEEN):
        if not (entry := recordings_entry(cache, runs)).exists:
            entry.make(partial(record, cache, runs))
    if retrain or not model_entry(cache).exists:
        model_entry(cache).make(partial(learn, recordings_entry(cache, SEEN).folder))
