"""Runs bus-local models on a GPU, in chunks that fit its memory.

Outages and other events share a launch. Scenarios whose matrices add different entries to the
sparsity pattern have different layouts, and run one after another.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple, Self, cast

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
from voltfold.models.grid.simulation.cuda.device import (
    QUEUES,
    Device,
    Kernel,
    OnDevice,
    copied,
    with_arrays,
)
from voltfold.models.grid.simulation.engine import Batch
from voltfold.models.grid.simulation.traces import Traces
from voltfold.models.threads import halted_if_abandoned, stop_if_abandoned

NOT_INSTALLED = "the cuda engine is not installed; in a clone, pip install '.[cuda]' adds it."

# One of these in each queue fills an H100. One is packed and one copied back while the others run.
LARGEST_CHUNK = 8192
# A GPU writes straight into page-locked memory, which torch keeps for the next batch and never
# gives back. So outputs that are larger than this go to ordinary memory.
LARGEST_PINNED_BYTES = 2**31
LARGEST_WORKSPACE = 2**31  # numbers: `thread_lanes` counts them in 32 bits

_RESIDENT: dict[tuple[int, torch.device], torch.Tensor] = {}  # by the id of the host's array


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
    keeps_curves: bool = False  # the traces' voltages and units are then `OnDevice`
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
    def _kernel(self) -> Kernel:
        return Kernel(_rollout_kernel, dispatch_source(self.units))

    @cached_property
    def _unit_table(self) -> UnitTable:
        return pack_units(self.units, code_of=lambda *_: 0)  # the programs are in the kernel

    def run(self, batch: Batch) -> Traces:
        groups, count = self.host.groups(batch), len(batch.timelines)
        none = self.host.blank_traces(batch.part(slice(0)))
        stay = (none.voltages, none.units) if self.keeps_curves else ()
        out = with_arrays(none, lambda each: self._room(count, each, any(each is s for s in stay)))
        scenario_bytes = sum(math.prod(each.shape[1:]) * each.itemsize for each in none)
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

    def _room(self, count: int, none: NDArray[Any], on_device: bool) -> NDArray[Any] | OnDevice:
        """For so many scenarios' outputs. The kernel fills all of it that counts."""
        shape, kind = (count, *none.shape[1:]), torch.from_numpy(none).dtype
        if on_device:
            return OnDevice(torch.empty(shape, dtype=kind, device=self.device.memory))
        size = math.prod(shape) * none.itemsize
        is_pinned = self.device.memory.type == "cuda" and size <= LARGEST_PINNED_BYTES
        return torch.empty(shape, dtype=kind, pin_memory=is_pinned).numpy()

    def _start(
        self, chunk: _Chunk, batch: Batch, groups: list[tuple[Layout, Fixed, Indices]], out: Traces
    ) -> None:
        """Queues all of a chunk's work, up to the copies into `out`."""
        start, end = chunk.scenarios.start, chunk.scenarios.stop
        targets: list[Any] = [array[chunk.scenarios] for array in out]
        with self.device.queue(chunk.queue):
            results = [
                each.tensor
                if isinstance(each, OnDevice)
                else torch.empty_like(torch.from_numpy(each), device=self.device.memory)
                for each in targets
            ]
            for layout, fixed, members in groups:
                own = members[members.searchsorted(start) : members.searchsorted(end)]
                if len(own):
                    part = self.host.pack(batch, layout, fixed, own)
                    events = part.events._replace(scenario=own - start)
                    self._launch(chunk, part._replace(events=events), Traces._make(results))
            for target, result in zip(targets, results, strict=True):
                if not isinstance(target, OnDevice):
                    torch.from_numpy(target).copy_(result, non_blocking=True)

    def _launch(self, chunk: _Chunk, part: Part, out: Traces) -> None:
        count = len(part.events.scenario)

        def zeros(rows: int) -> Any:
            numbers = min(self.device.budget_bytes // 8, LARGEST_WORKSPACE)
            affordable = max(1, numbers // (rows * WARP))
            threads = WARP * min(affordable, math.ceil(count / WARP))
            return torch.zeros((rows, threads), dtype=torch.float64, device=self.device.memory)

        net, work = new_workspace(part.layout, part.fixed, part.events, out, zeros)
        shared = with_arrays((part.layout, part.fixed, self._unit_table), self._kept_copy)
        events, threads = (
            with_arrays(part.events, partial(copied, self.device)),
            work.state.shape[-1],
        )
        chunk.max_steps[:] = cast(list[torch.Tensor], [events.max_steps, work.max_steps])
        for first in range(0, count, threads):
            warps = math.ceil(min(threads, count - first) / WARP)
            arguments = *shared, events, net, work, out, first
            self.device.launch(self._kernel, warps, arguments)

    def _kept_copy(self, array: NDArray[Any]) -> torch.Tensor:
        """It stays on the device for as long as the array lives."""
        key = id(array), self.device.memory
        if key not in _RESIDENT:
            _RESIDENT.setdefault(key, copied(self.device, array))
            weakref.finalize(array, _RESIDENT.pop, key, None)
        return _RESIDENT[key]


def _rollout_kernel(source: str) -> Callable[..., None]:
    from voltfold.models.grid.simulation.cuda.entry import kernel_for  # needs the extra

    return kernel_for(source)
