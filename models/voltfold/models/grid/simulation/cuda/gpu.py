"""A real GPU. Its memory and streams are torch's, so both engines share one pool."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from cuda import core

from voltfold.models.grid.simulation.cuda import WARP
from voltfold.models.grid.simulation.cuda.binary import (
    KERNEL_NAME,
    binary_for,
    numba_type,
    parameters,
)
from voltfold.models.grid.simulation.cuda.device import QUEUES, Kernel

MEMORY_SHARE = 1 / 4  # the rest is left to the torch engine and to jobs


class Gpu:
    def __init__(self, name: str) -> None:
        self.memory = torch.device(name)
        free_bytes, _ = torch.cuda.mem_get_info(self.memory)
        self.budget_bytes = int(free_bytes * MEMORY_SHARE / (2 * QUEUES))
        self._streams = [torch.cuda.Stream(self.memory) for _ in range(QUEUES)]
        self._urgent = torch.cuda.Stream(self.memory, priority=-1)
        self._kernels: dict[tuple[Any, ...], Any] = {}
        self._compiling = threading.Lock()

    @contextmanager
    def queue(self, number: int) -> Iterator[None]:
        with torch.cuda.device(self.memory), torch.cuda.stream(self._streams[number]):
            yield

    def wait(self, number: int) -> None:
        self._streams[number].synchronize()

    def zero_at_once(self, tensor: torch.Tensor) -> None:
        """By a copy, which needs no multiprocessor."""
        with torch.cuda.stream(self._urgent):
            tensor.copy_(torch.zeros_like(tensor, device="cpu"))

    def launch(self, kernel: Kernel, warps: int, arguments: tuple[Any, ...]) -> None:
        core.Device(torch.cuda.current_device()).set_current()
        loaded = self._loaded(kernel, tuple(map(numba_type, arguments)))
        stream = core.Stream.from_handle(torch.cuda.current_stream().cuda_stream)
        shape = core.LaunchConfig(grid=warps, block=WARP)
        core.launch(stream, shape, loaded, *parameters(arguments))

    def _loaded(self, kernel: Kernel, signature: tuple[Any, ...]) -> Any:
        """All scenarios have one signature, so a model's first launch compiles for all of them."""
        key = kernel, signature
        if key not in self._kernels:  # one that is ready does not wait for another's compilation
            with self._compiling:
                if key not in self._kernels:
                    binary = binary_for(*key, torch.cuda.get_device_capability(self.memory))
                    self._kernels[key] = core.ObjectCode.from_cubin(binary).get_kernel(KERNEL_NAME)
        return self._kernels[key]


gpu_named = cache(Gpu)
