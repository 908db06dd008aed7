"""The batch sizes that suit each engine, and the work and memory of a request."""

import math
from dataclasses import dataclass, replace
from typing import Self

from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.cuda import WARP
from voltfold.models.grid.simulation.recycling import MOST_IDLE_BYTES
from voltfold.models.grid.surrogate.model import EngineName
from voltfold.service.inference.requests import InferenceRequest
from voltfold.service.inference.sizes import held_values, reply_values, voltage_values

STEPS_PER_S = 10  # roughly: a long rollout is much work, however few its samples
# On a large grid a slice has fewer scenarios than its lanes: down to a few vectors of them while
# it is large, and further while it is too large.
LARGE_SLICE_VALUES, FEWEST_LANES, MOST_SLICE_VALUES = 2**23, 16, 2**27
MOST_RUNNING_VALUES = 2**28  # of a request's slices together

# Estimates of memory. A value is a number in a series; JSON needs a copy and 20 characters more.
_NPZ_BYTES_PER_VALUE, _JSON_BYTES_PER_VALUE = 10, 48
_BYTES_PER_SCENARIO, _BYTES_PER_SCENARIO_AND_BUS, _BYTES_PER_EVENT = 4096, 96, 2048


@dataclass(frozen=True)
class BatchPolicy:
    slice_values: int  # of one batch: a larger request is sliced, and small ones share one
    batched_values: int  # the largest request that shares; 0 if that would change the rounding
    lanes: int  # a slice is a multiple of this many scenarios, unless the grid is large

    def share_of_a_batch(self, request: InferenceRequest, grid: Grid) -> float | None:
        """None if it runs alone: if it is large or slow to prepare, or has parameters,
        which change how a whole batch is run."""
        values = len(request.scenarios) * _work_values(request, grid)
        if (
            values > self.batched_values
            or request.dispatch
            or any(
                s.parameters
                or s.uncertainty
                or s.history
                or s.dispatch
                or (s.start or request.start) != "keep_sources"
                for s in request.scenarios
            )
        ):
            return None
        return values / self.slice_values

    def slices(self, request: InferenceRequest, grid: Grid, at_once: int) -> list[range]:
        """They shrink towards the end, or the cores would idle while the client reads the last."""
        count, lanes, held = len(request.scenarios), self.lanes, held_values(request, grid)
        while lanes > 1 and lanes * held > (
            LARGE_SLICE_VALUES if lanes > FEWEST_LANES else MOST_SLICE_VALUES
        ):
            lanes //= 2
        largest = max(self.slice_values // _work_values(request, grid) // lanes, 1)
        smallest = math.ceil(largest / 4) if at_once > 1 else largest
        slices, first = [], 0
        while first < count:
            size = lanes * min(max((count - first) // (2 * at_once * lanes), smallest), largest)
            slices.append(range(first, min(first + size, count)))
            first += size
        return slices

    def with_slices_of(self, fewest: int, request: InferenceRequest, grid: Grid) -> Self | None:
        """At least so many scenarios on average. None if one would take too much memory."""
        count = len(request.scenarios)
        size = self.lanes * math.ceil(count / max(count // fewest, 1) / self.lanes)
        if size * held_values(request, grid) > MOST_SLICE_VALUES:
            return None
        values = max(self.slice_values, size * _work_values(request, grid))
        return replace(self, slice_values=values)


POLICIES: dict[EngineName, BatchPolicy] = {
    # A small grid's slice stays in the cache until it is sent, and dwarfs the Python around it.
    "compiled": BatchPolicy(slice_values=2**20, batched_values=2**16, lanes=64),
    "torch": BatchPolicy(slice_values=2**24, batched_values=0, lanes=1),
    "cuda": BatchPolicy(slice_values=2**24, batched_values=2**18, lanes=WARP),
}


def slices_ahead(request: InferenceRequest, grid: Grid, slices: list[range], at_once: int) -> int:
    """How many run or wait while the client reads another."""
    affordable = MOST_RUNNING_VALUES // (len(slices[0]) * held_values(request, grid))
    return max(1, min(at_once + 1, affordable))


def memory_bytes(request: InferenceRequest, grid: Grid, *, as_npz: bool, at_once: int) -> int:
    """For a request of which so many scenarios' series are in memory at a time."""
    count, is_single = len(request.scenarios), request.precision == "single"
    kept = count if as_npz and request.outputs else at_once  # those wait for the voltages
    per_value = (_NPZ_BYTES_PER_VALUE if as_npz else _JSON_BYTES_PER_VALUE) // (1 + is_single)
    sent, held = reply_values(request, grid), held_values(request, grid)
    return (
        kept * sent * per_value
        + at_once * (held if is_single else held - sent) * _NPZ_BYTES_PER_VALUE
        + count * (_BYTES_PER_SCENARIO + _BYTES_PER_SCENARIO_AND_BUS * grid.size)
        + sum([len(scenario.events) for scenario in request.scenarios]) * _BYTES_PER_EVENT
    )


def recycled_bytes(request: InferenceRequest, grid: Grid, at_once: int) -> int:
    """Of `memory_bytes`, what stays with the process for the next batch's voltages."""
    return min(at_once * voltage_values(request, grid) * _NPZ_BYTES_PER_VALUE, MOST_IDLE_BYTES)


def _work_values(request: InferenceRequest, grid: Grid) -> int:
    """Of each scenario, counted in the numbers that it holds."""
    steps = int(STEPS_PER_S * request.t_end_s)
    return max(held_values(request, grid), 2 * grid.size * steps)
