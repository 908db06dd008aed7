"""How far a grid of stated models is from a trace, from recorded runs, and from rest."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.machine_sets import RecordedSet
from pydantic import TypeAdapter

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import FINE_TOLERANCE
from voltfold.models.grid.simulation.quantities import polar_voltages, unit_outputs
from voltfold.models.grid.simulation.rollouts import Rollouts, roll_out

EVENTS = TypeAdapter(tuple[Event, ...])


def read_pair(raw: Path, **options: Any) -> Grid:
    dyr = raw.with_suffix(".dyr").read_bytes()
    return import_grid(raw.stem, raw.read_bytes(), dyr=dyr, **options)


def trace_errors(grid: Grid, events: list[dict[str, Any]], table: Path) -> dict[str, float]:
    """By column, `QUANTITY_BUS`: the RMS error as a share of the trace's range."""
    trace = np.genfromtxt(table, delimiter=",", names=True)
    # In a row at an event, the network has moved but the controls have not.
    times_s = [event[key] for event in events for key in ("at_s", "clear_s") if key in event]
    trace = trace[np.abs(trace["time_s"][:, None] - times_s).min(axis=1) > 1e-3]
    scenario = Scenario(events=EVENTS.validate_python(events))
    ours = roll_out(
        CompiledEngine.simulator(grid), [scenario], np.array(trace["time_s"]), unit_outputs=True
    )
    by_bus, by_unit, errors = polar_voltages(ours.voltages), unit_outputs(ours), {}
    buses = [unit.bus for unit in ours.units.units]
    for column in (trace.dtype.names or ())[1:]:
        name, _, bus = column.rpartition("_")
        curves, place = (
            (by_bus, grid.bus_rows[bus]) if name in by_bus else (by_unit, buses.index(bus))
        )
        difference = curves[name][0, :, place] - trace[column]
        errors[column] = float(np.sqrt(np.mean(difference**2)) / np.ptp(trace[column]))
    return errors


def psse_trace_errors(folder: Path) -> dict[str, float]:
    grid = read_pair(folder / "case.raw", load_model="impedance")
    return trace_errors(
        grid, json.loads((folder / "events.json").read_text()), folder / "trace.csv"
    )


def rest_and_faults(grid: Grid, faults: int) -> tuple[float, Rollouts, float]:
    """How far it moves in 10 s with no event; bolted faults of 50 ms; and their CPU seconds."""
    engine, time_s = CompiledEngine.simulator(grid, FINE_TOLERANCE), sample_times(10, 0.1)
    moved_pu = np.abs(roll_out(engine, [Scenario()], time_s).voltages - grid.operating_point).max()
    rows = np.random.default_rng(0).permutation(grid.load_rows)[:faults]
    scenarios = [
        Scenario(events=(Fault(at_s=0.1, clear_s=0.15, bus=grid.bus_ids[r]),)) for r in rows
    ]
    started_s = time.process_time()
    rollouts = roll_out(engine, scenarios, time_s)
    return float(moved_pu), rollouts, time.process_time() - started_s


def scenarios_of(grid: Grid, runs: RecordedSet) -> list[Scenario]:
    """The recordings number their branches from 1, in the RAW file's order."""

    def named(event: dict[str, Any]) -> dict[str, Any]:
        if "branch" not in event:
            return event
        return event | {"branch": grid.branches[int(event["branch"]) - 1].id}

    return [Scenario(events=EVENTS.validate_python(map(named, run))) for run in runs.events]


def swing_errors(grid: Grid, runs: RecordedSet) -> np.ndarray:
    scenarios = scenarios_of(grid, runs)
    rows = [grid.bus_rows[str(bus)] for bus in runs.bus_ids]
    ours = roll_out(CompiledEngine.simulator(grid), scenarios, runs.time_s).voltages[..., rows]
    turn = np.mean(runs.voltages[0, 0] / grid.operating_point[rows])
    return np.asarray(runs.errors(ours * turn / abs(turn))[0])


def has_recovered(rollouts: Rollouts) -> np.ndarray:
    """(scenario,) whether every bus ends within 0.05 pu of its voltage before."""
    change_pu = np.abs(rollouts.voltages[:, -1]) - np.abs(rollouts.grid.operating_point)
    return np.asarray(np.abs(change_pu).max(axis=1) < 0.05)
