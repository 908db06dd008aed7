"""This machine's arithmetic peak in float64, and the share of it that the engine reaches."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from benchmarks.speed.harness import report
from benchmarks.speed.harness.report import Verdict, figure, spread
from benchmarks.speed.harness.setup import GRIDS, SEED, TIME_S, Setup
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.sparse.linalg import splu

from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import Batch
from voltfold.models.grid.simulation.traces import FINISHED, Traces
from voltfold.models.model_file import read_model
from voltfold.models.threads import core_count
from voltfold.service.registry.store import PRETRAINED

# Vector width and independent chains. Which of them fits the registers depends on the machine.
SHAPES = (2, 12), (2, 24), (4, 12), (8, 12), (8, 24)
STAGES = 6
# The engine does not count its passes of the fixed point, so these are low guesses.
PASSES_IN_A_STAGE, PASSES_AT_A_SAMPLE = 1, 5


def run(setup: Setup) -> list[Verdict]:
    peaks = {shape: partial(_peak_gflops, fma_chains(*shape), *shape) for shape in SHAPES}
    for peak in peaks.values():
        peak(threads=1)
    best = max(SHAPES, key=lambda shape: peaks[shape](threads=1))
    engines = {grid: _engine_and_batch(grid, setup.size(2048, 256)) for grid in GRIDS}
    work = {grid: _flops_each(*pair) for grid, pair in engines.items()}
    alone, together, cpu_us = [], [], {grid: [] for grid in GRIDS}
    for _ in range(setup.repeats):
        alone.append(peaks[best](threads=1))
        together.append(peaks[best](threads=core_count()))
        for grid, (engine, batch) in engines.items():
            before_s = time.process_time()
            engine.run(batch)
            cpu_us[grid].append(1e6 * (time.process_time() - before_s) / len(batch.timelines))
    report.paragraph(
        f"Fused multiply-adds on {best[0]} numbers at a time reach {spread(alone)} GFLOP/s on one"
        f" core, and {spread(together)} on each when all are busy. The shares are of the latter."
    )
    rows = []
    for grid, times_us in cpu_us.items():
        reached = work[grid] / statistics.median(times_us) / 1000
        share = f"{reached / statistics.median(together):.0%}"
        rows.append(
            [f"`{grid}`", figure(work[grid] / 1e6), spread(times_us), figure(reached), share]
        )
    titles = ["Model", "MFLOP a rollout, estimated", "CPU µs in the engine", "GFLOP/s a core"]
    report.table([*titles, "Of the peak"], rows)
    return []


def flops(engine: CompiledEngine, traces: Traces) -> float:
    """Of the whole batch. A division or a root counts as one, and an idle lane's work as none."""
    grid, loads = engine.grid, engine.grid.load_rows
    states, matrix = engine.units.state_count, grid.admittance
    factors = splu(matrix[loads][:, loads].tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    links = factors.L.nnz + factors.U.nnz - 2 * len(loads)
    # A complex multiply-add is 8 operations.
    drive = 8 * (matrix[loads].nnz - matrix[loads][:, loads].nnz)
    one_pass = 8 * links + 27 * len(loads)
    currents = 8 * matrix[grid.source_rows].nnz
    units = sum(
        instruction.operation not in ("input", "literal")
        for equations in engine.units.equations
        for instruction in (*equations.emf.instructions, *equations.rates.instructions)
    )
    stage = drive + PASSES_IN_A_STAGE * one_pass + currents + units
    step = STAGES * stage + 90 * states
    residual = 8 * matrix[loads].nnz + 12 * len(loads)
    sample = 8 * states + drive + PASSES_AT_A_SAMPLE * one_pass + residual
    return float(step * traces.steps.sum() + sample * traces.samples.sum())


def fma_chains(width: int, chains: int) -> Callable[[int, float], float]:
    """Compiles x = x * factor + 1, so many rounds, on vectors that stay in registers.

    Chain k starts at k. The result is the sum of all their numbers.
    """
    vector = ir.VectorType(ir.DoubleType(), width)

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        rounds, factor = arguments
        kind = ir.FunctionType(vector, [vector] * 3)
        fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{width}f64")
        factors, places = ir.Constant(vector, None), [ir.IntType(32)(k) for k in range(width)]
        for place in places:
            factors = builder.insert_element(factors, factor, place)
        slots = [
            cgutils.alloca_once_value(builder, vector([float(k)] * width)) for k in range(chains)
        ]
        with cgutils.for_range(builder, rounds):
            for slot in slots:
                terms = [builder.load(slot), factors, vector([1.0] * width)]
                builder.store(builder.call(fma, terms), slot)
        total = ir.DoubleType()(0.0)
        for slot in slots:
            for place in places:
                total = builder.fadd(total, builder.extract_element(builder.load(slot), place))
        return total

    loop = intrinsic(lambda _, rounds, factor: (types.float64(types.intp, types.float64), emit))
    return njit(nogil=True)(lambda rounds, factor: loop(rounds, factor))


def _peak_gflops(
    kernel: Callable[[int, float], float], width: int, chains: int, *, threads: int
) -> float:
    """Of each thread, by its own CPU time."""

    def one(_: int) -> float:
        rounds, before_s = 600_000_000 // chains, time.thread_time()
        kernel(rounds, 0.5)
        return 2 * width * chains * rounds / (time.thread_time() - before_s) / 1e9

    with ThreadPoolExecutor(threads) as pool:
        return statistics.mean(pool.map(one, range(threads)))


def _engine_and_batch(name: str, count: int) -> tuple[CompiledEngine, Batch]:
    """The shipped models' sources hold their buses, so a start gives their voltages."""
    model = read_model(PRETRAINED / name)
    starts = Sampler(model.grid, SEED).starts(count)
    timelines = build_timelines(model.grid, list(map(Scenario, starts)), float(TIME_S[-1]))
    emf, never_s = np.ascontiguousarray(starts[:, model.grid.source_rows]), np.full(count, np.inf)
    batch = Batch(timelines, starts, model.units.initial_values(thevenin_emf=emf), never_s, TIME_S)
    return CompiledEngine(model.grid, model.units), batch


def _flops_each(engine: CompiledEngine, batch: Batch) -> float:
    traces = engine.run(batch)
    if (traces.ending != FINISHED).any():
        raise RuntimeError("A rollout did not run to its end.")
    return flops(engine, traces) / len(batch.timelines)
