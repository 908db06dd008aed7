"""The inference workers: one per device, each with a bounded queue, all off the event loop."""

import logging
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.engine import Engine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.grid.surrogate.model import EngineName, Surrogate
from voltfold.models.threads import MOST_CORES, core_count
from voltfold.service.accelerators import gpus_for
from voltfold.service.errors import OverloadedError
from voltfold.service.inference.batching import Batcher, Member, Task, run_batch
from voltfold.service.limits import limits

T = TypeVar("T")
R = TypeVar("R")

MOST_SLICES_AT_ONCE = 8  # more would only wait for the GIL; each slice uses spare cores anyway
CORE_WAIT_S = 0.1  # if no core comes free for so long, a spare thread starts without one

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, device: str, threads: int) -> None:
        self.device, self._lock = device, threading.Lock()
        self._queue: set[Task[Any]] = set()  # the requests that run or wait
        self._threads = self._for_batches = self._for_slices = self._pool("worker", threads)
        self._cores, self._next_for_a_core = threading.Semaphore(core_count()), threading.Lock()
        self.slices_at_once = 1
        self.faults: dict[EngineName, str] = {}  # why an engine must not be used here
        self.break_even_batch: int | None = None  # of a GPU that was measured to beat the CPU
        if device == "cpu":  # threads of their own, so that neither kind waits for another
            self.slices_at_once = min(core_count(), MOST_SLICES_AT_ONCE)
            self._for_batches = self._pool("batches", threads)
            self._for_slices = self._pool("slices", self.slices_at_once)
        self._batcher = Batcher(self._for_batches)
        self._for_compiling = self._pool("compiling", 1)
        self._compiled = WeakKeyDictionary[Engine, Future[bool]]()

    @property
    def load(self) -> int:
        return len(self._queue)

    @property
    def waiting(self) -> int:
        return sum(task.waited_s is None for task in self._queue.copy())

    @property
    def is_full(self) -> bool:
        return self.load >= limits().queued_requests.most

    def submit(self, work: Callable[[], R]) -> Task[R]:
        return _submit(self._threads, partial(self._on_a_core, work), self._enqueue())

    def submit_batched(
        self,
        key: Hashable,
        item: T,
        share: float | None,
        work: Callable[[Sequence[T]], Sequence[R]],
    ) -> Task[R]:
        """In one batch with others of its key, of which it takes this share. With None, alone."""
        if share is None:
            return self.submit(lambda: work([item])[0])
        self._batcher.add(key, Member(task := self._enqueue(), item, share), work)
        return task

    @contextmanager
    def place_for_slices(self) -> Iterator[None]:
        """One place for all of a request's steps. Such requests leave a quarter to the others."""
        place = self._enqueue(kept_free=limits().queued_requests.most // 4)
        place.start()
        try:
            yield
        finally:
            place.cancel()

    def submit_preparation(self, work: Callable[[], R]) -> Task[R]:
        """Within `place_for_slices`, like the next. No slice waits for it, slow as it may be."""
        return _submit(self._threads, work, Task())

    def submit_slice(self, work: Callable[[], R], slices: int) -> Task[R]:
        """One of so many. If they can keep all cores busy, each stays on its own."""

        def on_its_cores() -> R:
            if slices >= 3 * self.slices_at_once:
                MOST_CORES.set(math.ceil(core_count() / self.slices_at_once))
            return work()

        return _submit(self._for_slices, on_its_cores, Task())

    def has_compiled(self, engine: Engine) -> bool:
        """The first to ask starts that, in the background. It takes a GPU about a minute."""
        with self._lock:
            if engine not in self._compiled:
                self._compiled[engine] = self._for_compiling.submit(_runs, engine)
            trial = self._compiled[engine]
        return trial.done() and trial.result()

    def close(self) -> None:
        for task in self._queue.copy():
            task.cancel()
        for pool in (self._threads, self._for_batches, self._for_slices, self._for_compiling):
            pool.shutdown(cancel_futures=True)

    def _on_a_core(self, work: Callable[[], R]) -> R:
        """With all threads at work, the event loop would get too little time to refuse a crowd.

        AnyIO's limiters hand a token over on that loop, and would leave a core idle meanwhile.
        """
        with self._next_for_a_core:  # or a thread that gives a core back would take it again
            has_core = self._cores.acquire(timeout=CORE_WAIT_S)
        try:
            return work()
        finally:
            if has_core:
                self._cores.release()

    def _pool(self, name: str, threads: int) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(threads, thread_name_prefix=f"{name}-{self.device}")

    def _enqueue(self, kept_free: int = 0) -> Task[Any]:
        with self._lock:
            if self.load + kept_free >= limits().queued_requests.most:
                raise _queue_is_full(self.load)
            task: Task[Any] = Task()
            self._queue.add(task)
        task.add_done_callback(self._queue.discard)
        return task


def _submit(pool: ThreadPoolExecutor, work: Callable[[], R], task: Task[R]) -> Task[R]:
    """In the caller's context, which has the request id for the log."""
    pool.submit(copy_context().run, run_batch, lambda _: [work()], [Member(task)])
    return task


def _runs(engine: Engine) -> bool:
    try:
        roll_out(engine, [Scenario()], sample_times(0.1, 0.1))
    except Exception:  # of a driver or a compiler, whatever it is called
        log.exception("A GPU cannot run the units of %s, which stay on the CPU.", engine.grid.name)
        return False
    return True


def _queue_is_full(load: int) -> OverloadedError:
    limit = limits().queued_requests
    return OverloadedError(
        f"{load} requests are already running or waiting, under {limit}; {limit.way_out}."
    )


class Workers:
    def __init__(self, device: str = "auto") -> None:
        # The spare threads let quick requests pass slow ones.
        self.cpu = Worker("cpu", core_count() + 2)
        self.gpus = [Worker(gpu, 1) for gpu in gpus_for(device)]
        self._prefer_gpu = device.startswith("cuda")
        self.gpu_engines: list[EngineName] = ["torch"]
        if not self.gpus:
            return
        from voltfold.models.grid.simulation.cuda import engine as cuda_engine  # it loads torch

        if cuda_engine.is_installed():
            self.gpu_engines.append("cuda")
        elif self._prefer_gpu:
            log.warning("Bus-local models run on the CPU, because %s", cuda_engine.NOT_INSTALLED)

    @property
    def all(self) -> list[Worker]:
        return [self.cpu, *self.gpus]

    @property
    def faults(self) -> list[str]:
        """Those that keep the server from being ready. `auto` does without a failed engine."""
        asked_for = self.gpus if self._prefer_gpu else []
        return [fault for worker in asked_for for fault in worker.faults.values()]

    def refuse_if_full(self, in_hand: int) -> None:
        """`in_hand` counts the requests that have a place, and those on their way to one."""
        if in_hand >= len(self.all) * limits().queued_requests.most:
            raise _queue_is_full(in_hand)
        if all(worker.is_full for worker in self.all):
            raise _queue_is_full(sum(worker.load for worker in self.all))

    def choose(
        self, model: Surrogate | None, engine: EngineName | None
    ) -> tuple[Worker, EngineName]:
        """For a batch of any size. Without a model, it is for a simulation."""
        if engine is None:
            engine = model.fastest_engine if model else "compiled"
            if model and engine == "compiled" and self._prefer_gpu and "cuda" in self.gpu_engines:
                engine = "cuda"
        if engine == "compiled" or not self.gpus:
            return self.cpu, engine
        if not (sound := [worker for worker in self.gpus if engine not in worker.faults]):
            if engine == "torch" and not self._prefer_gpu:
                return self.cpu, engine
            raise OverloadedError(self.gpus[0].faults[engine])
        return min(sound, key=lambda worker: worker.load), engine

    def faster_gpu(self, scenarios: int) -> Worker | None:
        """The least busy of those that were measured to beat the CPU on so many at once."""
        faster = [
            gpu
            for gpu in self.gpus
            if gpu.break_even_batch and scenarios >= gpu.break_even_batch and not gpu.is_full
        ]
        return min(faster, key=lambda gpu: gpu.load, default=None)

    def close(self) -> None:
        for worker in self.all:
            worker.close()
