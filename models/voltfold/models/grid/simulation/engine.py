"""What an engine is given, and what it must do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.devices.unit_set import InitialValues, UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.timeline import Timeline
from voltfold.models.grid.simulation.traces import Traces

# Of a step's error, as a share of the furthest that a state has been from equilibrium.
MODEL_TOLERANCE = 5e-4
FINE_TOLERANCE = 2e-5  # for judging a model, or a grid by it
SINGLE_TOLERANCE = 4e-4  # what a fine one is worth in single precision, after a fault
TRUTH_TOLERANCE = FINE_TOLERANCE / 100  # of the simulator that it is judged against
SIMULATOR_TOLERANCE = 1e-8

# Voltages that a user gets are `exact`: they meet the load equations to rounding. Those that are
# only measured may be `as_steps`, which is to the steps' tolerance, and then have no residual. An
# engine may also run them in `single` precision, if the disturbance is large beside its rounding.
Precision = Literal["exact", "as_steps", "single"]


@dataclass(frozen=True, eq=False)
class Batch:
    timelines: Sequence[Timeline]
    voltages: Complexes  # (scenario, bus) at t = 0, before any event; perhaps before a matrix too
    initial: InitialValues
    halt_s: Reals  # (scenario,) stop here; infinite to run to the end
    time_s: Reals
    unit_outputs: bool = False
    signal_limits: Reals | None = None  # (signal, 2) to monitor
    own_constants: bool = False  # whether `initial` has other constants than the engine's units
    monitors_swing: bool = False
    stops_at_pole_slip: bool = False  # if the engine can tell
    precision: Precision = "exact"

    def part(self, members: slice | list[int]) -> "Batch":
        timelines = self.timelines
        return replace(
            self,
            timelines=timelines[members]
            if isinstance(members, slice)
            else [timelines[k] for k in members],
            voltages=self.voltages[members],
            initial=self.initial.part(members),
            halt_s=self.halt_s[members],
        )

    def limits_or_none(self, signals: int) -> Reals:
        """(signal, 2), infinite if there is nothing to monitor."""
        if self.signal_limits is None:
            return np.tile([-np.inf, np.inf], (signals, 1))
        return np.ascontiguousarray(self.signal_limits)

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
    def units(self) -> UnitSet: ...

    @property
    def solves_starts(self) -> bool:
        """Whether it solves for the loads' starting voltages itself, whatever the batch's are."""

    def run(self, batch: Batch) -> Traces:
        """A scenario's result must not depend on the others in the batch."""
