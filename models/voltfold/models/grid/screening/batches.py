"""Cuts scenarios into batches that share their samples and fit in memory."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.metrics.samples import Samples, change_times
from voltfold.models.grid.simulation.cpu.kernels.vectors import DOUBLES, SINGLES
from voltfold.models.grid.simulation.engine import Precision

if TYPE_CHECKING:  # it loads torch
    from voltfold.models.grid.screening.gpu import ScreeningGpu

# Voltages in a batch. Small ones stay in the cache. Empty lanes take as long as full ones, so a
# large grid's batch is one whole vector, unless that is more than the most.
USUAL_VALUES, MOST_VALUES = 2**20, 2**24
# Among so many, a third of all faults drive one between its limits, faster than coarse samples
# show. Finer ones from the start then cost less than running those again.
MANY_EXCITERS = 200


class Batch(NamedTuple):
    numbers: list[int]
    scenarios: list[Scenario]
    samples: Samples
    on_gpu: bool = False


def batches(
    scenarios: Mapping[int, Scenario],
    grid: Grid,
    t_end_s: float,
    spacing_s: float,
    window_s: float,
    gpu: "ScreeningGpu | None" = None,
    precision: Precision = "as_steps",
) -> list[Batch]:
    """Those whose events come at the same times go together. `scenarios` is by number.

    Within a batch, those of one snapshot stand side by side. So do the faults at one bus, which
    take about as many steps as each other.
    """
    snapshots = {s: k for k, s in enumerate(dict.fromkeys(s.snapshot for s in scenarios.values()))}
    groups: dict[tuple[float, ...], list[int]] = defaultdict(list)
    for number, scenario in scenarios.items():
        groups[change_times(scenario, t_end_s)].append(number)
    found = []
    for changes_s, numbers in groups.items():
        samples = Samples.between(changes_s, t_end_s, spacing_s, window_s)
        numbers.sort(
            key=lambda number: (snapshots[scenarios[number].snapshot], _place(scenarios[number]))
        )
        size, on_gpu = _batch_size(len(samples.time_s) * grid.size, precision), False
        if gpu and (most := gpu.largest_batch(len(samples.time_s), grid)):
            equal = math.ceil(len(numbers) / math.ceil(len(numbers) / most))
            if equal >= gpu.least_batch:
                size, on_gpu = equal, True
        for first in range(0, len(numbers), size):
            some = numbers[first : first + size]
            found.append(Batch(some, [scenarios[number] for number in some], samples, on_gpu))
    return found


def spacings_for(
    units: UnitSet, grid: Grid, t_end_s: float, spacings_s: Sequence[float]
) -> list[float]:
    """Those of them, from the coarsest on, that are worth trying and that fit in memory."""
    coarsest, *finer = spacings_s
    finer = [each for each in finer if t_end_s / each * grid.size <= MOST_VALUES]
    fills_a_vector = finer and t_end_s / finer[0] * grid.size * DOUBLES.width <= MOST_VALUES
    if fills_a_vector and sum("exciter" in unit.models for unit in units.units) >= MANY_EXCITERS:
        return finer
    return [coarsest, *finer]


def _place(scenario: Scenario) -> str:
    return getattr(scenario.events[0], "bus", "") if scenario.events else ""


def _batch_size(values_each: int, precision: Precision) -> int:
    width = (SINGLES if precision == "single" else DOUBLES).width
    vectors = max(1, USUAL_VALUES // values_each // width)
    return max(1, min(vectors * width, MOST_VALUES * width // DOUBLES.width // values_each))
