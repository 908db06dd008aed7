"""Which buses stay connected when a few links open or close, without a walk over the grid.

Cuts are found by cycle space sampling (Pritchard and Thurimella, 2011). Each scenario needs this,
and SciPy's `connected_components` takes fifty times as long.

Each link outside a spanning forest gets a random code, and each link in it the XOR of the codes of
those whose loops run through it. Links then separate the grid exactly if their codes XOR to 0, so
a bridge's code is 0. With the buses in depth-first order, each side is a few runs of that order.
"""

import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, depth_first_order

from voltfold.grid_cases.arrays import Indices

CODE_BITS = 128
# Up to this many open links, codes cancel by accident with a chance below 2^-96.
MOST_CODED_LINKS = 32

Link = tuple[int, int]  # two rows, the lower first
Run = tuple[int, int]  # a first place in `Forest.order`, and one past the last


class Islands(NamedTuple):
    """Runs of `Forest.order`. Those with the same label are connected."""

    bounds: list[int]  # (run + 1,)
    labels: list[int]  # (run,)

    def label_at(self, place: int) -> int:
        return self.labels[bisect_right(self.bounds, place) - 1]


class Forest:
    """Of the base case, which has `links` and is supplied at `supply_rows`."""

    def __init__(self, size: int, links: list[Link], supply_rows: Indices) -> None:
        self._size = size
        labels = _components(size, links)
        roots = np.unique(labels, return_index=True)[1].tolist()
        graph = _graph(size + 1, [*links, *((root, size) for root in roots)])
        order, parents = depth_first_order(graph, size, directed=False)
        self.order: Indices = order[1:].astype(np.int64)
        self._place: list[int] = np.argsort(self.order).tolist()
        self.whole = self._in_runs(labels)
        self._supply_rank = {row: rank for rank, row in enumerate(supply_rows.tolist())}
        self._supply_places = sorted(self._place[row] for row in self._supply_rank)
        self.codes, self._below = self._encode(links, parents.tolist())

    def islands(self, opened: Collection[Link], added: Iterable[Link]) -> Islands:
        """Without some of the grid's links, and with others. `whole` itself if nothing changes."""
        if len(opened) > MOST_CODED_LINKS:
            islands = self._in_runs(_components(self._size, self.codes.keys() - opened))
        else:
            cuts = self._cuts(list(opened))
            islands = self._parted(cuts) if cuts else self.whole
        for link in added:
            kept, merged = (islands.label_at(self._place[row]) for row in link)
            if kept != merged:
                labels = [kept if label == merged else label for label in islands.labels]
                islands = Islands(islands.bounds, labels)
        return islands

    def unsupplied(self, islands: Islands, lost_rows: Iterable[int]) -> tuple[Run, ...]:
        """The islands that have no supply, once that at `lost_rows` is gone."""
        runs = list(pairwise(islands.bounds))
        counts = self._supplies(islands.bounds, lost_rows)
        live = {label for label, count in zip(islands.labels, counts, strict=True) if count}
        return tuple(run for k, run in enumerate(runs) if islands.labels[k] not in live)

    def cut_off(self, before: Islands, after: Islands, lost_rows: Collection[int]) -> list[int]:
        """The rows of supplies that have left the most of those they were connected to."""
        bounds = sorted({*before.bounds, *after.bounds})
        shares: dict[int, Counter[int]] = defaultdict(Counter)
        for start, count in zip(bounds, self._supplies(bounds, lost_rows), strict=False):
            if count:
                shares[before.label_at(start)][after.label_at(start)] += count
        split = [label for label, parts in shares.items() if len(parts) > 1]
        if not split:
            return []
        was = self._first(before, split)
        most = max(shares[was].values())
        stays = self._first(after, [now for now, count in shares[was].items() if count == most])
        places = [
            place
            for start, end in pairwise(bounds)
            if before.label_at(start) == was and after.label_at(start) != stays
            for place in self._supply_places[self._supplied(start) : self._supplied(end)]
        ]
        rows = set(self.order[places].tolist()).difference(lost_rows)
        return sorted(rows, key=self._supply_rank.__getitem__)

    def rows(self, runs: Iterable[Run]) -> list[int]:
        return [row for start, end in runs for row in self.order[start:end].tolist()]

    def _first(self, islands: Islands, labels: list[int]) -> int:
        """Of these islands, the one with the lowest row."""
        if len(labels) == 1:
            return labels[0]
        runs = zip(pairwise(islands.bounds), islands.labels, strict=True)
        return min((self.order[a:b].min(), label) for (a, b), label in runs if label in labels)[1]

    def _supplied(self, place: int) -> int:
        """How many supplies come before this place."""
        return bisect_right(self._supply_places, place - 1)

    def _supplies(self, bounds: list[int], lost_rows: Iterable[int]) -> list[int]:
        counts = [later - earlier for earlier, later in pairwise(map(self._supplied, bounds))]
        for row in lost_rows:
            counts[bisect_right(bounds, self._place[row]) - 1] -= 1
        return counts

    def _cuts(self, opened: list[Link]) -> list[list[Link]]:
        """A basis of the subsets whose codes cancel, by Gaussian elimination over bits."""
        pivots: list[tuple[int, int]] = []
        cuts = []
        for index, link in enumerate(opened):
            code, members = self.codes[link], 1 << index
            for pivot, its_members in pivots:
                if code ^ pivot < code:
                    code, members = code ^ pivot, members ^ its_members
            if code:
                pivots.append((code, members))
            else:
                cuts.append([each for k, each in enumerate(opened) if members >> k & 1])
        return cuts

    def _parted(self, cuts: list[list[Link]]) -> Islands:
        """A bus's side of a cut changes with each of the cut's links on the way from the root."""
        flips = dict.fromkeys(self.whole.bounds, 0)
        for index, cut in enumerate(cuts):
            for link in cut:
                for place in self._below.get(link, ()):
                    flips[place] = flips.get(place, 0) ^ 1 << index
        bounds, labels, sides = sorted(flips), [], 0
        for place in bounds[:-1]:
            sides ^= flips[place]
            labels.append(sides * self._size + self.whole.label_at(place))
        return Islands(bounds, labels)

    def _in_runs(self, labels: Indices) -> Islands:
        ordered = labels[self.order]
        starts = np.flatnonzero(np.diff(ordered, prepend=-1))
        return Islands([*starts.tolist(), self._size], ordered[starts].tolist())

    def _encode(
        self, links: list[Link], parents: list[int]
    ) -> tuple[dict[Link, int], dict[Link, Run]]:
        """Each link's code, and the buses below each link of the forest."""
        rng, codes, below = random.Random(0), {}, {}
        leaving, count = [0] * (self._size + 1), [1] * (self._size + 1)
        for low, high in links:
            if parents[low] != high and parents[high] != low:
                code = codes[low, high] = rng.getrandbits(CODE_BITS)
                leaving[low] ^= code
                leaving[high] ^= code
        for row in reversed(self.order.tolist()):
            parent, place = parents[row], self._place[row]
            if parent != self._size:
                link = min(row, parent), max(row, parent)
                codes[link], below[link] = leaving[row], (place, place + count[row])
                leaving[parent] ^= leaving[row]
                count[parent] += count[row]
        return codes, below


def _graph(size: int, links: Collection[Link]) -> csr_array:
    ends = np.array(list(links), dtype=np.int32).reshape(-1, 2)
    return csr_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(size, size))


def _components(size: int, links: Collection[Link]) -> Indices:
    return np.asarray(connected_components(_graph(size, links), directed=False)[1])


def connected(size: int, ends: Indices) -> Indices:
    """(bus,) a label that the buses share which the links with these (link, 2) ends connect."""
    links = csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1])
