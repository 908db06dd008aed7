"""One metric of a batch of scenarios, with the range in which the truth lies."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.screening.metrics.peaks import Peak


class Metric(NamedTuple):
    """Each (scenario,). All are NaN if there is nothing to measure.

    The value alone is NaN if the run is too short to tell; its range then is open-ended.
    """

    value: Reals
    low: Reals
    high: Reals
    bus: list[str]  # or the branch
    at_s: Reals

    @classmethod
    def at_peak(cls, peak: Peak, buses: Sequence[str], error: Reals, base: float = 0.0) -> Self:
        value, margin = base + peak.value, np.nan_to_num(error) + peak.error
        return cls(value, value - margin, value + margin, named(buses, peak.element), peak.at_s)


def named(buses: Sequence[str], elements: np.ndarray) -> list[str]:
    return [buses[element] if buses else "" for element in elements.tolist()]
