"""The branches' loading: apparent power at the busier end, as a share of the continuous rating."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.timeline import Timeline
from voltfold.models.grid.screening.metrics.kernels.flows import powers_pu
from voltfold.models.grid.screening.metrics.kernels.records import Branches, Figures
from voltfold.models.grid.screening.metrics.metric import Metric, named

FLOW_SAMPLES = 12  # that show how far a flow moves


@dataclass(frozen=True, eq=False)
class RatedBranches:
    grid: Grid
    places: Indices  # among the grid's branches
    percent_per_pu: Reals

    @classmethod
    def of(cls, grid: Grid) -> Self:
        ratings_mva = np.array([branch.rating_mva or 0 for branch in grid.branches], dtype=float)
        places = np.flatnonzero(ratings_mva)
        return cls(grid, places, 100 * grid.base_mva / ratings_mva[places])

    @property
    def at_rest_percent(self) -> Reals:
        """(branch, end)"""
        return np.abs(self._at_rest_pu) * self.percent_per_pu[:, None]

    def at_the_end_of(self, timelines: Sequence[Timeline]) -> Branches:
        first, switched, switched_pu = [0], [], []
        for timeline in timelines:
            for place, y_pu in sorted(timeline.networks[-1].state.branch_pu.items()):
                if place in self._numbers:
                    switched.append(self._numbers[place])
                    switched_pu.append(y_pu)
            first.append(len(switched))
        return Branches(
            *self._in_the_base_case,
            self._at_rest_pu,
            self.percent_per_pu,
            np.array(first),
            np.array(switched, dtype=np.int64),
            np.array(switched_pu, dtype=complex).reshape(-1, 4),
        )

    def loading(self, figures: Figures, timelines: Sequence[Timeline], end_s: float) -> Metric:
        """The highest at the end."""
        unknown = np.array([timeline.matrix_changed for timeline in timelines])
        unknown = (unknown | (not self.grid.branches_explain_matrix)) & bool(len(self.places))
        value, low, high = np.where(
            unknown[:, None], (np.nan, 0, np.inf), figures.loading_percent
        ).T
        return Metric(value, low, high, named(self._ids, figures.busiest), end_s + 0 * value)

    @cached_property
    def _ids(self) -> list[str]:
        return [self.grid.branches[place].id for place in self.places.tolist()]

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return {place: number for number, place in enumerate(self.places.tolist())}

    @cached_property
    def _in_the_base_case(self) -> tuple[Indices, Complexes]:
        y_pu = Network.base_case(self.grid).state.base.branch_pu
        ends = np.ascontiguousarray(self.grid.branch_rows[self.places], dtype=np.int64)
        return ends, y_pu[self.places]

    @cached_property
    def _at_rest_pu(self) -> Complexes:
        ends, y_pu = self._in_the_base_case
        return np.column_stack(powers_pu(y_pu.T, *self.grid.operating_point[ends.T]))
