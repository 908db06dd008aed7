"""The branches' loading at the end of a run."""

import math
from typing import Any

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.models.grid.screening.metrics.kernels.curves import squared
from voltfold.models.grid.screening.metrics.kernels.jit import portable
from voltfold.models.grid.screening.metrics.kernels.records import Branches


@portable
def powers_pu(y: Any, v_from: Any, v_to: Any) -> tuple[Any, Any]:
    """Into both ends of a branch, or of an array of them. `y` is as `Branch.admittance_pu`."""
    return (
        v_from * (y[0] * v_from + y[1] * v_to).conjugate(),
        v_to * (y[2] * v_from + y[3] * v_to).conjugate(),
    )


@portable
def note_loading(
    voltages: Complexes, samples: Indices, branches: Branches, k: int, share: float, percent: Reals
) -> int:
    """Gives the busiest branch. Each flow may be off by a `share` of the furthest that it moved."""
    switch, busiest = branches.first_switched[k], 0
    highest = low = high = -math.inf
    for branch in range(len(branches.ends)):
        y = branches.admittance_pu[branch]
        if switch < branches.first_switched[k + 1] and branches.switched[switch] == branch:
            y = branches.switched_pu[switch]
            switch += 1
        ends, at_rest, moved, last = branches.ends[branch], branches.at_rest_pu[branch], 0.0, 0.0
        for t in samples:
            here, there = powers_pu(y, voltages[t, ends[0]], voltages[t, ends[1]])
            last = max(squared(here), squared(there))
            if last:  # else it has tripped, and its flow is certain
                moved = max(moved, max(squared(here - at_rest[0]), squared(there - at_rest[1])))
        value = math.sqrt(last) * branches.percent_per_pu[branch]
        margin = share * math.sqrt(moved) * branches.percent_per_pu[branch]
        if value > highest:
            highest, busiest = value, branch
        low, high = max(low, value - margin), max(high, value + margin)
    unknown = 0.0 if highest >= 0 else math.nan
    percent[0], percent[1], percent[2] = highest + unknown, low + unknown, high + unknown
    return busiest
