"""Symbolic LU factorisation: where the matrix and its factors have entries."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.models.grid.simulation.cpu.ordering import minimum_degree

Slots = NDArray[np.uint32]  # unsigned, so that kernels do not test for negative indices


class Sweep(NamedTuple):
    """A triangular solve: for each row in turn, v[row] gains the sum of its terms."""

    row: Slots
    term_start: Slots  # (row + 1,)
    column: Slots  # (term,)
    factor: Slots  # (term,) its place in the factors


class Layout(NamedTuple):
    """Buses by *position*: first the solved ones in elimination order, then the held ones.

    The factors are one array: the pivots, then L's entries, then U's. Link k of position i joins
    it to the later position `later[k]`, and holds L[later[k], i] and U[i, later[k]].
    """

    solved: int
    row: Indices  # (position,) the grid's row
    position: Indices  # (row,)
    entry_order: Indices  # (entry,) the pattern's slot; entries go by position, then column
    entry_start: Slots  # (position + 1,)
    entry_held: Slots  # (position,) where this position's entries in held columns start
    entry_column: Slots  # (entry,)
    entry_factor: Slots  # (entry,) its place in the factors, if both ends are solved
    link_start: Slots  # (solved + 1,)
    later: Slots  # (link,)
    update_factor: Slots  # for each pivot and each pair of its links, the entry that changes


class Sweeps(NamedTuple):
    """Sparse vector methods: a step needs only the elimination paths of the buses that act.

    Those are the buses with a unit or with a load that is iterated. The forward sweep would leave
    zeros at all others, and only a sample needs their voltages.
    """

    forward: Sweep  # along the paths
    backward: Sweep  # back along them, and then through all other solved positions
    on_paths: int  # so many of the backward sweep's rows


def slots(indices: Indices) -> Slots:
    return indices.astype(np.uint32)


@lru_cache(maxsize=64)
def layout_for(pattern: Pattern, held_rows: tuple[int, ...], acting: frozenset[int]) -> Layout:
    """The rows that are `acting` are eliminated late, which shortens their paths."""
    order, neighbours = _by_level(*minimum_degree(pattern, set(held_rows), acting))
    solved, row = len(order), np.array([*order, *held_rows], dtype=np.int64)
    position = np.argsort(row)
    links = [np.sort(position[list(near)]) for near in neighbours]
    link_start = np.cumsum([0, *map(len, links)])
    earlier, later = np.repeat(np.arange(solved), np.diff(link_start)), _joined(links)
    link_keys = earlier * pattern.size + later

    def factor_slot(i: Indices, j: Indices) -> Slots:
        link = np.searchsorted(link_keys, np.minimum(i, j) * pattern.size + np.maximum(i, j))
        return slots(np.where(i == j, i, solved + link + (i < j) * len(later)))

    keys = position[pattern.rows] * pattern.size + position[pattern.cols]
    entry_order = np.argsort(keys)
    keys = keys[entry_order]
    return Layout(
        solved=solved,
        row=row,
        position=position,
        entry_order=entry_order,
        entry_start=slots(np.searchsorted(keys, np.arange(pattern.size + 1) * pattern.size)),
        entry_held=slots(np.searchsorted(keys, np.arange(pattern.size) * pattern.size + solved)),
        entry_column=slots(keys % pattern.size),
        entry_factor=factor_slot(keys // pattern.size, keys % pattern.size),
        link_start=slots(link_start),
        later=slots(later),
        update_factor=factor_slot(
            _joined([np.repeat(near, len(near)) for near in links]),
            _joined([np.tile(near, len(near)) for near in links]),
        ),
    )


def sweeps_for(layout: Layout, acting: Indices) -> Sweeps:
    """For these positions. More of them change no result, as the others' terms are exactly 0."""
    solved, link_start, later = layout.solved, layout.link_start.tolist(), layout.later.tolist()
    is_on_path = np.isin(np.arange(solved), acting).tolist()
    for i in range(solved):
        if is_on_path[i] and link_start[i] < link_start[i + 1]:
            is_on_path[later[link_start[i]]] = True
    on_path, counts = np.array(is_on_path, dtype=bool), np.diff(link_start)
    earlier, path = np.repeat(np.arange(solved), counts), np.flatnonzero(on_path)

    def sweep(rows: Indices, links: Indices, row: Indices, column: Indices, first: int) -> Sweep:
        term_start = np.cumsum(np.r_[0, np.bincount(row[links], minlength=solved)[rows]])
        return Sweep(slots(rows), slots(term_start), slots(column[links]), slots(first + links))

    ends, links = layout.later.astype(np.int64), np.flatnonzero(on_path[earlier])
    forward = sweep(path, links[ends[links].argsort(kind="stable")], ends, earlier, solved)
    rows = np.r_[path[::-1], np.flatnonzero(~on_path)[::-1]]
    links = np.r_[links[::-1], np.flatnonzero(~on_path[earlier])[::-1]]
    return Sweeps(forward, sweep(rows, links, earlier, ends, solved + len(later)), len(path))


def _joined(parts: list[Indices]) -> Indices:
    return np.concatenate([np.zeros(0, dtype=np.int64), *parts])


def _by_level(order: list[int], neighbours: list[set[int]]) -> tuple[list[int], list[set[int]]]:
    """Level scheduling: an order with the same factors that suits the processor better.

    Buses that do not depend on each other stand together, so that it overlaps their work, and among
    those the ones with equally many terms, so that it predicts the loops' ends.
    """
    level, terms = dict.fromkeys(order, 0), dict.fromkeys(order, 0)
    for row, near in zip(order, neighbours, strict=True):
        for other in near:
            level[other], terms[other] = max(level[other], level[row] + 1), terms[other] + 1
    near_to = dict(zip(order, neighbours, strict=True))
    order = sorted(order, key=lambda row: (level[row], terms[row], len(near_to[row])))
    return order, [near_to[row] for row in order]
