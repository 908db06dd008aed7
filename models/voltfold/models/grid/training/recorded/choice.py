"""Whether a larger model is better than a simpler one, going by a handful of selection runs.

One run often holds most of their error, and how well a fit happens to do on it is mostly luck.
"""

import numpy as np

from voltfold.grid_cases.arrays import Reals

# Shares of the simpler model's error. Equally good fits differ by a tenth or more.
STEADILY_BETTER, FAR_BETTER = 0.8, 0.5


def pooled(excess: Reals) -> float:
    """The error of all runs, from each one's part of its square."""
    return float(np.sqrt(max(excess.sum(), 0)))


def worth_its_size(larger: Reals, simpler: Reals) -> bool:
    """It must be far better, or else better whichever run is left out."""
    if pooled(larger) <= FAR_BETTER * pooled(simpler):
        return True
    runs = np.arange(len(larger))
    without_one = [runs != run for run in runs]
    return all(
        pooled(larger[kept]) <= STEADILY_BETTER * pooled(simpler[kept])
        for kept in (runs, *without_one)
    )
