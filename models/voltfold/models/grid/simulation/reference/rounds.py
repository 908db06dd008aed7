"""Plans a sparse Gaussian elimination as a few rounds, each of them a few tensor operations.

The buses of one round are not linked to each other, so they are eliminated all at once. What is
left when the matrix has become small or nearly full is the core, which is solved as one block.
"""

from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.models.grid.simulation.cpu.ordering import minimum_degree
from voltfold.models.grid.simulation.reference.sums import Sums

SMALL_CORE = 16  # buses; solving them together costs less than another round
FULL_SHARE = 1 / 3  # of a matrix's entries, from which skipping its zeros no longer pays

Pivots = dict[int, list[int]]  # each bus of a round, and the later ones that it is linked to


class Updates(NamedTuple):
    """What earlier rounds add to some slots: sums of products of a lower and an upper entry."""

    slots: slice
    lower: Tensor  # (product,) slots
    upper: Tensor
    sums: Sums  # by slot


class Round(NamedTuple):
    """Its slots hold its pivots, then the entries in their rows, then those in their columns."""

    updates: Updates
    buses: slice  # positions
    pivots: slice  # slots
    upper: slice  # slots
    pivot_of_upper: Tensor  # counted within the round
    column_of_upper: Tensor  # positions
    row_sums: Sums


class Plan(NamedTuple):
    """Buses by *position*: in the order of elimination. One more column is the right-hand side."""

    rounds: list[Round]
    core: Updates  # its slots are the last, row by row
    core_buses: int
    entries: Tensor  # those of the pattern that join two solved buses
    entry_slots: Tensor
    bus_slots: Tensor  # each solved bus's diagonal, then each one's right-hand side
    positions: Tensor  # (solved bus,)
    blocks: int  # about how many a solve holds at once


@lru_cache(maxsize=16)
def plan_for(pattern: Pattern, held_rows: tuple[int, ...], device: torch.device) -> Plan:
    """The solved buses are all but `held_rows`."""
    minimum_degree(pattern, set(held_rows))  # refuses what would fill the memory
    solved = np.setdiff1d(np.arange(pattern.size), held_rows)
    entries = np.flatnonzero(np.isin(pattern.rows, solved) & np.isin(pattern.cols, solved))
    rows, cols = pattern.rows[entries], pattern.cols[entries]
    rounds, core = _choose_rounds(solved, rows, cols)
    slots = _Slots(rounds, core, pattern.size, device)
    parts = [slots.round(index) for index in range(len(rounds))]
    last = slots.updates(len(rounds))
    rows, cols, own = slots.position[rows], slots.position[cols], slots.position[solved]
    return Plan(
        rounds=parts,
        core=last,
        core_buses=len(core),
        entries=slots.tensor(entries),
        entry_slots=slots.tensor(slots.at(rows, cols)),
        bus_slots=slots.tensor(
            np.r_[slots.at(own, own), slots.at(own, np.full_like(own, len(own)))]
        ),
        positions=slots.tensor(own),
        blocks=2 * last.slots.stop
        + 3 * max(len(u.lower) for u in [last, *(r.updates for r in parts)]),
    )


def _choose_rounds(solved: Indices, rows: Indices, cols: Indices) -> tuple[list[Pivots], list[int]]:
    """Also the core. A round takes buses with few links, since those add few entries.

    Strict minimum degree would need twice the rounds on a meshed grid, and on a feeder one for
    every bus or two.
    """
    links: dict[int, set[int]] = {bus: set() for bus in solved.tolist()}
    for row, col in zip(rows[rows != cols].tolist(), cols[rows != cols].tolist(), strict=True):
        links[row].add(col)
    rounds = []
    while len(links) > SMALL_CORE and sum(map(len, links.values())) < FULL_SHARE * len(links) ** 2:
        ranked = sorted(links, key=lambda bus: len(links[bus]))
        most_links = 2 * len(links[ranked[0]]) + 2
        pivots: Pivots = {}
        waiting: set[int] = set()
        for bus in ranked:
            if bus not in waiting and len(links[bus]) <= most_links:
                pivots[bus] = sorted(links.pop(bus))
                waiting.update(pivots[bus])
        for bus, near in pivots.items():
            for other in near:
                links[other] = links[other].union(near) - {bus, other}
        rounds.append(pivots)
    return rounds, list(links)


class _Slots:
    """Numbers the factors' entries round by round."""

    def __init__(
        self, rounds: list[Pivots], core: list[int], size: int, device: torch.device
    ) -> None:
        order = [bus for pivots in rounds for bus in pivots] + core
        self._device, self._side = device, len(order)
        self.position = np.zeros(size, dtype=np.int64)
        self.position[order] = np.arange(len(order))
        near = {bus: self.position[later].tolist() for r in rounds for bus, later in r.items()}
        linked = [near[bus] for bus in order[: len(near)]]
        self._first_bus = np.cumsum([0, *map(len, rounds)]).tolist()
        self._upper, groups = [], []
        for first, last in pairwise(self._first_bus):
            buses = range(first, last)
            upper = [(k, j) for k in buses for j in (*linked[k], self._side)]
            self._upper.append(np.array(upper))
            groups.append(
                [(k, k) for k in buses] + upper + [(i, k) for k in buses for i in linked[k]]
            )
        in_core = range(len(linked), self._side)
        groups.append([(i, j) for i in in_core for j in (*in_core, self._side)])
        self._first_slot = np.cumsum([0, *map(len, groups)]).tolist()
        keys = self._key(*np.array([*chain(*groups)], dtype=np.int64).reshape(-1, 2).T)
        self._slot_of_key = np.argsort(keys)
        self._keys = keys[self._slot_of_key]
        products = [
            (i, k, j) for k, later in enumerate(linked) for i in later for j in (*later, self._side)
        ]
        i, k, j = np.array(products, dtype=np.int64).reshape(-1, 3).T
        self._targets, self._lower_slots, self._upper_slots = (
            self.at(i, j),
            self.at(i, k),
            self.at(k, j),
        )

    def _key(self, rows: Indices, cols: Indices) -> Indices:
        return rows * (self._side + 1) + cols

    def tensor(self, indices: Indices) -> Tensor:
        return torch.tensor(indices, device=self._device)

    def at(self, rows: Indices, cols: Indices) -> Indices:
        return self._slot_of_key[np.searchsorted(self._keys, self._key(rows, cols))]

    def updates(self, index: int) -> Updates:
        first, last = self._first_slot[index : index + 2]
        own = (first <= self._targets) & (self._targets < last)
        return Updates(
            slice(first, last),
            self.tensor(self._lower_slots[own]),
            self.tensor(self._upper_slots[own]),
            Sums.by(self._targets[own] - first, last - first, self._device),
        )

    def round(self, index: int) -> Round:
        first_bus, last_bus = self._first_bus[index : index + 2]
        rows, cols = self._upper[index].T
        first_slot = self._first_slot[index]
        first_upper = first_slot + last_bus - first_bus
        return Round(
            updates=self.updates(index),
            buses=slice(first_bus, last_bus),
            pivots=slice(first_slot, first_upper),
            upper=slice(first_upper, first_upper + len(rows)),
            pivot_of_upper=self.tensor(rows - first_bus),
            column_of_upper=self.tensor(cols),
            row_sums=Sums.by(rows - first_bus, last_bus - first_bus, self._device),
        )
