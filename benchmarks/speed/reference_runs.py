"""Faults on two of ANDES's cases with detailed machines, recorded at a fine step.

The cache's key holds this file, so any change to it has the runs recorded again.
"""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.machine_sets import Events
from benchmarks.speed import andes_process
from benchmarks.speed.harness.cache import Entry
from benchmarks.speed.harness.client import trip
from benchmarks.speed.harness.report import note
from pydantic import TypeAdapter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.scenarios.timeline import build_timelines

CASE_FILES = {"ieee39": "ieee39/ieee39_full.xlsx", "wecc179": "wecc/wecc_full.xlsx"}
T_END_S, DT_S, FINE_STEP_S = 5.0, 0.02, 0.005
TIME_S = sample_times(T_END_S, DT_S)
EVENT_S = 0.21  # between two samples
FAULT_PU = 0.001  # ANDES often fails to converge on a bolted fault
MOST_FAULTS, SEED = 39, 3939
LARGEST_MISMATCH_PU = 1e-3  # true solutions are off by about 1e-5, and false ones by 0.1
GRID_FILE, RUNS_FILE = "grid.m", "runs.npz"
_EVENTS = TypeAdapter(tuple[Event, ...])


def recordings_entry(cache: Path, case: str) -> Entry:
    code = andes_process.SCRIPT, Path(andes_process.__file__), Path(__file__)
    key = andes_process.installed_version(), [file.read_bytes() for file in code]
    return Entry.of(cache, f"recordings-{case}", key)


def recorded(cache: Path, case: str) -> Entry:
    """Records them if the cache lacks them."""
    if not (entry := recordings_entry(cache, case)).exists:
        entry.make(partial(_record, cache, case))
    return entry


def grid_in(folder: Path, case: str) -> Grid:
    text = (folder / GRID_FILE).read_bytes()
    return import_grid(case, text, frequency_hz=60, load_model="impedance")


def draw_runs(grid: Grid) -> list[Events]:
    """Faults of 60 to 140 ms that a trip clears, on the branches whose loss splits nothing off, or
    on `MOST_FAULTS` of them at even intervals. Every third also trips with no fault."""
    rng, runs = np.random.default_rng(SEED), []
    for k, branch in enumerate(grid.branches):
        others = np.delete(grid.branch_rows, k, axis=0).T
        links = coo_array((np.ones(others.shape[1]), others), shape=(grid.size, grid.size))
        if connected_components(links, directed=False)[0] == 1:
            clear_s = round(EVENT_S + DT_S * int(rng.integers(3, 8)), 2)
            bus = (branch.from_bus, branch.to_bus)[rng.integers(2)]
            fault = {"type": "fault", "at_s": EVENT_S, "clear_s": clear_s, "bus": bus}
            runs.append([fault | {"r_pu": 0.0, "x_pu": FAULT_PU}, trip(branch.id, clear_s)])
    count = min(len(runs), MOST_FAULTS)
    runs = [runs[k * len(runs) // count] for k in range(count)]
    return runs + [[trip(events[1]["branch"], EVENT_S)] for events in runs[::3]]


def scenario_of(events: Events) -> Scenario:
    return Scenario(events=_EVENTS.validate_json(json.dumps(events)))


def kirchhoff_mismatch_pu(grid: Grid, events: Events, voltages: Complexes) -> float:
    """The largest current that is left over at a bus with no source, over its self-admittance.

    ANDES balances powers, so after a deep fault it can settle on zero volts at a bus and carry on.
    """
    networks = build_timelines(grid, [scenario_of(events)], T_END_S)[0].networks
    load_pu = -(grid.admittance @ grid.operating_point) / grid.operating_point
    which = np.searchsorted([network.start_s for network in networks], TIME_S, "right") - 1
    mismatch_pu = np.empty(voltages.shape)
    for k, network in enumerate(networks):
        v, matrix = voltages[which == k], network.admittance
        left_pu = (matrix @ v.T).T + load_pu * v
        mismatch_pu[which == k] = np.abs(left_pu / (matrix.diagonal() + load_pu))
    return float(mismatch_pu[:, grid.load_rows].max())


def _record(cache: Path, case: str, folder: Path) -> None:
    """A run is left out if ANDES does not finish it, or if it breaks Kirchhoff's current law."""
    kept = []
    with andes_process.running_andes(cache) as process:
        andes = replace(process, case=CASE_FILES[case])
        (folder / GRID_FILE).write_text(andes.matpower_text())
        grid = grid_in(folder, case)
        for number, events in enumerate(runs := draw_runs(grid)):
            if (voltages := andes.simulate(events, TIME_S, FINE_STEP_S).voltages) is None:
                note(f"ANDES did not finish run {number}")
            elif (off_pu := kirchhoff_mismatch_pu(grid, events, voltages)) > LARGEST_MISMATCH_PU:
                note(f"run {number} breaks Kirchhoff's law by {off_pu:.2g} pu")
            else:
                kept.append((events, voltages))
    events, voltages = zip(*kept, strict=True)
    labels = {"time_s": TIME_S, "bus_ids": grid.bus_ids, "events": json.dumps(events)}
    np.savez(folder / RUNS_FILE, voltages=voltages, drawn=len(runs), **labels)
