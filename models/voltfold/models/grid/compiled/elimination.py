"""The order in which buses are eliminated, and where the LU factors have entries."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.pattern import Pattern
from voltfold.models.grid.ordering import minimum_degree


class Layout(NamedTuple):
    """Buses by *position*: first the solved ones in elimination order, then the held ones.

    The factors are one array: the pivots, then L's entries, then U's. Link k of position i joins
    it to the later position `later[k]`, and holds L[later[k], i] and U[i, later[k]].
    """

    solved: int
    row: Indices  # (position,) the grid's row
    position: Indices  # (row,)
    entry_order: Indices  # (entry,) the pattern's slot; entries go by position, then column
    entry_start: Indices  # (position + 1,)
    entry_held: Indices  # (position,) where this position's entries in held columns start
    entry_column: Indices  # (entry,)
    entry_factor: Indices  # (entry,) its place in the factors, if both ends are solved
    link_start: Indices  # (solved + 1,)
    later: Indices  # (link,)
    update_factor: Indices  # for each pivot and each pair of its links, the entry that changes


@lru_cache(maxsize=64)
def layout_for(pattern: Pattern, held_rows: tuple[int, ...]) -> Layout:
    order, neighbours = minimum_degree(pattern, set(held_rows))
    solved, row = len(order), np.array([*order, *held_rows], dtype=np.int64)
    position = np.argsort(row)
    links = [np.sort(position[list(near)]) for near in neighbours]
    link_start = np.cumsum([0, *map(len, links)])
    later = _joined(links)
    link_keys = np.repeat(np.arange(solved), np.diff(link_start)) * pattern.size + later

    def factor_slot(i: Indices, j: Indices) -> Indices:
        link = np.searchsorted(link_keys, np.minimum(i, j) * pattern.size + np.maximum(i, j))
        return np.where(i == j, i, solved + link + (i < j) * len(later))

    keys = position[pattern.rows] * pattern.size + position[pattern.cols]
    entry_order = np.argsort(keys)
    keys = keys[entry_order]
    return Layout(
        solved=solved,
        row=row,
        position=position,
        entry_order=entry_order,
        entry_start=np.searchsorted(keys, np.arange(pattern.size + 1) * pattern.size),
        entry_held=np.searchsorted(keys, np.arange(pattern.size) * pattern.size + solved),
        entry_column=keys % pattern.size,
        entry_factor=factor_slot(keys // pattern.size, keys % pattern.size),
        link_start=link_start,
        later=later,
        update_factor=factor_slot(
            _joined([np.repeat(near, len(near)) for near in links]),
            _joined([np.tile(near, len(near)) for near in links]),
        ),
    )


def _joined(parts: list[Indices]) -> Indices:
    return np.concatenate([np.zeros(0, dtype=np.int64), *parts])
