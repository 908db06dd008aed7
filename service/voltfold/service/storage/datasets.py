"""Checked recordings. A dataset only grows: each upload is a folder that never changes.

datasets/NAME/ holds dataset.json, a copy of the grid and the first upload; later ones are in 2/,
3/ and so on. An upload has its own copy of each snapshot that its runs start at, since snapshots
are pruned and their names reused.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.network.same_grid import same_grid
from voltfold.grid_cases.recordings.checks.checking import CheckedRun
from voltfold.grid_cases.recordings.checks.repeats import without_repeats
from voltfold.grid_cases.recordings.checks.source_jumps import check_source_jumps
from voltfold.grid_cases.recordings.reading import Upload, dataset_of, pooled_noise_pu
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.stored import (
    Stored,
    UnreadableError,
    digest,
    read_file,
    reading,
    unless_damaged,
    with_checksum,
)
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.wording import some_of
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.storage.files import (
    check_case,
    checked_name,
    create_folder,
    locked,
    names_in,
    remove_folder,
    replace_file,
)
from voltfold.service.storage.grids import GridStore
from voltfold.service.storage.inspection import problem_with

HEADER, GRID, RECORD, ARRAYS = "dataset.json", "grid.json", "upload.json", "runs.npz"


class RunEntry(Strict):
    name: str
    frames: int
    duration_s: float
    noise_pu: float
    events: tuple[Event, ...]
    """Their times count from the run's first frame."""
    snapshot: str | None = None
    """The one at which it starts, by the name that this had when the run was added."""
    terminals: tuple[str, ...] = ()
    """The buses of the sources whose power it measured."""


class _Header(Stored):
    grid: str
    uploads: int
    """So that the loss of the last one shows."""


class UploadRecord(Stored):
    format_version: int = 2  # 1 had no snapshots and no terminals
    added_at: datetime
    runs: tuple[RunEntry, ...]
    report: tuple[str, ...]
    arrays_digest: str

    @property
    def snapshot_files(self) -> dict[str, str]:
        return _snapshot_files([run.snapshot for run in self.runs])


@dataclass(frozen=True)
class Contents:
    """All about a dataset but its voltages."""

    name: str
    grid: str
    uploads: tuple[UploadRecord, ...]

    @property
    def runs(self) -> list[RunEntry]:
        return [run for upload in self.uploads for run in upload.runs]

    @property
    def noise_pu(self) -> float:
        return pooled_noise_pu([(run.noise_pu, run.frames) for run in self.runs])


class DatasetStore:
    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir / "datasets"
        self._grids = GridStore(data_dir)

    def names(self) -> list[str]:
        return names_in(self._root)

    def unreadable(self) -> dict[str, str]:
        """By name, with the reason."""
        found = {n: problem_with(n, self._root / n, self._check_files) for n in self.names()}
        return {name: problem for name, problem in found.items() if problem}

    def grid_of(self, name: str) -> str:
        return self._header(name).grid

    def on_grid(self, grid: str) -> list[str]:
        """The datasets that were checked against this grid; unreadable ones are left out."""
        found = []
        for name in self.names():
            with suppress(UnreadableError, NotFoundError):
                found += [name] * (self.grid_of(name) == grid)
        return found

    def checked_grid(self, name: str) -> Grid:
        """The dataset's grid, if it still is the one that the runs were checked against."""
        header = self._header(name)
        if header.grid in self._grids.names():
            grid = self._grids.get(header.grid)
            # Not bit by bit: a built-in grid's power flow rounds differently on another machine.
            if same_grid(grid, self._own_grid(name)):
                return grid
        raise ConflictError(
            "dataset",
            f"{name!r} was checked against a grid {header.grid!r} that has since been deleted or"
            " replaced. Import that grid again as it was, or add the runs as a new dataset.",
        )

    def contents(self, name: str) -> Contents:
        uploads = self._uploads(name)
        with self._reading(name) as folder:
            records = [UploadRecord.load(folder, upload + RECORD) for upload in uploads]
        return Contents(name, self.grid_of(name), tuple(records))

    def load(self, name: str) -> Dataset:
        """All runs so far, in the order in which they were added."""
        self.checked_grid(name)
        return dataset_of(name, self._runs(name))

    def check_free(self, name: str) -> None:
        if checked_name(name, "name") in self.names():
            raise ConflictError(
                "name",
                f"there already is a dataset {name!r}; pick another name, or add the runs to it"
                f" with POST /v1/datasets/{name}/runs.",
            )
        check_case(name, self.names(), "name")

    def create(self, name: str, grid: Grid, upload: Upload) -> Contents:
        files = {
            HEADER: _Header(grid=grid.name, uploads=1).dump(),
            GRID: with_checksum(dump_grid(grid)),
            **_files(grid, upload.runs, upload.report),
        }
        with locked(self._root):
            self.check_free(name)
            create_folder(self._root / name, files)
            return self.contents(name)

    def append(self, name: str, grid: Grid, upload: Upload) -> Contents:
        """`grid` is the one that the upload was checked against."""
        with locked(self._root):
            if not same_grid(grid, self._own_grid(name)):
                raise ConflictError("dataset", f"{name!r} is on another grid than these runs.")
            earlier, number = self._runs(name), len(self._uploads(name)) + 1
            renamed = _renamed(upload.runs, {each.run.name for each in earlier}, number)
            runs, notes = without_repeats(renamed, earlier)
            check_source_jumps(grid, runs, earlier)
            report = list(dict.fromkeys([*upload.report, *notes]))
            create_folder(self._root / name / str(number), _files(grid, runs, report))
            header = _Header(grid=self.grid_of(name), uploads=number)
            with suppress(OSError):  # the runs are in, whether or not they are counted
                replace_file(self._root / name / HEADER, header.dump())
            return self.contents(name)

    def delete(self, name: str) -> None:
        self._folder(name)
        with locked(self._root, to_free=True):
            with unless_damaged():
                self._check_files(name)
            remove_folder(self._folder(name))

    def _folder(self, name: str) -> Path:
        if name not in (names := self.names()):
            known = f"there are {some_of(names, 12)}" if names else "none has been added yet"
            raise NotFoundError("dataset", f"there is no dataset {name[:80]!r}; {known}.")
        return self._root / name

    def _header(self, name: str) -> _Header:
        with self._reading(name) as folder:
            return _Header.load(folder, HEADER)

    def _own_grid(self, name: str) -> Grid:
        with self._reading(name) as folder:
            return load_grid(read_file(folder, GRID))

    def _uploads(self, name: str) -> list[str]:
        """What their files' paths start with. A lost upload is counted, and so is an error."""
        numbers = map(int, filter(str.isdecimal, names_in(self._folder(name))))
        last = max([self._header(name).uploads, *numbers])
        return ["", *(f"{number}/" for number in range(2, last + 1))]

    def _runs(self, name: str) -> list[CheckedRun]:
        uploads = self._uploads(name)
        with self._reading(name) as folder:
            return [run for upload in uploads for run in _runs_of(*_read_upload(folder, upload))]

    def _check_files(self, name: str) -> None:
        uploads = self._uploads(name)
        self._own_grid(name)
        with self._reading(name) as folder:
            for upload in uploads:
                _read_upload(folder, upload)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            with reading(f"Dataset {name!r}"):
                yield self._folder(name)
        except UnreadableError:
            self._folder(name)  # not found, if it was deleted meanwhile
            raise


def _renamed(runs: Sequence[CheckedRun], taken: set[str], number: int) -> list[CheckedRun]:
    """A simulator names every batch's files alike; the upload's number tells them apart."""
    result = []
    for each in runs:
        name = each.run.name
        while name in taken:
            name = f"{name} (upload {number})"
        taken.add(name)
        result.append(replace(each, run=replace(each.run, name=name)))
    return result


def _snapshot_files(names: Sequence[str | None]) -> dict[str, str]:
    distinct = dict.fromkeys(filter(None, names))
    return {name: f"snapshot-{number}.json" for number, name in enumerate(distinct, 1)}


def _files(grid: Grid, runs: Sequence[CheckedRun], report: Sequence[str]) -> dict[str, bytes]:
    buffer = io.BytesIO()
    signals: dict[str, Any] = {}
    for index, run in enumerate(each.run for each in runs):
        signals |= {f"arr_{2 * index}": run.time_s, f"arr_{2 * index + 1}": run.voltages}
        signals |= {} if run.powers_pu is None else {f"powers_{index}": run.powers_pu}
    np.savez(buffer, **signals)
    arrays = buffer.getvalue()
    record = UploadRecord(
        added_at=datetime.now(UTC),
        runs=tuple(
            RunEntry(
                name=each.run.name,
                frames=len(each.run.time_s),
                duration_s=float(each.run.time_s[-1]),
                noise_pu=each.noise_pu,
                events=each.run.events,
                snapshot=each.snapshot,
                terminals=_terminals(grid, each.run),
            )
            for each in runs
        ),
        report=tuple(report),
        arrays_digest=digest(arrays),
    )
    snapshots = {each.snapshot: each.run.snapshot for each in runs}
    copies = {
        file: with_checksum(dump_grid(snapshots[name] or grid))
        for name, file in record.snapshot_files.items()
    }
    return {RECORD: record.dump(), ARRAYS: arrays, **copies}


def _terminals(grid: Grid, run: Run) -> tuple[str, ...]:
    if run.powers_pu is None:
        return ()
    return tuple(grid.sources[k].bus for k in np.flatnonzero(np.isfinite(run.powers_pu[0])))


def _read_upload(folder: Path, upload: str) -> tuple[UploadRecord, bytes, dict[str, Grid]]:
    record, content = UploadRecord.load(folder, upload + RECORD), read_file(folder, upload + ARRAYS)
    if digest(content) != record.arrays_digest:
        raise UnreadableError(f"its {upload}{ARRAYS} is damaged")
    files = record.snapshot_files.items()
    return record, content, {name: load_grid(read_file(folder, upload + f)) for name, f in files}


def _runs_of(
    record: UploadRecord, content: bytes, snapshots: Mapping[str, Grid]
) -> Iterator[CheckedRun]:
    with np.load(io.BytesIO(content)) as arrays:
        for index, entry in enumerate(record.runs):
            time_s, voltages = arrays[f"arr_{2 * index}"], arrays[f"arr_{2 * index + 1}"]
            snapshot = snapshots[entry.snapshot] if entry.snapshot else None
            powers_pu = arrays[f"powers_{index}"] if entry.terminals else None
            run = Run(entry.name, time_s, voltages, entry.events, snapshot, powers_pu)
            yield CheckedRun(run, entry.noise_pu, snapshot=entry.snapshot)
