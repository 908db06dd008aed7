"""The inference workers: one per device, each with a bounded queue, all off the event loop."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from voltfold.grid_cases.errors import InputError
from voltfold.models.grid.surrogate import EngineName, Surrogate
from voltfold.models.grid.torch_engine.engine import MAX_BUSES
from voltfold.models.threads import core_count
from voltfold.service.errors import OverloadedError
from voltfold.service.limits import MAX_WAITING

T = TypeVar("T")


def gpus_for(device: str) -> list[str]:
    """`auto` and `cuda` are all GPUs that there are, `cuda:1` is one, `cpu` is none."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    chosen = [gpu for gpu in present if device in ("auto", "cuda", gpu)]
    if not chosen and device not in ("auto", "cpu"):
        raise InputError(
            "device", f"there is no {device!r} here; use {', '.join(['auto', 'cpu', *present])}."
        )
    return chosen


class Worker:
    def __init__(self, device: str, threads: int, capacity: int = MAX_WAITING) -> None:
        self.device, self.load, self._capacity = device, 0, capacity
        self._at_once, self._lock = threads, threading.Lock()
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=f"worker-{device}")

    @property
    def waiting(self) -> int:
        return max(0, self.load - self._at_once)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        with self._lock:
            if self.load >= self._capacity:
                raise OverloadedError(
                    f"{self.load} requests are already running or waiting; try again in a moment."
                )
            self.load += 1
        future = self._threads.submit(contextvars.copy_context().run, work)  # keeps the request id
        future.add_done_callback(self._release)
        return future

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _release(self, _: Future[T]) -> None:
        with self._lock:
            self.load -= 1


class Workers:
    def __init__(self, device: str = "auto", capacity: int = MAX_WAITING) -> None:
        # Large requests spread over the cores by themselves. The spare threads let small ones pass.
        self.cpu = Worker("cpu", core_count() + 2, capacity)
        self.gpus = [Worker(gpu, 1, capacity) for gpu in gpus_for(device)]
        self._prefer_gpu = device.startswith("cuda")

    @property
    def all(self) -> list[Worker]:
        return [self.cpu, *self.gpus]

    def choose(self, model: Surrogate, engine: EngineName | None) -> tuple[Worker, EngineName]:
        """Never by the size of the batch, or a scenario's result would depend on its company."""
        if engine is None:
            on_gpu = self._prefer_gpu and model.grid.size <= MAX_BUSES
            engine = "torch" if on_gpu else model.fastest_engine
        if engine == "torch" and self.gpus:
            return min(self.gpus, key=lambda worker: worker.load), engine
        return self.cpu, engine

    def close(self) -> None:
        for worker in self.all:
            worker.close()
