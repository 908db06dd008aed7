"""The branches' loading: apparent power at the busier end, as a share of the continuous rating."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.models.grid.screening.metrics.metric import Metric, named
from voltfold.models.grid.screening.metrics.peaks import largest, place_of_largest
from voltfold.models.grid.simulation.rollouts import Rollouts

MOST_SAMPLES = 12  # that show how far a flow moves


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
    def at_rest_percent(self) -> Complexes:
        """(end, branch)"""
        return self._flows_percent(Network.base_case(self.grid), self.grid.operating_point)

    def loading(self, rollouts: Rollouts, since_s: float, error_share: Reals) -> Metric:
        """The highest at the end. Each flow may be off by a share of its own move `since_s`."""
        count, end_s = len(error_share), rollouts.time_s[-1]
        first = rollouts.time_s.searchsorted(since_s)
        samples = np.linspace(first, len(rollouts.time_s) - 1, MOST_SAMPLES).round().astype(int)
        percent, margins = np.full((2, count, len(self.places)), np.nan)
        unknown, at_rest = np.zeros(count, dtype=bool), self.at_rest_percent[:, None]
        for k, timeline in enumerate(rollouts.timelines if len(self.places) else ()):
            unknown[k] = timeline.matrix_changed or not self.grid.branches_explain_matrix
            if not unknown[k]:
                flows = self._flows_percent(timeline.networks[-1], rollouts.voltages[k, samples])
                percent[k] = np.abs(flows[:, -1]).max(axis=0)
                # Not that of a branch which has tripped, as its flow is certain.
                margins[k] = error_share[k] * np.abs((flows - at_rest) * (flows != 0)).max(
                    axis=(0, 1)
                )
        value = largest(percent, axis=1)
        ids = [self.grid.branches[k].id for k in self.places.tolist()]
        return Metric(
            value,
            np.where(unknown, 0, largest(percent - margins, axis=1)),
            np.where(unknown, np.inf, largest(percent + margins, axis=1)),
            named(ids, place_of_largest(percent, axis=1)),
            end_s + 0 * value,
        )

    def _flows_percent(self, network: Network, voltages: Complexes) -> Complexes:
        """(..., bus) to (end, ..., branch)."""
        y_ff, y_ft, y_tf, y_tt = network.branch_pu[self.places].T
        v_from, v_to = (voltages[..., rows] for rows in self.grid.branch_rows[self.places].T)
        powers = (
            v_from * np.conj(y_ff * v_from + y_ft * v_to),
            v_to * np.conj(y_tf * v_from + y_tt * v_to),
        )
        return np.asarray(np.array(powers) * self.percent_per_pu)
