"""How many scenarios a grid gets. A large one gets fewer, so that the work grows only linearly."""

import numpy as np

from voltfold.grid_cases.network.grid import Grid
from voltfold.models.threads import core_count

FEWEST = 16  # fills the vector lanes of two cores
VALUES_AT_ONCE = 2**23  # of one engine's voltages: 130 MB
EACH_CORE = 32  # scenarios in a batch; with more, the progress would stand still for long
MOST_SOURCE_RUNS = 200_000  # sources times training runs; each takes 24 kB for playback
# Recordings are held in memory whole, and projected onto the load equations sample by sample.
MOST_RECORDED_BUSES = 2000


def training_runs(grid: Grid) -> int:
    """Every source moves in every run."""
    sources = max(len(grid.sources), 1)
    return min(int(np.clip(4000 // sources, 50, 150)), max(24_000 // sources, FEWEST))


def held_out_per_family(grid: Grid) -> int:
    return int(np.clip(150_000 // grid.size, FEWEST, 100))


def calibration_runs(grid: Grid) -> int:
    """Of each family's held-out scenarios. Each costs a rollout of every member of the ensemble."""
    return int(np.clip(10_000 // grid.size, FEWEST // 2, 100))


def sources_to_disturb(grid: Grid) -> list[int]:
    """All or, of too many, a choice that runs evenly from the largest to the smallest."""
    most = max(500_000 // grid.size // FEWEST, 2) * FEWEST
    if len(grid.sources) <= most:
        return list(range(len(grid.sources)))
    by_rating = np.argsort(-grid.ratings_pu, kind="stable")
    return sorted(by_rating[np.linspace(0, len(by_rating) - 1, most).astype(int)].tolist())


def batches(grid: Grid, scenarios: int, samples: int) -> list[slice]:
    """Of scenarios whose voltages can be held at once, and no more than keep all cores busy."""
    size = max(FEWEST, min(VALUES_AT_ONCE // (samples * grid.size), EACH_CORE * core_count()))
    return [slice(first, first + size) for first in range(0, scenarios, size)]
