"""Times contenders in turns, so that a change in the machine's load hits all alike."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import psutil
from benchmarks.speed.harness.setup import Setup

from voltfold.grid_cases.arrays import Complexes

LONGEST_RACE_S = 20  # a contender that has run this long takes no further turn


@dataclass(eq=False)
class Contender:
    run: Callable[[], Complexes]  # (rollout, time, bus)
    # Each turn opens with an untimed run. A virtual machine may hand idle memory back to its host,
    # and getting that back for a large result can take as long as the rollouts.
    is_primed: bool = False
    rollouts: int = 0  # in one run
    spent_s: float = 0.0
    rates_per_s: list[float] = field(default_factory=list)
    cpu_ms: list[float] = field(default_factory=list)  # for each rollout, of all our processes
    children_cpu_ms: list[float] = field(default_factory=list)  # of that, a server's or a pool's

    def warm_up(self) -> Complexes:
        """The untimed first run, whose voltages are the ones to score."""
        voltages = self.run()
        if not np.isfinite(voltages).all():
            raise RuntimeError("A rollout stopped early, which would make it look fast.")
        self.rollouts = len(voltages)
        return voltages

    def take_turn(self, setup: Setup) -> None:
        """Runs again until the turn is long beside the 10 ms in which CPU time is counted."""
        if self.is_primed:
            self.run()
        children, done = psutil.Process().children(), 0
        theirs_s, own_s, before_s = _cpu_s(children), time.process_time(), time.perf_counter()
        while not done or time.perf_counter() - before_s < setup.size(0.5, 0.1):
            done += len(self.run())
        taken_s = time.perf_counter() - before_s
        self.spent_s += taken_s
        self.rates_per_s.append(done / taken_s)
        theirs_s, own_s = _cpu_s(children) - theirs_s, time.process_time() - own_s
        self.children_cpu_ms.append(1000 * theirs_s / done)
        self.cpu_ms.append(1000 * (theirs_s + own_s) / done)

    @property
    def rate_per_s(self) -> float:
        return statistics.median(self.rates_per_s)


def race(contenders: Collection[Contender], setup: Setup) -> None:
    for _ in range(setup.repeats):
        for contender in contenders:
            if contender.spent_s < LONGEST_RACE_S:
                contender.take_turn(setup)


@contextmanager
def separate_processes(count: int) -> Iterator[list[ProcessPoolExecutor]]:
    """A pool for each, so that every process is sure to be warm before it is timed."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(count)]
        # Each has one core. Its libraries' own threads would spin on the others' and slow them.
        with patch.dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"):
            for pool in pools:
                pool.submit(int).result()  # starts the process
        yield pools


def shared_out(
    processes: list[ProcessPoolExecutor], solve: Callable[[Complexes], Complexes], starts: Complexes
) -> Complexes:
    shares = np.array_split(starts, min(len(starts), len(processes)))
    running = [each.submit(solve, share) for each, share in zip(processes, shares, strict=False)]
    return np.concatenate([share.result() for share in running])


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
