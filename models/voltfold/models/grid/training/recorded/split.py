"""Which runs are fitted, which pick the model's size, and which only score it."""

from typing import NamedTuple

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.events import CloseBranch, TripBranch
from voltfold.grid_cases.recordings.runs import Dataset, Run

# A prime, so that runs that were made in a repeating pattern still fall into all three parts.
PERIOD, SELECTION_TURN, HELD_OUT_TURN = 7, 1, 3
FEWEST_RUNS = 5


class Split(NamedTuple):
    fitting: list[Run]
    selection: list[Run]
    held_out: list[Run]


def split_runs(dataset: Dataset) -> Split:
    """Runs with the same events, or that switch the same branches, stay together.

    Groups take turns in the order in which they were added. So adding runs moves no earlier run,
    and an older model can be scored on the new held-out set without having seen any of it.
    """
    if len(dataset.runs) < FEWEST_RUNS:
        raise InputError(
            "dataset",
            f"has {len(dataset.runs)} runs, and training needs {FEWEST_RUNS} or more, as some are"
            " held out. About 30, of different events, are a good start.",
        )
    keys = [_switched(run) or run.events or index for index, run in enumerate(dataset.runs)]
    groups = list(dict.fromkeys(keys))
    turns = [groups.index(key) for key in keys] if len(groups) >= FEWEST_RUNS else range(len(keys))
    split = Split([], [], [])
    parts = {SELECTION_TURN: split.selection, HELD_OUT_TURN: split.held_out}
    for run, turn in zip(dataset.runs, turns, strict=True):
        parts.get(turn % PERIOD, split.fitting).append(run)
    return split


def _switched(run: Run) -> frozenset[str]:
    return frozenset(e.branch for e in run.events if isinstance(e, TripBranch | CloseBranch))
