"""Runs bus-local models on a GPU, in chunks that fit its memory.

Outages and other events share a launch. Scenarios whose matrices add different entries to the
sparsity pattern have different layouts, and run one after another.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine, Part
from voltfold.models.grid.simulation.cpu.kernels.elimination import Layout
from voltfold.models.grid.simulation.cpu.kernels.records import Fixed, UnitTable
from voltfold.models.grid.simulation.cpu.packing import pack_units
from voltfold.models.grid.simulation.cpu.workspace import new_workspace
from voltfold.models.grid.simulation.cuda import WARP
from voltfold.models.grid.simulation.cuda.codegen import dispatch_source
from voltfold.models.grid.simulation.engine import Batch
from voltfold.models.grid.simulation.traces import Traces
from voltfold.models.threads import halted_if_abandoned, stop_if_abandoned

R = TypeVar("R")

NOT_INSTALLED = "the cuda engine is not installed; in a clone, pip install '.[cuda]' adds it."

# So many chunks of this size fill an H100. One is packed and one copied back while the others run.
QUEUES, LARGEST_CHUNK = 8, 8192
# A GPU writes straight into page-locked memory, which torch keeps for the next batch and never
# gives back. So outputs that are larger than this go to ordinary memory.
LARGEST_PINNED_BYTES = 2**31
LARGEST_WORKSPACE = 2**31  # numbers: `thread_lanes` counts them in 32 bits

_RESIDENT: dict[tuple[int, torch.device], torch.Tensor] = {}  # by the id of the host's array


class Device(Protocol):
    memory: torch.device
    budget_bytes: int  # for a chunk's outputs, and as much again for its workspace

    def queue(self, number: int) -> AbstractContextManager[None]:
        """Within it, copies and launches happen in order, beside those of the other `QUEUES`."""

    def wait(self, number: int) -> None:
        """Until that queue is empty."""

    def zero_at_once(self, tensor: torch.Tensor) -> None:
        """In no queue, and even if kernels take up the whole device."""

    def launch(self, dispatch_source: str, warps: int, arguments: tuple[Any, ...]) -> None:
        """Starts `entry`'s kernel, whose arrays are tensors in `memory`, and does not wait."""


def is_installed() -> bool:
    return find_spec("numba_cuda") is not None


class _Chunk(NamedTuple):
    queue: int
    scenarios: slice
    max_steps: list[torch.Tensor]  # where its latest launch reads them, on the device


@dataclass(frozen=True, eq=False)
class CudaEngine:
    host: CompiledEngine  # packs the batches
    device: Device
    solves_starts = True

    @classmethod
    def on(cls, host: CompiledEngine, device: str) -> Self:
        if not device.startswith("cuda"):
            raise InputError("engine", "cuda needs a GPU, and none is in use here; use compiled.")
        if not is_installed():
            raise InputError("engine", NOT_INSTALLED)
        from voltfold.models.grid.simulation.cuda.gpu import gpu_named

        return cls(host, gpu_named(device))

    @property
    def grid(self) -> Grid:
        return self.host.grid

    @property
    def units(self) -> UnitSet:
        return self.host.units

    @cached_property
    def _dispatch_source(self) -> str:
        return dispatch_source(self.units)

    @cached_property
    def _unit_table(self) -> UnitTable:
        return pack_units(self.units, code_of=lambda *_: 0)  # the programs are in the kernel

    def run(self, batch: Batch) -> Traces:
        groups, count = self.host.groups(batch), len(batch.timelines)
        out = _with_arrays(self.host.blank_traces(batch.part(slice(0))), partial(self._room, count))
        scenario_bytes = sum(array[:1].nbytes for array in out)
        size = min(LARGEST_CHUNK, max(1, self.device.budget_bytes // max(1, scenario_bytes)))
        running: deque[_Chunk] = deque()

        def cancel_scenarios() -> None:
            for chunk in running.copy():
                for max_steps in chunk.max_steps:
                    self.device.zero_at_once(max_steps)

        with halted_if_abandoned(cancel_scenarios):
            try:
                for number, start in enumerate(range(0, count, size)):
                    if len(running) == QUEUES:
                        self.device.wait(running[0].queue)
                        running.popleft()
                    stop_if_abandoned()
                    running.append(_Chunk(number % QUEUES, slice(start, start + size), []))
                    self._start(running[-1], batch, groups, out)
            finally:  # also after an error: a kernel must not outlive the arrays that it reads
                for chunk in running:
                    self.device.wait(chunk.queue)
        return out

    def _room(self, count: int, none: NDArray[Any]) -> NDArray[Any]:
        """On the host, for so many scenarios' outputs. The kernel fills all of it that counts."""
        shape, kind = (count, *none.shape[1:]), torch.from_numpy(none).dtype
        size = math.prod(shape) * none.itemsize
        is_pinned = self.device.memory.type == "cuda" and size <= LARGEST_PINNED_BYTES
        return torch.empty(shape, dtype=kind, pin_memory=is_pinned).numpy()

    def _start(
        self, chunk: _Chunk, batch: Batch, groups: list[tuple[Layout, Fixed, Indices]], out: Traces
    ) -> None:
        """Queues all of a chunk's work, up to the copies into `out`."""
        start, end = chunk.scenarios.start, chunk.scenarios.stop
        targets = [torch.from_numpy(array[chunk.scenarios]) for array in out]
        with self.device.queue(chunk.queue):
            results = [torch.empty_like(target, device=self.device.memory) for target in targets]
            for layout, fixed, members in groups:
                own = members[members.searchsorted(start) : members.searchsorted(end)]
                if len(own):
                    part = self.host.pack(batch, layout, fixed, own)
                    events = part.events._replace(scenario=own - start)
                    self._launch(chunk, part._replace(events=events), Traces._make(results))
            for target, result in zip(targets, results, strict=True):
                target.copy_(result, non_blocking=True)

    def _launch(self, chunk: _Chunk, part: Part, out: Traces) -> None:
        count = len(part.events.scenario)

        def zeros(rows: int) -> Any:
            numbers = min(self.device.budget_bytes // 8, LARGEST_WORKSPACE)
            affordable = max(1, numbers // (rows * WARP))
            threads = WARP * min(affordable, math.ceil(count / WARP))
            return torch.zeros((rows, threads), dtype=torch.float64, device=self.device.memory)

        net, work = new_workspace(part.layout, part.fixed, part.events, out, zeros)
        shared = _with_arrays((part.layout, part.fixed, self._unit_table), self._kept_copy)
        events, threads = _with_arrays(part.events, self._copy), work.state.shape[-1]
        chunk.max_steps[:] = cast(list[torch.Tensor], [events.max_steps, work.max_steps])
        for first in range(0, count, threads):
            warps = math.ceil(min(threads, count - first) / WARP)
            arguments = *shared, events, net, work, out, first
            self.device.launch(self._dispatch_source, warps, arguments)

    def _copy(self, array: NDArray[Any]) -> torch.Tensor:
        """It has arrived when this returns, so any queue may read it."""
        return torch.from_numpy(np.array(array, order="C")).to(self.device.memory)

    def _kept_copy(self, array: NDArray[Any]) -> torch.Tensor:
        """It stays on the device for as long as the array lives."""
        key = id(array), self.device.memory
        if key not in _RESIDENT:
            _RESIDENT.setdefault(key, self._copy(array))
            weakref.finalize(array, _RESIDENT.pop, key, None)
        return _RESIDENT[key]


def _with_arrays(value: R, convert: Callable[[NDArray[Any]], Any]) -> R:
    """Goes into records and tuples. NumPy's numbers become Python's."""
    if isinstance(value, tuple):
        fields = [_with_arrays(item, convert) for item in value]
        return cast(R, getattr(value, "_make", tuple)(fields))
    if isinstance(value, np.ndarray):
        return cast(R, convert(value))
    return cast(R, value.item()) if isinstance(value, np.generic) else value
