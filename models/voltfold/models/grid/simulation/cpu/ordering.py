"""Minimum degree ordering (Tinney 2) of the buses, so that the matrix's factors stay sparse."""

import heapq

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.pattern import Pattern

MAX_UPDATES = 5_000_000  # a 9241-bus grid needs about 100,000; a full matrix on 250 buses this many
PATH_DELAY = 3


def minimum_degree(
    pattern: Pattern, held: set[int], acting: frozenset[int]
) -> tuple[list[int], list[set[int]]]:
    """The order, and each bus's neighbours when its turn comes.

    A bus that is `acting`, or on the elimination path of one, counts as if it had more neighbours.
    """
    graph: dict[int, set[int]] = {row: set() for row in range(pattern.size) if row not in held}
    for row, col in zip(pattern.rows.tolist(), pattern.cols.tolist(), strict=True):
        if row != col and row in graph and col in graph:
            graph[row].add(col)
    delay = dict.fromkeys(graph, 0) | dict.fromkeys(acting, PATH_DELAY)
    queue = [(len(near) + delay[row], row) for row, near in graph.items()]
    heapq.heapify(queue)
    order, neighbours, updates = [], [], 0
    while queue:
        priority, row = heapq.heappop(queue)
        if row not in graph or priority != len(graph[row]) + delay[row]:
            continue  # outdated
        updates += len(graph[row]) ** 2
        if updates > MAX_UPDATES:
            raise InputError(
                "admittance",
                "has too many non-zero entries for a power grid; set absent links to 0.",
            )
        near = graph.pop(row)
        for other in near:
            graph[other] |= near
            graph[other] -= {other, row}
            delay[other] = delay[other] or delay[row]
            heapq.heappush(queue, (len(graph[other]) + delay[other], other))
        order.append(row)
        neighbours.append(near)
    return order, neighbours
