"""The cuda engine in Numba's CUDA simulator, which a process has to ask for before it starts."""

import multiprocessing
import threading
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.cpu.kernels import fixed_point
from voltfold.models.grid.simulation.cuda import device, engine

WARP = 2  # each thread is one of Python's, and an idle one costs as much as a busy one
cuda = None  # in the simulator's process, `numba.cuda`


@contextmanager
def simulators_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NUMBA_ENABLE_CUDASIM", "1")
            pool.submit(int).result()
        yield pool


@dataclass(frozen=True)
class Simulated:
    """An engine that runs its batches in the simulator's process."""

    process: Executor
    host: CompiledEngine
    budget_bytes: int = 2**30
    largest_chunk: int = engine.LARGEST_CHUNK
    max_passes: int = fixed_point.MAX_PASSES  # before Newton's method takes over

    def __getattr__(self, name):
        return getattr(self.host, name)

    def run(self, batch):
        settings = self.budget_bytes, self.largest_chunk, self.max_passes
        return self.process.submit(_run, replace(self.host), batch, *settings).result()


@dataclass(frozen=True)
class HostMemory:
    """A device whose arrays are in the host's memory."""

    launch: object
    budget_bytes: int = 2**30
    memory = torch.device("cpu")

    def queue(self, number):
        return nullcontext()

    def wait(self, number):
        """Nothing is ever left in a queue."""


def _run(host, batch, budget_bytes, largest_chunk, max_passes):
    from voltfold.models.grid.simulation.cuda.binding import on_threads

    on_threads(fixed_point, "").MAX_PASSES = max_passes
    engine.WARP, engine.LARGEST_CHUNK = WARP, largest_chunk
    return engine.CudaEngine(host, HostMemory(_launch, budget_bytes)).run(batch)


def in_the_simulator(work, *arguments):
    """For the simulator's process: `work` with a device before its arguments."""
    engine.WARP = device.WARP = WARP
    return work(HostMemory(_launch), *arguments)


def _launch(launched, warps, arguments):
    global cuda
    from numba import cuda
    from numba.cuda.simulator.kernel import BlockThread

    from voltfold.models.grid.simulation.cuda import thread_lanes

    # The simulator's own barrier polls, which makes each vote take milliseconds.
    barrier = threading.Barrier(WARP, timeout=60)
    BlockThread.syncthreads = lambda thread: barrier.wait()
    BlockThread.is_alive = lambda thread: thread.join(0.02) or threading.Thread.is_alive(thread)

    run_scenarios = launched.make(launched.source)

    @cuda.jit
    def kernel(*arrays):
        thread_lanes.cuda = cuda  # the simulator swaps that name only in the kernel's own module
        with np.errstate(all="ignore"):
            run_scenarios(*arrays)

    kernel[warps, WARP](*_as_numpy(arguments))


def _as_numpy(value):
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_as_numpy, value))
    assert not isinstance(value, np.ndarray), "an array was left on the host"
    return value.numpy() if isinstance(value, torch.Tensor) else value
