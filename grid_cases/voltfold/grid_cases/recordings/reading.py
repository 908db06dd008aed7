"""Reads a folder, a zip or an npz of recordings, and checks each run against the grid."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import ArchiveLimits
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks.checking import CheckedRun, check_recording
from voltfold.grid_cases.recordings.checks.drift import check_drift
from voltfold.grid_cases.recordings.checks.repeats import without_repeats
from voltfold.grid_cases.recordings.checks.source_jumps import check_source_jumps
from voltfold.grid_cases.recordings.files.archive import WHAT_IS_READ, entries_of
from voltfold.grid_cases.recordings.files.contents import recordings_in
from voltfold.grid_cases.recordings.files.events_file import read_events
from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU, Recording
from voltfold.grid_cases.recordings.runs import Dataset
from voltfold.grid_cases.text import quotable
from voltfold.grid_cases.wording import some_of

MAX_TOLERANCE_PU = 0.02
MAX_REFUSALS = 10  # after so many, the other runs are not looked at
USUAL_LIMITS = ArchiveLimits()


@dataclass(frozen=True, eq=False)
class Upload:
    runs: tuple[CheckedRun, ...]
    report: tuple[str, ...]  # what was dropped or assumed


def read_dataset(source: Path | bytes, grid: Grid, name: str = "recordings") -> Dataset:
    """For Python callers who need neither the store nor the report."""
    return dataset_of(name, read_upload(source, grid).runs)


def dataset_of(name: str, runs: Sequence[CheckedRun]) -> Dataset:
    noise_pu = pooled_noise_pu([(each.noise_pu, len(each.run.time_s)) for each in runs])
    return Dataset(name, tuple(each.run for each in runs), noise_pu)


def pooled_noise_pu(runs: Sequence[tuple[float, int]]) -> float:
    """From each run's noise and number of frames."""
    noise_pu, frames = np.transpose(runs)
    return float(np.sqrt(np.average(noise_pu**2, weights=frames)))


def read_upload(
    source: Path | bytes,
    grid: Grid,
    *,
    events: bytes | None = None,
    tolerance_pu: float = DEFAULT_TOLERANCE_PU,
    limits: ArchiveLimits = USUAL_LIMITS,
) -> Upload:
    """All runs or none. `events` is JSON that stands in for the upload's own events.json."""
    if not 0 < tolerance_pu <= MAX_TOLERANCE_PU:
        raise InputError("tolerance_pu", f"must be above 0 and at most {MAX_TOLERANCE_PU:g}.")
    grid.require_frequency("recordings, since their voltages do not show it")
    report: list[str] = []
    try:
        given = None if events is None else read_events(events)
        recordings = recordings_in(entries_of(source, limits), given, grid, report, limits)
        runs, repeats = without_repeats(_check_all(recordings, grid, tolerance_pu))
        check_drift(grid, runs)
        check_source_jumps(grid, runs)
    except InputError as error:
        raise type(error)(quotable(error.field), quotable(error.problem)) from None
    if tolerance_pu > DEFAULT_TOLERANCE_PU:
        report.append(f"Errors of up to {tolerance_pu:g} pu beyond the noise are accepted.")
    if not len(grid.load_rows):
        report.append("Every bus has a source, so there are no load equations to check.")
    return Upload(tuple(runs), tuple(map(quotable, (*report, *_grouped_notes(runs), *repeats))))


def _check_all(recordings: Iterable[Recording], grid: Grid, tolerance: float) -> list[CheckedRun]:
    """Whether one run fails or all do tells a wrong event from a wrong grid."""
    runs: list[CheckedRun] = []
    refusals: dict[str, InputError] = {}
    for recording in recordings:
        try:
            runs.append(check_recording(recording, grid, tolerance))
        except InputError as error:
            refusals[recording.name] = error
            if len(refusals) == MAX_REFUSALS:
                break
    if refusals:
        (_, first), *others = refusals.items()
        count = len(runs) + len(refusals)
        more = f" Of {count} runs checked, these fail too: {some_of([n for n, _ in others])}."
        raise InputError(first.field, first.problem + more * bool(others))
    if not runs:
        raise InputError("file", f"holds no usable run. {WHAT_IS_READ}")
    return runs


def _grouped_notes(runs: Sequence[CheckedRun]) -> list[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for each in runs:
        for note in each.notes:
            names[note].append(each.run.name)
    return [
        f"{'All runs' if len(each) == len(runs) > 1 else some_of(each)}: {note}"
        for note, each in names.items()
    ]
