"""The times at which a rollout is looked at: evenly spaced pieces, none of which spans a jump."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Flags, Indices, Reals
from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.metrics.kernels.records import Stencil

JUST_BEFORE_S = 1e-9
SAMPLES_KEPT = 64  # a search comes back to the same times for each fit, and at each shift
LEAST_INTERVALS = 4  # in a piece, so that a cubic fits and its error shows
# Up to so long after a change, samples are at most so far apart. The rotors' damper windings, the
# inverters' controls and the exciters have their say by then.
FINER_S = (0.004, 0.001), (0.016, 0.003), (0.04, 0.006), (0.12, 0.01), (0.5, 0.016), (1.1, 0.025)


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
    ringing_s: Reals  # evenly spaced, from one window after the last change

    @classmethod
    @lru_cache(SAMPLES_KEPT)
    def between(
        cls, changes_s: tuple[float, ...], t_end_s: float, spacing_s: float, window_s: float
    ) -> Self:
        """It also breaks where a moving window starts at an event, as RoCoF has a corner there."""
        finer = [each for each in FINER_S if each[1] < spacing_s]
        starts_s, spacings_s = [], []
        for change_s, next_s in pairwise((*changes_s, np.inf)):
            for after_s, own_s in zip(
                (0, *(until_s for until_s, _ in finer)),
                (*(own_s for _, own_s in finer), spacing_s),
                strict=True,
            ):
                start_s = round(change_s + after_s, TIME_DECIMALS)
                if not after_s or start_s < min(next_s, t_end_s):
                    starts_s.append(start_s)
                    spacings_s.append(own_s)
        later = [round(time + window_s, TIME_DECIMALS) for time in changes_s]
        breaks = sorted({*starts_s, *(time for time in later if time < t_end_s)})
        ends = [time - JUST_BEFORE_S for time in breaks[1:]] + [t_end_s]
        times = [
            _evenly(start, end, spacings_s[bisect_right(starts_s, start) - 1])
            for start, end in zip(breaks, ends, strict=True)
        ]
        pieces = tuple(slice(*e) for e in pairwise(accumulate(map(len, times), initial=0)))
        ringing_s = _evenly(min(later[-1], t_end_s), t_end_s, spacing_s)
        return cls(np.concatenate(times), pieces, changes_s, ringing_s)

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

    @cached_property
    def inner(self) -> Flags:
        """(time,) those that are at no end of a piece."""
        flags = np.ones(len(self.time_s), dtype=bool)
        flags[self.firsts] = flags[self.lasts] = False
        return flags

    def spread_evenly(self, count: int, from_s: float = 0.0) -> Indices:
        """At most so many samples, up to the last, that are about as far apart in time."""
        at_s = np.linspace(from_s, self.time_s[-1], count)
        places = np.interp(at_s, self.time_s, np.arange(len(self.time_s)))
        return np.unique(places.round().astype(np.int64))

    def stencil(self, at_s: Reals) -> Stencil:
        """For other times from 0 on, by cubics that stay within one piece."""
        piece = np.searchsorted(self.time_s[self.firsts], at_s, side="right") - 1
        first, last = self.firsts[piece], self.lasts[piece]
        place = first + (at_s - self.time_s[first]) / np.maximum(self.spacing_s[first], 1e-300)
        place = np.minimum(place, last)
        base = np.minimum(np.maximum(place.astype(np.int64) - 1, first), last - 3)
        a, b, c, d = (place - base - node for node in range(4))
        return Stencil(
            base, np.column_stack([b * c * d / -6, a * c * d / 2, a * b * d / -2, a * b * c / 6])
        )


def _evenly(start_s: float, end_s: float, spacing_s: float) -> Reals:
    intervals = max(LEAST_INTERVALS, math.ceil(round((end_s - start_s) / spacing_s, 6)))
    return np.linspace(start_s, max(start_s, end_s), intervals + 1)
