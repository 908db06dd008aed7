"""The times at which a rollout is looked at: evenly spaced pieces, none of which spans a jump."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario

JUST_BEFORE_S = 1e-9
LEAST_INTERVALS = 4  # in a piece, so that a cubic fits and its error shows


def change_times(scenario: Scenario, t_end_s: float) -> tuple[float, ...]:
    """The start, and when events happen and faults clear."""
    times = [event.at_s for event in scenario.events]
    times += [event.clear_s for event in scenario.events if isinstance(event, Fault)]
    rounded = {round(time, TIME_DECIMALS) for time in times}
    return tuple(sorted({0.0, *(time for time in rounded if time <= t_end_s)}))


@dataclass(frozen=True, eq=False)
class Samples:
    time_s: Reals
    pieces: tuple[slice, ...]  # each from just after a break to just before the next
    changes_s: tuple[float, ...]

    @classmethod
    def between(
        cls, changes_s: tuple[float, ...], t_end_s: float, spacing_s: float, window_s: float
    ) -> Self:
        """It also breaks where a moving window starts at an event, as RoCoF has a corner there."""
        later = (round(time + window_s, TIME_DECIMALS) for time in changes_s)
        breaks = sorted({*changes_s, *(time for time in later if time < t_end_s)})
        ends = [time - JUST_BEFORE_S for time in breaks[1:]] + [t_end_s]
        times = [
            np.linspace(
                start,
                max(start, end),
                max(LEAST_INTERVALS, int(np.ceil((end - start) / spacing_s))) + 1,
            )
            for start, end in zip(breaks, ends, strict=True)
        ]
        edges = np.cumsum([0, *map(len, times)]).tolist()
        return cls(np.concatenate(times), tuple(slice(*e) for e in pairwise(edges)), changes_s)

    @cached_property
    def firsts(self) -> Indices:
        return np.array([piece.start for piece in self.pieces])

    @cached_property
    def lasts(self) -> Indices:
        return np.array([piece.stop - 1 for piece in self.pieces])

    @cached_property
    def spacing_s(self) -> Reals:
        """(time,) that of each sample's piece."""
        each = self.time_s[self.firsts + 1] - self.time_s[self.firsts]
        return np.repeat(each, self.lasts - self.firsts + 1)

    @cached_property
    def at_change(self) -> Flags:
        """(time,) the first sample after each change."""
        flags = np.zeros(len(self.time_s), dtype=bool)
        flags[self.firsts] = np.isin(self.time_s[self.firsts], self.changes_s)
        return flags

    def bends(self, series: Reals) -> Reals:
        """(..., time) second differences; NaN at the ends of each piece."""
        bends = np.empty_like(series)
        bends[..., 1:-1] = series[..., 2:] + series[..., :-2] - 2 * series[..., 1:-1]
        bends[..., self.firsts] = bends[..., self.lasts] = np.nan
        return bends

    def interpolated(self, series: Reals, at_s: Reals) -> Reals:
        """(..., time) at other times from 0 on, by cubics that stay within one piece."""
        piece = np.searchsorted(self.time_s[self.firsts], at_s, side="right") - 1
        first, last = self.firsts[piece], self.lasts[piece]
        place = first + (at_s - self.time_s[first]) / np.maximum(self.spacing_s[first], 1e-300)
        place = np.minimum(place, last)
        base = np.clip(np.floor(place).astype(int) - 1, first, last - 3)
        result = np.zeros((*series.shape[:-1], len(at_s)))
        for node in range(4):
            factors = [(place - base - k) / (node - k) for k in range(4) if k != node]
            result += np.prod(factors, axis=0) * series[..., base + node]
        return result

    def integrated(self, series: Reals) -> Reals:
        """(..., time) from 0: the trapezoid rule with its end correction, which is of order 4."""
        result, so_far = np.empty_like(series), np.zeros((*series.shape[:-1], 1))
        for piece in self.pieces:
            y = series[..., piece]
            slopes = np.gradient(y, axis=-1, edge_order=2)
            sums = y.cumsum(axis=-1) - (y + y[..., :1]) / 2 - (slopes - slopes[..., :1]) / 12
            result[..., piece] = so_far + self.spacing_s[piece.start] * sums
            so_far = result[..., piece.stop - 1, None]
        return result
