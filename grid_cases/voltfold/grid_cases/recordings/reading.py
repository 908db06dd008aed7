"""Reads a folder, a zip or an npz of recordings, and checks each run against the grid."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType

import numpy as np
from threadpoolctl import threadpool_limits

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import ArchiveLimits
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks import terminals
from voltfold.grid_cases.recordings.checks.checking import CheckedRun, check_recording
from voltfold.grid_cases.recordings.checks.drift import check_drift
from voltfold.grid_cases.recordings.checks.repeats import without_repeats
from voltfold.grid_cases.recordings.checks.source_jumps import check_source_jumps
from voltfold.grid_cases.recordings.files.archive import WHAT_IS_READ
from voltfold.grid_cases.recordings.files.contents import Unread, read_run, recordings_in
from voltfold.grid_cases.recordings.files.events_file import read_events
from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU, Recording
from voltfold.grid_cases.recordings.runs import Dataset
from voltfold.grid_cases.recordings.starts import about_other_start, snapshot_named
from voltfold.grid_cases.text import quotable
from voltfold.grid_cases.wording import some_of

MAX_TOLERANCE_PU = 0.02
MAX_REFUSALS = 10  # after so many, the other runs are not looked at
USUAL_LIMITS = ArchiveLimits()
NO_SNAPSHOTS: Mapping[str, Grid] = MappingProxyType({})


class FailedRunsError(InputError):
    """Some runs fail their checks, and `leave_out_failed` may store the others."""


@dataclass(frozen=True, eq=False)
class Upload:
    runs: tuple[CheckedRun, ...]
    report: tuple[str, ...]  # what was dropped or assumed


def read_dataset(
    source: Path | bytes,
    grid: Grid,
    name: str = "recordings",
    snapshots: Mapping[str, Grid] = NO_SNAPSHOTS,
) -> Dataset:
    """For Python callers who need neither the store nor the report."""
    return dataset_of(name, read_upload(source, grid, snapshots=snapshots).runs)


def read_recording(
    source: Path | bytes,
    grid: Grid,
    *,
    columns: bytes | None = None,
    limits: ArchiveLimits = USUAL_LIMITS,
) -> Recording:
    """One run as it stands in a CSV or COMTRADE file, or in a zip of one: in per unit, unchecked.

    `columns` is a map from titles to signals, as JSON. With its events put in, `check_recording`
    tidies the run and takes out offsets and ratio errors. `with_all_buses` and
    `frequency_offset_hz` do single steps of that on plain arrays.
    """
    try:
        return read_run(source, grid, columns, limits)
    except InputError as error:
        raise InputError(quotable(error.field), quotable(error.problem)) from None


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
    columns: bytes | None = None,
    snapshots: Mapping[str, Grid] = NO_SNAPSHOTS,
    tolerance_pu: float = DEFAULT_TOLERANCE_PU,
    leave_out_failed: bool = False,
    limits: ArchiveLimits = USUAL_LIMITS,
) -> Upload:
    """All runs or none, unless those that fail are to be left out.

    `events` and `columns` are JSON that stands in for the upload's own events.json and
    columns.json. `snapshots` are the grid's, by name.
    """
    if not 0 < tolerance_pu <= MAX_TOLERANCE_PU:
        raise InputError("tolerance_pu", f"must be above 0 and at most {MAX_TOLERANCE_PU:g}.")
    grid.require_frequency("recordings, since their voltages do not show it")
    report: list[str] = []
    try:
        given = None if events is None else read_events(events)
        recordings = recordings_in(source, given, columns, grid, report, limits)
        with threadpool_limits(1, "blas"):  # on these small matrices, threads only wait and spin
            runs, failures = _check_each(
                recordings, grid, snapshots, tolerance_pu, leave_out_failed
            )
            runs, repeats = without_repeats(runs)
            if leave_out_failed or not failures:
                check_drift(grid, runs)
                runs = _with_sound_jumps(grid, runs, failures)
        _check_failures(len(runs), failures, leave_out_failed)
    except InputError as error:
        raise type(error)(quotable(error.field), quotable(error.problem)) from None
    if tolerance_pu > DEFAULT_TOLERANCE_PU:
        report.append(f"Errors of up to {tolerance_pu:g} pu beyond the noise are accepted.")
    if not len(grid.load_rows):
        report.append("Every bus has a source, so there are no load equations to check.")
    report += [f"{each.field} is left out: {each.problem}" for each in failures]
    pooled = terminals.pooled([each.run for each in runs], [each.start_errors for each in runs])
    runs = [replace(each, run=run) for each, run in zip(runs, pooled, strict=True)]
    return Upload(tuple(runs), tuple(map(quotable, (*report, *_grouped_notes(runs), *repeats))))


def _check_each(
    recordings: Iterable[Unread],
    grid: Grid,
    snapshots: Mapping[str, Grid],
    tolerance_pu: float,
    to_the_end: bool,
) -> tuple[list[CheckedRun], list[InputError]]:
    runs: list[CheckedRun] = []
    failures: list[InputError] = []
    for read in recordings:
        recording = start = None
        try:
            recording, start = snapshot_named(read(), grid, snapshots)
            runs.append(check_recording(recording, start, tolerance_pu))
        except InputError as error:
            if recording and start and not failures:
                hint = about_other_start(recording, start, grid, snapshots)
                error = InputError(error.field, error.problem + hint)
            failures.append(error)
            if len(failures) >= MAX_REFUSALS and not to_the_end:
                break
    return runs, failures


def _with_sound_jumps(
    grid: Grid, runs: list[CheckedRun], failures: list[InputError]
) -> list[CheckedRun]:
    """Those that the others do not contradict. Adds the rest to `failures`."""
    for _ in range(MAX_REFUSALS):
        try:
            check_source_jumps(grid, runs)
        except InputError as error:
            failures.append(error)
            runs = [each for each in runs if each.run.name != error.field]
        else:
            return runs
    raise failures[-MAX_REFUSALS]


def _check_failures(passed: int, failures: Sequence[InputError], leave_out: bool) -> None:
    """Whether a few runs fail or most do tells a failed simulation from a wrong grid."""
    if not passed and not failures:
        raise InputError("file", f"holds no usable run. {WHAT_IS_READ}")
    are_few = len(failures) <= passed
    if not failures or (leave_out and are_few):
        return
    first, *others = failures
    problem = first.problem
    if others:
        names = some_of([each.field for each in others])
        problem += f" Of {passed + len(failures)} runs checked, these fail too: {names}."
    if leave_out and passed:
        problem += " When most runs fail, the rest are suspect too, so none is left out."
    raise (FailedRunsError if passed and not leave_out else InputError)(first.field, problem)


def _grouped_notes(runs: Sequence[CheckedRun]) -> list[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for each in runs:
        for note in each.notes:
            names[note].append(each.run.name)
    return [
        f"{'All runs' if len(each) == len(runs) > 1 else some_of(each)}: {note}"
        for note, each in names.items()
    ]
