"""Time per step and memory against the number of buses, on the large cases of pandapower."""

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
from typing import NamedTuple, TypeVar

import numpy as np
from benchmarks.speed.harness import report
from benchmarks.speed.harness.report import Verdict, figure, spread
from benchmarks.speed.harness.setup import SEED, Setup

from voltfold.grid_cases.importers import from_pandapower
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out

T = TypeVar("T")

CASES, WARM_UP_CASE = ("case118", "case1354pegase", "case9241pegase"), "case14"
SCENARIOS, T_END_S, DT_S = 16, 2.0, 0.1
LARGEST_EXPONENT = 1.2


class Size(NamedTuple):
    buses: int
    sources: int
    steps: float  # of one rollout
    import_mb: float  # this and the next: the most that Python and NumPy held at once
    rollouts_mb: float
    resident_mb: float  # the process's peak, with its libraries


def run(setup: Setup) -> list[Verdict]:
    cases = CASES[: setup.size(3, 2)]
    # A spawned process would inherit this one's peak of resident memory.
    context = multiprocessing.get_context("forkserver")
    with ExitStack() as stack:
        processes = {case: stack.enter_context(ProcessPoolExecutor(1, context)) for case in cases}
        sizes, step_us = {}, {case: [] for case in cases}
        for case, process in processes.items():
            report.note(f"importing {case}")
            sizes[case] = process.submit(_first_run, case).result()
        for _ in range(setup.repeats):
            for case, process in processes.items():
                step_us[case].append(process.submit(_step_us, case).result())
    _print(sizes, step_us)

    buses = np.log([size.buses for size in sizes.values()])
    series = {
        "time": [statistics.median(values) for values in step_us.values()],
        "the import's memory": [size.import_mb for size in sizes.values()],
        "the rollouts' memory": [size.rollouts_mb for size in sizes.values()],
    }
    exponents = {name: np.polyfit(buses, np.log(values), 1)[0] for name, values in series.items()}
    largest = sizes[cases[-1]]
    held_mb, dense_mb = max(largest.import_mb, largest.rollouts_mb), 8 * largest.buses**2 / 1e6
    against_dense = f"{figure(held_mb)} MB against {figure(dense_mb)} MB, at {largest.buses} buses"
    return [
        Verdict(
            f"Time per step and memory grow with an exponent of ≤ {LARGEST_EXPONENT}",
            ", ".join(f"{value:.2f} for {name}" for name, value in exponents.items()),
            bool(max(exponents.values()) <= LARGEST_EXPONENT),
        ),
        Verdict(
            "No dense N x N array: the peak at the largest size is below that of one in float64",
            setup.size(against_dense, f"needs `{CASES[-1]}`, which `--quick` leaves out"),
            setup.size(held_mb < dense_mb, None),
        ),
    ]


def _print(sizes: dict[str, Size], step_us: dict[str, list[float]]) -> None:
    report.paragraph(
        f"{SCENARIOS} load steps, {T_END_S:g} s each with a sample every {DT_S:g} s. Nothing is"
        " trained: the units are the assumed droops, at a model's tolerance."
    )
    titles = ["Case", "Buses", "Sources", "Steps", "CPU µs a step", "ns a step and bus"]
    rows = []
    for case, size in sizes.items():
        per_bus_ns = 1000 * statistics.median(step_us[case]) / size.buses
        memory_mb = size.import_mb, size.rollouts_mb, size.resident_mb
        cells = [f"`{case}`", size.buses, size.sources, round(size.steps), spread(step_us[case])]
        rows.append([*cells, *map(figure, (per_bus_ns, *memory_mb))])
    report.table([*titles, "Import, MB", "Rollouts, MB", "Process, MB"], rows)


def _first_run(case: str) -> Size:
    _roll_out(WARM_UP_CASE)  # loads the libraries and the kernel, which no grid should be charged
    _net(case)
    grid, import_mb = _with_peak_mb(lambda: _grid(case))
    steps, rollouts_mb = _with_peak_mb(lambda: _roll_out(case))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    resident_mb = resident * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Size(
        grid.size, len(grid.sources), steps / SCENARIOS, import_mb, rollouts_mb, resident_mb
    )


def _step_us(case: str) -> float:
    """CPU time of whole rollouts, set-up and samples included, for each step of each scenario."""
    steps, before_s = 0, time.process_time()
    while time.process_time() - before_s < 0.2:
        steps += _roll_out(case)
    return 1e6 * (time.process_time() - before_s) / steps


def _with_peak_mb(work: Callable[[], T]) -> tuple[T, float]:
    """Unlike resident memory, this also sees a large array of zeros that is hardly written to."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _roll_out(case: str) -> int:
    """Returns the steps of all scenarios."""
    rollouts = roll_out(*_study(case), sample_times(T_END_S, DT_S))
    if any(outcome.status != "ok" for outcome in rollouts.outcomes):
        raise RuntimeError(f"A rollout on {case} did not run to its end.")
    return int(rollouts.traces.steps.sum())


@cache
def _study(case: str) -> tuple[CompiledEngine, list[Scenario]]:
    grid = _grid(case)
    sampler = Sampler(grid, SEED)
    scenarios = [Scenario(events=(sampler.load_step(0.0, size=0.3),)) for _ in range(SCENARIOS)]
    return CompiledEngine(grid, grid.units), scenarios


@cache
def _grid(case: str) -> Grid:
    return from_pandapower(_net(case), case)


@cache
def _net(case: str) -> object:
    import pandapower.networks  # takes seconds, and only the cases' own processes need it

    return getattr(pandapower.networks, case)()
