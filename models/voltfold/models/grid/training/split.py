"""Which recorded runs are fitted, in which folds, and which only score the model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Indices, or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.checks.repeats import events_key
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.events import CloseBranch, Event, TripBranch
from voltfold.models.grid.training.fitting.uncertainty import MEMBERS

# A prime, so that runs that were made in a repeating pattern still fall into all parts.
PERIOD, FEWEST_GROUPS = 7, 5
HELD_OUT_TURN = FEWEST_GROUPS - 1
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
    runs = moving_runs(dataset)
    if (count := len({group_keys(run).by_events for run in runs})) < FEWEST_GROUPS:
        raise InputError(
            "dataset",
            f"has {count} different disturbances, and training needs {FEWEST_GROUPS} or"
            " more, as some are held out. About 30 are a good start.",
        )
    turns = _turns(list(map(group_keys, runs)))
    fitting = {run: turn for run, turn in zip(runs, turns, strict=True) if _is_fitted(turn)}
    folds = np.unique(list(fitting.values()), return_inverse=True)[1] % MEMBERS
    return Split(list(fitting), folds, [run for run in runs if run not in fitting])


def moving_runs(dataset: Dataset) -> list[Run]:
    still_pu = STILL_PU + STILL_NOISES * dataset.noise_pu
    return [run for run in dataset.runs if _largest_move_pu(run) > still_pu]


def group_keys(run: Run) -> GroupKeys:
    key = events_key(run) or run.name
    return GroupKeys(key, _switched(run.events) or key)


def are_fitted(runs: Sequence[GroupKeys]) -> list[bool]:
    """Which of these a dataset would not hold out, were they added in this order."""
    return [_is_fitted(turn) for turn in _turns(runs)]


def _turns(runs: Sequence[GroupKeys]) -> list[int]:
    keys = [run.by_outage for run in runs]
    if len(set(keys)) < FEWEST_GROUPS:
        keys = [run.by_events for run in runs]
    turns = {key: turn for turn, key in enumerate(dict.fromkeys(keys))}
    return [turns[key] for key in keys]


def _is_fitted(turn: int) -> bool:
    return turn % PERIOD != HELD_OUT_TURN


def _largest_move_pu(run: Run) -> float:
    return float(np.abs(or_zero(run.voltages - run.voltages[0])).max())


def _switched(events: Sequence[Event]) -> str:
    return " ".join(sorted({e.branch for e in events if isinstance(e, TripBranch | CloseBranch)}))
