"""Time and memory against the number of buses, on two of MATPOWER's synthetic ACTIVSg grids."""

import multiprocessing
import resource
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from benchmarks.speed.harness import report
from benchmarks.speed.harness.report import Verdict, figure, spread
from benchmarks.speed.harness.setup import SEED, Setup

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out

T = TypeVar("T")

CASES, FREQUENCY_HZ = ("ACTIVSg10k", "ACTIVSg25k"), 60
OUTAGES, T_END_S, DT_S = 8, 2.0, 0.1
LARGEST_EXPONENT = 1.2


class Size(NamedTuple):
    buses: int
    sources: int
    steps: float  # of one rollout
    rollouts_mb: float  # the most that Python and NumPy held at once
    resident_mb: float  # the process's peak, with its libraries and the import


def run(setup: Setup) -> list[Verdict]:
    files = {case: case_file(setup, case) for case in CASES}
    # A spawned process would inherit this one's peak of resident memory.
    context = multiprocessing.get_context("forkserver")
    with ExitStack() as stack:
        processes = {case: stack.enter_context(ProcessPoolExecutor(1, context)) for case in CASES}
        sizes, rollout_ms = {}, {case: [] for case in CASES}
        for case, process in processes.items():
            report.note(f"importing {case}")
            sizes[case] = process.submit(_first_run, files[case]).result()
        for _ in range(setup.repeats):
            for case, process in processes.items():
                rollout_ms[case].append(process.submit(_rollout_ms, files[case]).result())
    step_us = {c: [1000 * ms / sizes[c].steps for ms in values] for c, values in rollout_ms.items()}
    _print(sizes, rollout_ms, step_us)

    small, large = sizes.values()
    most = (large.buses / small.buses) ** LARGEST_EXPONENT
    series = {
        "time for each rollout": map(statistics.median, rollout_ms.values()),
        "time for each step": map(statistics.median, step_us.values()),
        "rollouts' memory": (small.rollouts_mb, large.rollouts_mb),
    }
    return [
        Verdict(
            f"From {small.buses:,} to {large.buses:,} buses, the {name} grows ≤ {figure(most)}"
            f" times (an exponent of {LARGEST_EXPONENT})",
            f"{figure(after / before)} times",
            after / before <= most,
        )
        for name, (before, after) in series.items()
    ]


def case_file(setup: Setup, case: str) -> Path:
    return setup.case_file(f"case_{case}.m")


def grid_of(file: Path) -> Grid:
    return import_grid("case", file.read_bytes(), frequency_hz=FREQUENCY_HZ)


def different_outages(grid: Grid) -> list[Event]:
    """Random trips at t = 0 that split nothing off."""
    sampler, trips = Sampler(grid, SEED), {}
    while len(trips) < OUTAGES:
        trips |= {e.branch: e for e in sampler.switching(0.0) if e.type == "trip_branch"}
    return list(trips.values())


def _print(
    sizes: dict[str, Size], rollout_ms: dict[str, list[float]], step_us: dict[str, list[float]]
) -> None:
    report.paragraph(
        f"{OUTAGES} different branch outages in process, {T_END_S:g} s each with a sample every"
        f" {DT_S:g} s. Nothing is trained: the units are the assumed droops, at a model's"
        " tolerance. Times include the set-up and the samples."
    )
    titles = ["Case", "Buses", "Sources", "Steps", "CPU ms a rollout", "CPU µs a step"]
    rows = [
        [
            *(f"`{case}`", f"{size.buses:,}", f"{size.sources:,}", round(size.steps)),
            *(spread(rollout_ms[case]), spread(step_us[case])),
            *map(figure, (size.rollouts_mb, size.resident_mb)),
        ]
        for case, size in sizes.items()
    ]
    report.table([*titles, "Rollouts, MB", "Process, MB"], rows)


def _first_run(file: Path) -> Size:
    _roll_out(*_outages_on(BUILTIN_GRIDS["rts96"]()))  # no grid should be charged for the kernel
    engine, scenarios = _study(file)
    steps, rollouts_mb = _with_peak_mb(lambda: _roll_out(engine, scenarios))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    resident_mb = resident * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Size(engine.grid.size, len(engine.grid.sources), steps, rollouts_mb, resident_mb)


def _rollout_ms(file: Path) -> float:
    done, before_s = 0, time.process_time()
    while time.process_time() - before_s < 0.2:
        _roll_out(*_study(file))
        done += OUTAGES
    return 1000 * (time.process_time() - before_s) / done


def _with_peak_mb(work: Callable[[], T]) -> tuple[T, float]:
    """Unlike resident memory, this also sees a large array of zeros that is hardly written to."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _roll_out(engine: CompiledEngine, scenarios: list[Scenario]) -> float:
    """Returns a rollout's mean number of steps."""
    rollouts = roll_out(engine, scenarios, sample_times(T_END_S, DT_S))
    if any(outcome.status != "ok" for outcome in rollouts.outcomes):
        raise RuntimeError(f"A rollout on {engine.grid.size} buses did not run to its end.")
    return float(np.mean(rollouts.traces.steps))


@cache
def _study(file: Path) -> tuple[CompiledEngine, list[Scenario]]:
    return _outages_on(grid_of(file))


def _outages_on(grid: Grid) -> tuple[CompiledEngine, list[Scenario]]:
    scenarios = [Scenario(events=(trip,)) for trip in different_outages(grid)]
    return CompiledEngine(grid, grid.units), scenarios
