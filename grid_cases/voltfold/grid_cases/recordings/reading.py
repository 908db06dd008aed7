"""Reads a folder, a zip or an npz of recordings, and checks each run against the grid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.recordings import events_file
from voltfold.grid_cases.recordings.archive import WHAT_IS_READ, Entry, entries_of
from voltfold.grid_cases.recordings.checking import CheckedRun, check_recording
from voltfold.grid_cases.recordings.csv_file import find_table, read_csv
from voltfold.grid_cases.recordings.events_file import EventsByRun, read_events
from voltfold.grid_cases.recordings.npz_file import read_npz
from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU, Recording
from voltfold.grid_cases.recordings.repeats import without_repeats
from voltfold.grid_cases.recordings.runs import Dataset
from voltfold.grid_cases.recordings.source_jumps import check_source_jumps
from voltfold.grid_cases.wording import some_of

MAX_TOLERANCE_PU = 0.02
TABLES = (".csv", ".tsv", ".txt", ".dat")
MAX_REFUSALS = 10  # after so many, the other runs are not looked at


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
) -> Upload:
    """All runs or none. `events` is JSON that stands in for the upload's own events.json."""
    if not 0 < tolerance_pu <= MAX_TOLERANCE_PU:
        raise InputError("tolerance_pu", f"must be above 0 and at most {MAX_TOLERANCE_PU:g}.")
    report: list[str] = []
    given = None if events is None else read_events(events)
    checked = _check_all(_recordings(entries_of(source), given, grid, report), grid, tolerance_pu)
    runs, repeats = without_repeats(checked)
    check_source_jumps(grid, runs)
    if tolerance_pu > DEFAULT_TOLERANCE_PU:
        report.append(f"Errors of up to {tolerance_pu:g} pu beyond the noise are accepted.")
    if not len(grid.load_rows):
        report.append("Every bus has a source, so there are no load equations to check.")
    return Upload(tuple(runs), (*report, *_grouped_notes(runs), *repeats))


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


def _recordings(
    entries: list[Entry], events: EventsByRun | None, grid: Grid, report: list[str]
) -> Iterator[Recording]:
    if entries and all(entry.suffix == ".npy" for entry in entries):
        return read_npz(entries, events, grid, report)
    tables = [entry for entry in entries if entry.suffix in TABLES]
    packed = [entry for entry in entries if entry.suffix == ".npz"]
    listings = [entry for entry in entries if entry.path.name.lower() == events_file.FILE]
    if events is None and len(listings) > 1:
        found = some_of([str(entry.path) for entry in listings])
        raise InputError("file", f"holds several sets of runs ({found}); add one at a time.")
    if events is None and listings:
        events = read_events(listings[0].read())
    if len(packed) == 1 and not any(entry.suffix == ".csv" for entry in tables):
        return read_npz(entries_of(packed[0].read()), events, grid, report)
    if not tables:
        raise InputError("file", f"holds no CSV file, and not a single npz. {WHAT_IS_READ}")
    if events is None:
        raise InputError(
            events_file.FILE,
            f"is missing. Put it beside the runs, with each one's events: {events_file.EXAMPLE}.",
        )
    return _from_tables(tables, events, grid, report)


def _from_tables(
    tables: list[Entry], events: EventsByRun, grid: Grid, report: list[str]
) -> Iterator[Recording]:
    keys: dict[str, str] = {}
    for key in events:
        if (other := keys.setdefault(_plain(key), key)) != key:
            raise InputError(events_file.FILE, f"lists one run twice: {other!r} and {key!r}.")
    runs: dict[str, Entry] = {}
    for entry in tables:
        # A key may leave out the enclosing folders, or the extension.
        ends = ["/".join(entry.path.parts[start:]) for start in range(len(entry.path.parts))]
        spellings = [_plain(s) for end in ends for s in (end, end[: -len(entry.suffix)])]
        listed = next((keys[each] for each in spellings if each in keys), None)
        path = str(entry.path)[:200]
        if listed in runs:
            raise InputError(
                events_file.FILE,
                f"its key {listed!r} fits both {runs[listed].path} and {path}; keep one file, or"
                " list each by its path.",
            )
        if listed is not None:
            runs[listed] = entry
        elif find_table(path, entry.read()):
            raise InputError(
                path, f"is not listed in {events_file.FILE}. Add its events there, or [] for none."
            )
        elif entry.suffix == ".csv":
            report.append(f"{path} is ignored: it has no columns of voltages, and no events.")
    if absent := [key[:200] for key in events if key not in runs]:
        report.append(f"{events_file.FILE} lists {some_of(absent)}, for which there is no file.")
    for key, entry in runs.items():
        name = key if PurePosixPath(key).suffix.lower() == entry.suffix else key + entry.suffix
        yield read_csv(name[:200], entry.read(), events[key], grid)


def _plain(path: str) -> str:
    return path.strip().replace("\\", "/").removeprefix("./").casefold()


def _grouped_notes(runs: Sequence[CheckedRun]) -> list[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for each in runs:
        for note in each.notes:
            names[note].append(each.run.name)
    return [
        f"{'All runs' if len(each) == len(runs) > 1 else some_of(each)}: {note}"
        for note, each in names.items()
    ]
