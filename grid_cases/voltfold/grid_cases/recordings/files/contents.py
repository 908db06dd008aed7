"""Which of an upload's files are runs, and which events go with each."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import ArchiveLimits
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.files import columns as columns_file
from voltfold.grid_cases.recordings.files import events_file
from voltfold.grid_cases.recordings.files.archive import WHAT_IS_READ, Entry, entries_of
from voltfold.grid_cases.recordings.files.columns import ColumnNames
from voltfold.grid_cases.recordings.files.comtrade_file import (
    is_combined,
    read_combined,
    read_comtrade,
)
from voltfold.grid_cases.recordings.files.csv_file import find_table, read_csv
from voltfold.grid_cases.recordings.files.events_file import EventsByRun, Listed, read_events
from voltfold.grid_cases.recordings.files.npz_file import read_npz
from voltfold.grid_cases.recordings.recording import Recording
from voltfold.grid_cases.wording import some_of

TABLES, COMTRADE = (".csv", ".tsv", ".txt", ".dat"), (".cfg", ".cff")
DEEPEST_KEY = 32  # parts of a path; a zip allows thousands

Unread = Callable[[], Recording]  # so that one file's fault need not stop the others


def recordings_in(
    source: Path | bytes,
    events: EventsByRun | None,
    columns: bytes | None,
    grid: Grid,
    report: list[str],
    limits: ArchiveLimits,
) -> Iterator[Unread]:
    """`events` and `columns` stand in for the upload's own. Adds to `report` what it leaves out."""
    if events and len(events) == 1:
        [key] = events
        is_file = PurePosixPath(key).suffix.lower() in (*TABLES, ".cff")
        entries = entries_of(source, limits, key if is_file else f"{key}.csv")
    else:
        entries = entries_of(source, limits)
    if entries and all(entry.suffix == ".npy" for entry in entries):
        return (partial(replace, each) for each in read_npz(entries, events, grid, report))
    packed = [entry for entry in entries if entry.suffix == ".npz"]
    if events is None and (listing := _only(entries, events_file.FILE)) is not None:
        events = read_events(listing)
    if len(packed) == 1 and not any(entry.suffix == ".csv" for entry in entries):
        arrays = entries_of(packed[0].read(), limits)
        return (partial(replace, each) for each in read_npz(arrays, events, grid, report))
    if not (files := _run_files(entries)):
        raise InputError("file", f"holds no CSV file, and not a single npz. {WHAT_IS_READ}")
    if events is None:
        raise InputError(
            events_file.FILE,
            f"is missing. Put it beside the runs, with each one's events: {events_file.EXAMPLE}.",
        )
    names = ColumnNames.of(grid, columns or _only(entries, columns_file.FILE))
    return _from_files(files, events, names, report)


def read_run(
    source: Path | bytes, grid: Grid, columns: bytes | None, limits: ArchiveLimits
) -> Recording:
    """The one run of a CSV or .cff file, or of a zip or folder, without events."""
    entries = entries_of(source, limits, "file.csv")
    if len(files := _run_files(entries)) != 1:
        raise InputError("file", f"must hold one run in CSV or COMTRADE, and holds {len(files)}.")
    [(entry, data)] = files.items()
    names = ColumnNames.of(grid, columns or _only(entries, columns_file.FILE))
    return _read(str(entry.path).replace("file.csv", "file"), entry, data, Listed(()), names)


def _only(entries: list[Entry], name: str) -> bytes | None:
    found = [entry for entry in entries if entry.path.name.lower() == name]
    if len(found) > 1:
        paths = some_of([str(entry.path) for entry in found])
        raise InputError("file", f"holds several sets of runs ({paths}); add one at a time.")
    return found[0].read() if found else None


def _run_files(entries: list[Entry]) -> dict[Entry, Entry | None]:
    """Each with its .dat, if it is a .cfg."""
    data = {_plain(str(e.path.with_suffix(""))): e for e in entries if e.suffix == ".dat"}
    files = {
        e: data.get(_plain(str(e.path.with_suffix("")))) if e.suffix == ".cfg" else None
        for e in entries
        if e.suffix in (*TABLES, *COMTRADE)
    }
    taken = set(files.values())
    return {entry: own for entry, own in files.items() if entry not in taken}


def _from_files(
    files: dict[Entry, Entry | None], events: EventsByRun, names: ColumnNames, report: list[str]
) -> Iterator[Unread]:
    keys: dict[str, str] = {}
    for key in events:
        if (other := keys.setdefault(_plain(key), key)) != key:
            raise InputError(events_file.FILE, f"lists one run twice: {other!r} and {key!r}.")
    runs: dict[str, Entry] = {}
    for entry, data in files.items():
        # A key may leave out the enclosing folders, or the extension.
        parts = entry.path.parts[-DEEPEST_KEY:]
        ends = ["/".join(parts[start:]) for start in range(len(parts))]
        suffixes = [entry.suffix, "", *[".dat"] * bool(data)]
        spellings = [_plain(end[: -len(entry.suffix)] + s) for end in ends for s in suffixes]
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
        elif data or entry.suffix == ".cff" or find_table(path, entry.read(), names):
            raise InputError(
                path, f"is not listed in {events_file.FILE}. Add its events there, or [] for none."
            )
        elif entry.suffix == ".csv":
            report.append(f"{path} is ignored: it has no columns of voltages, and no events.")
    if absent := [key for key in events if key not in runs]:
        report.append(f"{events_file.FILE} lists {some_of(absent)}, for which there is no file.")
    for key, entry in runs.items():
        has_suffix = PurePosixPath(key).suffix.lower() in (entry.suffix, ".dat")
        name = key if has_suffix else key + entry.suffix
        yield partial(_read, name[:200], entry, files[entry], events[key], names)


def _read(
    name: str, entry: Entry, data: Entry | None, listed: Listed, names: ColumnNames
) -> Recording:
    content = entry.read()
    if data:
        recording = read_comtrade(name, content, data.read(), names)
    elif entry.suffix == ".cfg":
        raise InputError(name, "has no .dat file of the same name beside it.")
    elif entry.suffix == ".cff" or is_combined(content):
        recording = read_combined(name, content, names)
    else:
        recording = read_csv(name, content, names)
    return replace(recording, events=listed.events, snapshot=listed.snapshot)


def _plain(path: str) -> str:
    composed = unicodedata.normalize("NFC", path)  # macOS keeps an accent apart from its letter
    return composed.strip().replace("\\", "/").removeprefix("./").casefold()
