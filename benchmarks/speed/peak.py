"""This machine's arithmetic peak in float64, and the share of it that real machines' runs reach."""

import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from benchmarks.speed import black_box
from benchmarks.speed.harness import report
from benchmarks.speed.harness.client import staggered
from benchmarks.speed.harness.report import Verdict, figure, spread
from benchmarks.speed.harness.setup import Setup
from benchmarks.speed.reference_runs import CASE_FILES, TIME_S, scenario_of
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from voltfold.grid_cases.devices.program import Program
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import Batch
from voltfold.models.grid.simulation.traces import FINISHED, Traces
from voltfold.models.model_file import read_model
from voltfold.models.threads import core_count

# Vector width and independent chains. Which of them fits the registers depends on the machine.
SHAPES = (2, 12), (2, 24), (4, 12), (8, 12), (8, 24)
BATCH, COMPLEX_MULTIPLY_ADD = 384, 8


def run(setup: Setup) -> list[Verdict]:
    engines = {case: _engine_and_batch(setup, case) for case in CASE_FILES}
    work = {case: _work_of_a_rollout(*pair) for case, pair in engines.items()}
    peaks = {shape: partial(_peak_gflops, fma_chains(*shape), *shape) for shape in SHAPES}
    for peak in peaks.values():
        peak(threads=1)
    best = max(SHAPES, key=lambda shape: peaks[shape](threads=1))
    alone, together, cpu_us = [], [], {case: [] for case in engines}
    for _ in range(setup.repeats):
        alone.append(peaks[best](threads=1))
        together.append(peaks[best](threads=core_count()))
        for case, (engine, batch) in engines.items():
            before_s = time.process_time()
            engine.run(batch)
            cpu_us[case].append(1e6 * (time.process_time() - before_s) / len(batch.timelines))
    report.paragraph(
        f"Fused multiply-adds on {best[0]} numbers at a time reach {spread(alone)} GFLOP/s on one"
        f" core, and {spread(together)} on each when all are busy. The shares are of the latter."
        " The rows are for one held-out run, without its error estimate."
    )
    rows = []
    for case, (*counted, operations) in work.items():
        reached = operations / statistics.median(cpu_us[case]) / 1000
        share = f"{reached / statistics.median(together):.0%}"
        counts = map(figure, (*counted, operations / 1e6))
        rows.append([f"`{case}`", *counts, spread(cpu_us[case]), figure(reached), share])
    titles = ["Model", "Steps", "Evaluations", "Network solves", "MFLOP", "CPU µs in the engine"]
    report.table([*titles, "GFLOP/s a core", "Of the peak"], rows)
    return []


def flops(engine: CompiledEngine, batch: Batch, traces: Traces) -> float:
    """A lower bound for the whole batch: the units' programs, the sweeps and the residuals.

    The Runge-Kutta sums, step control, factorisations and an idle lane's work count as nothing.
    """
    [group], equations = engine.groups(batch), engine.units.equations
    layout, sweeps = group[0], engine.pack(batch, *group).fixed.sweeps
    emfs = sum(operations_for(each.emf, each.emf.results) for each in equations)
    rates = sum(operations_for(e.rates, e.rates.results[: len(e.states)]) for e in equations)
    on_paths = int(sweeps.backward.term_start[sweeps.on_paths])
    sweep = COMPLEX_MULTIPLY_ADD * (len(sweeps.forward.column) + on_paths)
    other_terms = len(sweeps.backward.column) - on_paths + int(layout.entry_start[layout.solved])
    sample = emfs + COMPLEX_MULTIPLY_ADD * other_terms
    counts = traces.evaluations, traces.sweeps, traces.samples
    return float(np.dot((emfs + rates, sweep, sample), np.sum(counts, axis=1)))


def operations_for(program: Program, results: Iterable[int]) -> int:
    """That these of its results need. A division, a root or a limit counts as one."""
    needed, count = set(results), 0
    for place, (operation, arguments) in reversed(list(enumerate(program.instructions))):
        if place in needed and operation not in ("input", "literal"):
            needed.update(arguments)
            count += 1
    return count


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


def _engine_and_batch(setup: Setup, case: str) -> tuple[CompiledEngine, Batch]:
    model = read_model(black_box.learned(setup, case).folder)
    _, test = black_box.seen_and_held_out(setup, case)
    scenarios = list(map(scenario_of, staggered(test.events, setup.size(BATCH, 48))))
    return model.engine(), model.plan(scenarios, TIME_S, model.engine(), False).batch


def _work_of_a_rollout(engine: CompiledEngine, batch: Batch) -> list[float]:
    """The means of its steps, evaluations, sweeps and operations."""
    traces = engine.run(batch)
    if (traces.ending != FINISHED).any():
        raise RuntimeError("A rollout did not run to its end.")
    means = np.mean([traces.steps, traces.evaluations, traces.sweeps], axis=1)
    return [*means, flops(engine, batch, traces) / len(batch.timelines)]
