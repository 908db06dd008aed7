"""The stored snapshot at which a run starts."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import PurePosixPath

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks.balance import from_equilibrium_pu
from voltfold.grid_cases.recordings.recording import Recording
from voltfold.grid_cases.stored import UnreadableError
from voltfold.grid_cases.wording import some_of

MOST_TRIED = 48  # of a grid's snapshots, in search of the one that a run starts at
PLAINLY_OFF_PU, CLEARLY_NEARER = 2e-3, 0.2
CASE_FILE_ENDINGS = ".m", ".mat", ".raw", ".json"


def snapshot_named(
    recording: Recording, grid: Grid, snapshots: Mapping[str, Grid]
) -> tuple[Recording, Grid]:
    """The recording with the name as it is stored, and where it starts.

    A snapshot is often named after its case file, with or without the ending.
    """
    if (given := recording.snapshot) is None:
        return recording, grid
    names = list(snapshots)
    found = [given] if given in names else [n for n in names if _stem(n) == _stem(given)]
    if len(found) != 1:
        known = f"it has {some_of(names, 12)}" if names else "none has been stored"
        raise InputError(
            recording.name,
            f"starts at snapshot {given[:80]!r}, which grid {grid.name!r} lacks; {known}. Store"
            " the run's case file as a snapshot of that name first.",
        )
    return replace(recording, snapshot=found[0]), snapshots[found[0]]


def about_other_start(
    recording: Recording, named: Grid, grid: Grid, snapshots: Mapping[str, Grid]
) -> str:
    """For a refusal: the operating point that its first frame shows, if it names another."""
    counts = np.isfinite(recording.voltages).sum(axis=1)
    if counts.max(initial=0) < 2:
        return ""
    first = recording.voltages[counts.argmax()]

    def gap_pu(start: Grid) -> float:
        return float(np.abs(from_equilibrium_pu(start, first)).max())

    if gap_pu(named) < PLAINLY_OFF_PU:
        return ""
    gaps_pu = {"the grid's own operating point, so it should name no snapshot": gap_pu(grid)}
    for name in islice(snapshots, MOST_TRIED):
        with suppress(InputError, UnreadableError):
            gaps_pu[f"snapshot {name!r}"] = gap_pu(snapshots[name])
    nearest = min(gaps_pu, key=gaps_pu.__getitem__)
    return f" Its first frame fits {nearest}." * (gaps_pu[nearest] < CLEARLY_NEARER * gap_pu(named))


def _stem(name: str) -> str:
    path = PurePosixPath(name.strip().replace("\\", "/").casefold())
    return path.stem if path.suffix in CASE_FILE_ENDINGS else path.name
