"""Minimum degree ordering (Tinney 2) of the buses, so that the matrix's factors stay sparse."""

import heapq

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.pattern import Pattern

MAX_UPDATES = 5_000_000  # a 9241-bus grid needs about 100,000; a full matrix on 250 buses this many


def minimum_degree(pattern: Pattern, held: set[int]) -> tuple[list[int], list[set[int]]]:
    """The order, and each bus's neighbours when its turn comes."""
    graph: dict[int, set[int]] = {row: set() for row in range(pattern.size) if row not in held}
    for row, col in zip(pattern.rows.tolist(), pattern.cols.tolist(), strict=True):
        if row != col and row in graph and col in graph:
            graph[row].add(col)
    queue = [(len(near), row) for row, near in graph.items()]
    heapq.heapify(queue)
    order, neighbours, updates = [], [], 0
    while queue:
        degree, row = heapq.heappop(queue)
        if row not in graph or degree != len(graph[row]):
            continue  # outdated
        updates += degree**2
        if updates > MAX_UPDATES:
            raise InputError(
                "admittance",
                "has too many non-zero entries for a power grid; set absent links to 0.",
            )
        near = graph.pop(row)
        for other in near:
            graph[other] |= near
            graph[other] -= {other, row}
            heapq.heappush(queue, (len(graph[other]), other))
        order.append(row)
        neighbours.append(near)
    return order, neighbours
