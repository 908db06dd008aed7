"""Screening on a GPU. A batch's curves stay there, and only its figures come back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.screening.metrics.figures import new_curves
from voltfold.models.grid.screening.metrics.kernels.entry import SOURCE_DIGEST, read_some
from voltfold.models.grid.screening.metrics.kernels.records import Curves, Figures, Given
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.cuda.device import QUEUES, Device, Kernel, run_for_each
from voltfold.models.grid.simulation.cuda.engine import CudaEngine

ENGINES_KEPT = 16  # more than a model has fits
# For each sample: a voltage and its magnitude; a unit's outputs, and the three curves from them.
BUS_BYTES, UNIT_BYTES = 24, 64


@dataclass(frozen=True, eq=False)
class ScreeningGpu:
    device: Device
    least_batch: int = 1  # smaller ones stay on the CPU
    is_optional: bool = False  # then a batch that fails there runs on the CPU

    def largest_batch(self, samples: int, grid: Grid) -> int:
        each_bytes = samples * (BUS_BYTES * grid.size + UNIT_BYTES * grid.unit_count)
        return QUEUES * self.device.budget_bytes // each_bytes

    @cached_property
    def engine(self) -> Callable[[CompiledEngine, bool], CudaEngine]:
        """One that does what this one does, and whether it leaves the curves on the device."""
        return lru_cache(ENGINES_KEPT)(lambda host, keeps: CudaEngine(host, self.device, keeps))

    def read(self, given: Given, out: Figures) -> None:
        count = len(out.busiest)
        room = partial(new_curves, given, count)
        run_for_each(self.device, Kernel(_figures_kernel, SOURCE_DIGEST), count, given, room, out)


def _figures_kernel(_: str) -> Callable[..., None]:
    from voltfold.models.grid.simulation.cuda.thread_lanes import own_lanes  # needs the extra

    def read_scenarios(given: Given, curves: Curves, out: Figures) -> None:
        for k in own_lanes(out.busiest):
            if k < len(out.busiest):
                read_some(given, curves, out, k, k + 1, k)

    return read_scenarios
