"""Grids of any size, made in moments, and the memory that work on them takes."""

import tracemalloc
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop

WIDTH = 4


def mesh(buses, device=None):
    """A strip of squares, with a source at every fourth bus and a slack at one corner."""
    rng = np.random.default_rng(buses)
    ends = [(bus, bus + WIDTH) for bus in range(buses - WIDTH)]
    ends += [(bus, bus + 1) for bus in range(buses - 1) if (bus + 1) % WIDTH]
    sources = range(WIDTH + 1, buses, WIDTH)
    loads = {bus + k: 0.1 + 0.02j for bus in sources for k in (-1, 1, 2)}
    grid = series_grid(
        f"mesh{buses}",
        range(buses),
        [(a, b, 0.0, rng.uniform(0.05, 0.15)) for a, b in ends],
        loads,
        dict.fromkeys(sources, (0.3, device or Droop())),
        slack=0,
        report=(),
    )
    rated = (replace(source, rating_pu=rng.uniform(0.5, 1.5)) for source in grid.sources)
    return replace(grid, sources=tuple(rated))


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
