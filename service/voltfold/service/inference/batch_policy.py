"""The batch sizes that suit each engine, and the work and memory of a request."""

import math
from dataclasses import dataclass

from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.simulation.cuda import WARP
from voltfold.models.grid.surrogate.model import EngineName
from voltfold.service.inference.predictor import reply_values
from voltfold.service.inference.requests import InferenceRequest

STEPS_PER_S = 10  # roughly: a long rollout is much work, however few its samples

# Estimates of memory. A value is a number in a series; JSON needs a copy and 20 characters more.
_NPZ_BYTES_PER_VALUE, _JSON_BYTES_PER_VALUE = 10, 48
_BYTES_PER_SCENARIO, _BYTES_PER_SCENARIO_AND_BUS, _BYTES_PER_EVENT = 4096, 96, 2048


@dataclass(frozen=True)
class BatchPolicy:
    slice_values: int  # of one batch: a larger request is sliced, and small ones share one
    batched_values: int  # the largest request that shares; 0 if that would change the rounding
    lanes: int  # a slice is a multiple of this many scenarios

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
        count, lanes = len(request.scenarios), self.lanes
        largest = max(self.slice_values // _work_values(request, grid) // lanes, 1)
        smallest = math.ceil(largest / 4) if at_once > 1 else largest
        slices, first = [], 0
        while first < count:
            size = lanes * min(max((count - first) // (2 * at_once * lanes), smallest), largest)
            slices.append(range(first, min(first + size, count)))
            first += size
        return slices


POLICIES: dict[EngineName, BatchPolicy] = {
    # A slice stays in the cache until it is sent, and yet its run dwarfs the Python around it.
    "compiled": BatchPolicy(slice_values=2**20, batched_values=2**16, lanes=32),
    "torch": BatchPolicy(slice_values=2**24, batched_values=0, lanes=1),
    "cuda": BatchPolicy(slice_values=2**24, batched_values=2**18, lanes=WARP),
}


def memory_bytes(request: InferenceRequest, grid: Grid, *, as_npz: bool, at_once: int) -> int:
    """For a request of which so many scenarios' series are in memory at a time."""
    count = len(request.scenarios)
    if as_npz and request.outputs:
        at_once = count  # those wait for the voltages
    per_value = _NPZ_BYTES_PER_VALUE if as_npz else _JSON_BYTES_PER_VALUE
    return (
        at_once * reply_values(request, grid) * per_value
        + count * (_BYTES_PER_SCENARIO + _BYTES_PER_SCENARIO_AND_BUS * grid.size)
        + sum([len(scenario.events) for scenario in request.scenarios]) * _BYTES_PER_EVENT
    )


def _work_values(request: InferenceRequest, grid: Grid) -> int:
    """Of each scenario, counted in numbers of the reply."""
    steps = int(STEPS_PER_S * request.t_end_s)
    return max(reply_values(request, grid), 2 * grid.size * steps)
