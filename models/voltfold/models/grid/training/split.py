"""Which recorded runs are fitted, in which folds, and which only score the model."""

from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Indices, or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.checks.repeats import events_key
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.events import CloseBranch, TripBranch
from voltfold.models.grid.training.fitting.uncertainty import MEMBERS

# A prime, so that runs that were made in a repeating pattern still fall into all parts.
PERIOD, FEWEST_GROUPS = 7, 5
HELD_OUT_TURN = FEWEST_GROUPS - 1
STILL_PU, STILL_NOISES = 1e-6, 10


class Split(NamedTuple):
    fitting: list[Run]
    folds: Indices  # (fitting,) the member of the ensemble that does not see it
    held_out: list[Run]


def split_runs(dataset: Dataset) -> Split:
    """Runs with the same events stay together; so do those that switch the same branches, if that
    leaves enough groups. A run in which nothing happens would flatter any model, and is left out.

    Groups take turns in the order in which they were added. So an older model can be scored on the
    new held-out set without having seen any of it. That holds even when an addition first leaves
    enough groups by branch, and regroups all runs: the first group held out is the one it added.
    """
    still_pu = STILL_PU + STILL_NOISES * dataset.noise_pu
    runs = [run for run in dataset.runs if _largest_move_pu(run) > still_pu]
    keys = [events_key(run) or run.name for run in runs]
    if len(set(keys)) < FEWEST_GROUPS:
        raise InputError(
            "dataset",
            f"has {len(set(keys))} different disturbances, and training needs {FEWEST_GROUPS} or"
            " more, as some are held out. About 30 are a good start.",
        )
    by_outage = [_switched(run) or key for run, key in zip(runs, keys, strict=True)]
    keys = by_outage if len(set(by_outage)) >= FEWEST_GROUPS else keys
    turns = {key: turn for turn, key in enumerate(dict.fromkeys(keys))}
    fitting = {
        run: turns[key]
        for run, key in zip(runs, keys, strict=True)
        if turns[key] % PERIOD != HELD_OUT_TURN
    }
    folds = np.unique(list(fitting.values()), return_inverse=True)[1] % MEMBERS
    return Split(list(fitting), folds, [run for run in runs if run not in fitting])


def _largest_move_pu(run: Run) -> float:
    return float(np.abs(or_zero(run.voltages - run.voltages[0])).max())


def _switched(run: Run) -> str:
    return " ".join(
        sorted({e.branch for e in run.events if isinstance(e, TripBranch | CloseBranch)})
    )
