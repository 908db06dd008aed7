"""Which recorded runs are fitted, in which folds, and which only score the model."""

from collections.abc import Sequence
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
HELD_OUT = -1  # in place of a fold
STILL_PU, STILL_NOISES = 1e-6, 10


class Split(NamedTuple):
    fitting: list[Run]
    folds: Indices  # (fitting,) the member of the ensemble that does not see it
    held_out: list[Run]


class GroupKeys(NamedTuple):
    by_events: str
    by_outage: str


def split_runs(dataset: Dataset) -> Split:
    """Runs with the same events stay together; so do those that switch the same branches, if that
    leaves enough groups. A run in which nothing happens would flatter any model, and is left out.

    Groups take turns in the order in which they were added. So an older model can be scored on the
    new held-out set without having seen any of it. That holds even when an addition first leaves
    enough groups by branch, and regroups all runs: the first group held out is the one it added.
    """
    still_pu = STILL_PU + STILL_NOISES * dataset.noise_pu
    runs = [run for run in dataset.runs if _largest_move_pu(run) > still_pu]
    if (count := len({group_keys(run).by_events for run in runs})) < FEWEST_GROUPS:
        raise InputError(
            "dataset",
            f"has {count} different disturbances, and training needs {FEWEST_GROUPS} or"
            " more, as some are held out. About 30 are a good start.",
        )
    folds = dict(zip(runs, folds_of(list(map(group_keys, runs))), strict=True))
    fitting = {run: fold for run, fold in folds.items() if fold != HELD_OUT}
    held_out = [run for run in runs if run not in fitting]
    return Split(list(fitting), np.array(list(fitting.values())), held_out)


def group_keys(run: Run) -> GroupKeys:
    key = events_key(run) or run.name
    return GroupKeys(key, _switched(run) or key)


def folds_of(runs: Sequence[GroupKeys]) -> list[int]:
    """Or `HELD_OUT`, for a dataset whose runs were added in this order."""
    keys = [run.by_outage for run in runs]
    if len(set(keys)) < FEWEST_GROUPS:
        keys = [run.by_events for run in runs]
    fitted = [key for turn, key in enumerate(dict.fromkeys(keys)) if turn % PERIOD != HELD_OUT_TURN]
    folds = {key: place % MEMBERS for place, key in enumerate(fitted)}
    return [folds.get(key, HELD_OUT) for key in keys]


def _largest_move_pu(run: Run) -> float:
    return float(np.abs(or_zero(run.voltages - run.voltages[0])).max())


def _switched(run: Run) -> str:
    return " ".join(
        sorted({e.branch for e in run.events if isinstance(e, TripBranch | CloseBranch)})
    )
