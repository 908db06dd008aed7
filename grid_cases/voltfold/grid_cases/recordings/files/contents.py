"""Which of an upload's files are runs, and which events go with each."""

import unicodedata
from collections.abc import Iterator
from pathlib import PurePosixPath

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import ArchiveLimits
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.files import events_file
from voltfold.grid_cases.recordings.files.archive import WHAT_IS_READ, Entry, entries_of
from voltfold.grid_cases.recordings.files.csv_file import find_table, read_csv
from voltfold.grid_cases.recordings.files.events_file import EventsByRun, read_events
from voltfold.grid_cases.recordings.files.npz_file import read_npz
from voltfold.grid_cases.recordings.recording import Recording
from voltfold.grid_cases.wording import some_of

TABLES = (".csv", ".tsv", ".txt", ".dat")
DEEPEST_KEY = 32  # parts of a path; a zip allows thousands


def recordings_in(
    entries: list[Entry],
    events: EventsByRun | None,
    grid: Grid,
    report: list[str],
    limits: ArchiveLimits,
) -> Iterator[Recording]:
    """`events` stands in for the upload's own. Adds to `report` what it leaves out."""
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
        return read_npz(entries_of(packed[0].read(), limits), events, grid, report)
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
        parts = entry.path.parts[-DEEPEST_KEY:]
        ends = ["/".join(parts[start:]) for start in range(len(parts))]
        spellings = [_plain(s) for end in ends for s in (end, end[: -len(entry.suffix)])]
        listed = next((keys[each] for each in spellings if each in keys), None)
        path = str(entry.path)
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
    if absent := [key for key in events if key not in runs]:
        report.append(f"{events_file.FILE} lists {some_of(absent)}, for which there is no file.")
    for key, entry in runs.items():
        name = key if PurePosixPath(key).suffix.lower() == entry.suffix else key + entry.suffix
        yield read_csv(name[:200], entry.read(), events[key], grid)


def _plain(path: str) -> str:
    composed = unicodedata.normalize("NFC", path)  # macOS keeps an accent apart from its letter
    return composed.strip().replace("\\", "/").removeprefix("./").casefold()
