"""Splits a batch into runs that fit the memory."""

from dataclasses import dataclass

import numpy as np
import torch

from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.engine import Batch
from voltfold.models.grid.simulation.reference.dense_system import MAX_BUSES, DenseSystem
from voltfold.models.grid.simulation.reference.local_system import LocalSystem
from voltfold.models.grid.simulation.reference.run import Run
from voltfold.models.grid.simulation.traces import Traces

TOLERANCE = 1e-4  # at most: its steps take no notice of a small swing on a large offset
WORKING_BYTES, BYTES_PER_MATRIX_ENTRY = 2**30, 256


@dataclass(frozen=True, eq=False)
class TorchEngine:
    grid: Grid
    units: UnitSet
    tolerance: float = TOLERANCE
    device: str = "cpu"
    dense: DenseSystem | None = None  # in place of the units' equations

    def __post_init__(self) -> None:
        if self.grid.size > MAX_BUSES:
            raise InputError(
                "engine",
                f"torch solves the network densely, and takes {MAX_BUSES} buses at most; this grid"
                f" has {self.grid.size}. Use compiled.",
            )

    @property
    def solves_starts(self) -> bool:
        return self.dense is None

    def run(self, batch: Batch) -> Traces:
        size = max(1, WORKING_BYTES // (BYTES_PER_MATRIX_ENTRY * self.grid.size**2))
        with torch.inference_mode():
            parts = [
                self.begin(batch.part(slice(first, first + size))).finish()
                for first in range(0, len(batch.timelines), size)
            ]
        columns = zip(*([tensor.cpu().numpy() for tensor in part] for part in parts), strict=True)
        return Traces._make(each[0] if len(each) == 1 else np.concatenate(each) for each in columns)

    def begin(self, batch: Batch, initial: tuple[torch.Tensor, ...] | None = None) -> Run:
        """`initial` takes the place of the batch's `InitialValues`."""
        tolerance = min(self.tolerance, TOLERANCE)
        if dense := self.dense:
            start = dense.voltage_state(dense.tensor(batch.voltages))
            equilibrium = dense.voltage_state(dense.equilibrium_voltage[None])
            return Run(dense, self.units, batch, start, equilibrium, tolerance)
        given = initial or [torch.tensor(each, device=self.device) for each in batch.initial]
        constants, equilibrium, start = (each.expand(len(batch.timelines), -1) for each in given)
        system = LocalSystem(
            [each.grid for each in batch.timelines], self.units, constants, equilibrium
        )
        # A spare state, as the stepper needs at least one and a grid may have no units.
        start, equilibrium = (torch.nn.functional.pad(u, (0, 1)) for u in (start, equilibrium))
        return Run(system, self.units, batch, start, equilibrium, tolerance)
