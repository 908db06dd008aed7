"""Cuts scenarios into batches that share their samples and fit in memory."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.metrics.samples import Samples, change_times
from voltfold.models.grid.simulation.cpu.kernels.lanes import WIDTH

# Voltages in a batch. Small ones stay in the cache; a large grid's must still fill the lanes.
USUAL_VALUES, MOST_VALUES, FULL_BATCH = 2**20, 2**23, 32
MOST_VALUES_IN_ONE_VECTOR = 2**24  # empty lanes take as long as full ones


class Batch(NamedTuple):
    numbers: list[int]
    scenarios: list[Scenario]
    samples: Samples


def batches(
    scenarios: Mapping[int, Scenario], buses: int, t_end_s: float, spacing_s: float, window_s: float
) -> list[Batch]:
    """Those whose events come at the same times go together. `scenarios` is by number.

    Within a batch, those of one snapshot stand side by side.
    """
    snapshots = {s: k for k, s in enumerate(dict.fromkeys(s.snapshot for s in scenarios.values()))}
    groups: dict[tuple[float, ...], list[int]] = defaultdict(list)
    for number, scenario in scenarios.items():
        groups[change_times(scenario, t_end_s)].append(number)
    found = []
    for changes_s, numbers in groups.items():
        samples = Samples.between(changes_s, t_end_s, spacing_s, window_s)
        numbers.sort(key=lambda number: snapshots[scenarios[number].snapshot])
        size = _batch_size(len(samples.time_s) * buses)
        for first in range(0, len(numbers), size):
            some = numbers[first : first + size]
            found.append(Batch(some, [scenarios[number] for number in some], samples))
    return found


def _batch_size(values_each: int) -> int:
    full = max(1, USUAL_VALUES // values_each // FULL_BATCH) * FULL_BATCH
    one_vector = min(WIDTH, MOST_VALUES_IN_ONE_VECTOR // values_each)
    return max(1, one_vector, min(full, MOST_VALUES // values_each))
