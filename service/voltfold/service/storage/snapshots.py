"""Each grid's stored snapshots. Like a grid, a stored snapshot never changes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from pydantic import AwareDatetime

from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.snapshots.matching import snapshot_of
from voltfold.grid_cases.stored import (
    Stored,
    UnreadableError,
    opening,
    reading,
    unless_damaged,
    with_checksum,
)
from voltfold.grid_cases.wording import some_of
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.storage.files import (
    check_case,
    checked_name,
    create_folder,
    is_name,
    names_in,
    remove_folder,
)
from voltfold.service.storage.inspection import remembered

LATEST = "@latest"  # stands for the snapshot that was stored last; no name has an @
SUMMARY, OPERATING_POINT = "snapshot.json", "grid.json"


class SnapshotSummary(Stored):
    created: AwareDatetime
    load_mw: float
    generation_mw: float


class SnapshotStore:
    """A snapshot belongs to the grid of a name, and serves every model of that grid."""

    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir / "snapshots"

    def names(self, grid: str) -> list[str]:
        return names_in(self._root / grid) if is_name(grid) else []

    def listed(self, grid: str) -> tuple[dict[str, SnapshotSummary], dict[str, UnreadableError]]:
        """By name: the readable ones, newest first, and the others."""
        found, unreadable = {}, {}
        for name in self.names(grid):
            try:
                found[name] = self.summary(grid, name)
            except UnreadableError as error:
                if (self._root / grid / name).exists():  # else it was deleted just now
                    unreadable[name] = error
        newest_first = sorted(found.items(), key=lambda item: item[1].created, reverse=True)
        return dict(newest_first), unreadable

    def summary(self, grid: str, name: str) -> SnapshotSummary:
        folder = self._root / grid / name
        with reading(f"Snapshot {name!r} of grid {grid!r}"):
            return remembered(_summary, folder, folder, SUMMARY)

    def resolve(self, grid: str, name: str, field: str = "snapshot") -> str:
        """The name itself, or the one that `LATEST` stands for now."""
        if (
            name != LATEST
            and is_name(grid)
            and is_name(name)
            and (self._root / grid / name).exists()
        ):
            return name
        found, unreadable = self.listed(grid)
        if name == LATEST and unreadable:  # it may be the latest, and an older one would mislead
            raise next(iter(unreadable.values()))
        if name == LATEST and found:
            return next(iter(found))
        known = f"it has {some_of(found, 12)}" if found else "none has been stored"
        raise NotFoundError(field, f"grid {grid!r} has no snapshot {name[:80]!r}; {known}.")

    def get(self, grid: Grid, name: str, field: str = "snapshot") -> Grid:
        """On this grid, which may be a model's copy of the stored one."""
        name = self.resolve(grid.name, name, field)
        path = self._root / grid.name / name / OPERATING_POINT
        with reading(f"Snapshot {name!r} of grid {grid.name!r}"), opening(OPERATING_POINT):
            return _load(grid, path, path.stat().st_mtime_ns, field)

    def of(self, grid: Grid) -> Mapping[str, Grid]:
        """All of this grid's, by name. Each is read when it is first asked for."""
        return _ByName(self, grid)

    def check_free(self, grid: str, name: str) -> None:
        if checked_name(name, "name") in self.names(grid):
            raise _taken(grid, name)
        check_case(name, self.names(grid), "name")

    def add(self, name: str, snapshot: Grid) -> None:
        self.check_free(snapshot.name, name)
        summary = SnapshotSummary(
            created=datetime.now(UTC),
            load_mw=snapshot.demand_pu.real.sum() * snapshot.base_mva,
            generation_mw=snapshot.source_power_pu.real.sum() * snapshot.base_mva,
        )
        files = {SUMMARY: summary.dump(), OPERATING_POINT: with_checksum(dump_grid(snapshot))}
        try:
            create_folder(self._root / snapshot.name / name, files)
        except FileExistsError:
            raise _taken(snapshot.name, name) from None

    def check_deletable(self, grid: str, name: str) -> None:
        with unless_damaged():
            self.summary(grid, name)

    def delete(self, grid: str, name: str) -> None:
        self.check_deletable(grid, name)
        with suppress(FileNotFoundError):  # another request deleted it a moment ago
            remove_folder(self._root / grid / name)

    def delete_all(self, grid: str) -> None:
        for name in self.names(grid):
            self.check_deletable(grid, name)
        with suppress(FileNotFoundError):
            remove_folder(self._root / grid)


class _ByName(Mapping[str, Grid]):
    def __init__(self, store: SnapshotStore, grid: Grid) -> None:
        self._store, self._grid = store, grid
        self._read: dict[str, Grid | None] = dict.fromkeys(store.names(grid.name))

    def __getitem__(self, name: str) -> Grid:
        snapshot = self._read[name] = self._read[name] or self._store.get(self._grid, name)
        return snapshot

    def __iter__(self) -> Iterator[str]:
        return iter(self._read)

    def __len__(self) -> int:
        return len(self._read)


def _summary(folder: Path) -> SnapshotSummary:
    return SnapshotSummary.load(folder, SUMMARY)


@lru_cache(maxsize=64)
def _load(grid: Grid, path: Path, written_ns: int, field: str) -> Grid:
    """The time tells a snapshot from a deleted one of the same name."""
    stored = load_grid(path.read_bytes())
    return snapshot_of(grid, stored, field).changed(report=stored.report)


def _taken(grid: str, name: str) -> ConflictError:
    return ConflictError(
        "name", f"grid {grid!r} already has a snapshot {name!r}; pick another name or delete it."
    )
