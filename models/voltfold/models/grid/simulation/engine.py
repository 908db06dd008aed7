"""What an engine is given, and what it must do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.timeline import Timeline
from voltfold.models.grid.simulation.traces import Traces

# Of a step's error, as a share of the furthest that a state has been from rest.
MODEL_TOLERANCE = 5e-4
TORCH_TOLERANCE = 1e-4  # at most: its steps take no notice of a small swing on a large offset
FINE_TOLERANCE = 2e-5  # for judging a model, or a grid by it
SIMULATOR_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Batch:
    timelines: Sequence[Timeline]
    voltages: Complexes  # (scenario, bus) consistent with the network before any event
    emf: Complexes  # (scenario, source) at t = 0
    halt_s: Reals  # (scenario,) stop here; infinite to run to the end
    time_s: Reals
    source_outputs: bool = False
    signal_limits: Reals | None = None  # (source, signal, 2) to watch
    # (scenario, source, number) in place of the engine's: a learned law's output weights,
    # flattened, or the physical devices' constants.
    own_numbers: Reals | None = None
    hidden_states: Reals | None = None  # (scenario, source, state) at t = 0; None is at rest

    def part(self, members: slice | list[int]) -> "Batch":
        names = "voltages", "emf", "halt_s", "own_numbers", "hidden_states"
        arrays = {n: getattr(self, n)[members] for n in names if getattr(self, n) is not None}
        if isinstance(members, slice):
            return replace(self, timelines=self.timelines[members], **arrays)
        return replace(self, timelines=[self.timelines[member] for member in members], **arrays)

    def limits_or_none(self, sources: int, signals: int) -> Reals:
        """(source * signal, 2), infinite if there is nothing to watch."""
        if self.signal_limits is None:
            return np.tile([-np.inf, np.inf], (sources * signals, 1))
        return np.ascontiguousarray(self.signal_limits.reshape(-1, 2))

    def max_steps(self, timeline: Timeline, tolerance: float) -> int:
        """Bounds the work on a stiff or absurd scenario: about 50 times what a lively one needs."""
        worth_s = 0.5 + 0.1 * len(timeline.networks) + float(self.time_s[-1])
        return round(worth_s * max_steps_per_s(tolerance))


def max_steps_per_s(tolerance: float) -> float:
    return float(2000 * (1e-4 / min(tolerance, 1e-4)) ** 0.2)


class Engine(Protocol):
    @property
    def grid(self) -> Grid: ...

    @property
    def impedance_pu(self) -> Complexes:
        """(source,) between each source's voltage and its bus."""

    @property
    def is_simulator(self) -> bool:
        """Whether it runs the grid's physical devices."""

    @property
    def reads_only_emf(self) -> bool:
        """Whether it solves for the loads' starting voltages itself, whatever the batch's are."""

    def run(self, batch: Batch) -> Traces:
        """A scenario's result must not depend on the others in the batch."""
