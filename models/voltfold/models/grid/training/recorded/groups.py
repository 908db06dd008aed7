"""Fits sources in groups. To one group, the others are voltages that follow the recording.

On a large grid, the work then grows only linearly with the number of sources.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

import numpy as np
import torch

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.surrogate.local_weights import Weights, own_and_shared
from voltfold.models.grid.training.recorded.cleaning import CleanRun
from voltfold.models.grid.training.recorded.loop_fit import LoopFit
from voltfold.models.grid.training.recorded.loop_tapes import LoopTape, loop_tape
from voltfold.models.grid.training.recorded.machine_form import Freedom, directions
from voltfold.models.grid.training.stages import Iterate
from voltfold.models.progress import Progress

MOST_IN_ONE_LOOP, GROUP_SIZE = 10, 5


@dataclass(frozen=True)
class _Group:
    members: Indices
    grid: Grid  # with the other sources as infinite buses
    tapes: list[LoopTape]


@dataclass(frozen=True)
class Groups:
    parts: list[_Group]

    @classmethod
    def of(cls, grid: Grid, runs: Sequence[CleanRun], progress: Progress) -> Self:
        count = len(grid.sources)
        pieces = 1 if count <= MOST_IN_ONE_LOOP else -(-count // GROUP_SIZE)
        parts, shares = [], progress.parts(pieces)
        for members, share in zip(np.array_split(np.arange(count), pieces), shares, strict=True):
            tapes = [
                loop_tape(grid, run, at_rest, members)
                for run, at_rest in share.through(runs, "linearising the network along the runs")
            ]
            if not (usable := [tape for tape in tapes if tape is not None]):
                raise InputError("dataset", "its runs are too short to learn from.")
            parts.append(_Group(members, _with_only(grid, members), usable))
        return cls(parts)

    def apart(self) -> "Groups":
        """Each source in a group of its own."""
        return Groups(
            [
                _Group(p.members[[k]], _with_only(p.grid, [k]), [t.of_source(k) for t in p.tapes])
                for p in self.parts
                for k in range(len(p.members))
            ]
        )

    def until(self, horizon_s: float) -> "Groups":
        """Each run up to so long after its first disturbance."""
        return Groups([replace(p, tapes=[t.until(horizon_s) for t in p.tapes]) for p in self.parts])

    def signal_sizes(self, weights: Weights) -> Reals:
        return np.concatenate([fit.signal_sizes() for fit in self._fits(weights, Freedom.FORM)])

    def iterates(self, weights: Weights, freedom: Freedom) -> Iterator[Iterate]:
        latest = [Iterate(weights, np.inf)] * len(self.parts)
        fits = (fit.iterates() for fit in self._fits(weights, freedom))
        for news in zip_longest(*fits):
            latest = [new or old for new, old in zip(news, latest, strict=True)]
            joined = {name: torch.cat([i.weights[name] for i in latest]) for name in _own(weights)}
            yield Iterate(weights | joined, float(np.mean([i.error**2 for i in latest]) ** 0.5))

    def _fits(self, weights: Weights, freedom: Freedom) -> list[LoopFit]:
        fits = []
        for part in self.parts:
            start = weights | {name: weights[name][part.members] for name in _own(weights)}
            moves = directions(start, freedom)
            fits.append(LoopFit(part.grid, part.tapes, start, moves))
        return fits


def _with_only(grid: Grid, members: Iterable[int]) -> Grid:
    sources = tuple(grid.sources[member] for member in members)
    others = tuple(source.bus for source in grid.sources if source not in sources)
    return replace(grid, sources=sources, slacks=grid.slacks + others)


def _own(weights: Weights) -> list[str]:
    """The names of the tensors whose first axis is over sources."""
    return [name for name in weights if name not in own_and_shared(weights)[1]]
