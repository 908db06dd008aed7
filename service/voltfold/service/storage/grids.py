"""The built-in grids and those that users have imported. A stored grid never changes."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.importers.dynamics import Dynamics, with_dynamics
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.stored import (
    opening,
    reading,
    unless_damaged,
    with_checksum,
)
from voltfold.grid_cases.wording import some_of
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.limits import limits
from voltfold.service.storage.files import (
    check_case,
    checked_name,
    create_folder,
    names_in,
    remove_folder,
)
from voltfold.service.storage.inspection import problem_with
from voltfold.service.validation_errors import parsed

FILE = "grid.json"


class GridStore:
    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir / "grids"

    def names(self) -> list[str]:
        return list(dict.fromkeys([*BUILTIN_GRIDS, *names_in(self._root)]))

    def get(self, name: str, field: str = "grid") -> Grid:
        # A user's grid stays theirs if a later release ships one of that name.
        if name in BUILTIN_GRIDS and name not in names_in(self._root):
            return BUILTIN_GRIDS[name]()
        path = self._folder(name, field) / FILE
        with reading(f"Grid {name!r}"), opening(FILE):
            return _load(path, path.stat().st_mtime_ns)

    def unreadable(self) -> dict[str, str]:
        """By name, with the reason."""
        found = {n: problem_with(n, self._root / n, self.get) for n in names_in(self._root)}
        return {name: problem for name, problem in found.items() if problem}

    def check_free(self, name: str) -> None:
        if checked_name(name, "name") in self.names():
            raise _taken(name)
        check_case(name, self.names(), "name")

    def add(self, grid: Grid) -> None:
        self.check_free(grid.name)
        try:
            create_folder(self._root / grid.name, {FILE: with_checksum(dump_grid(grid))})
        except FileExistsError:
            raise _taken(grid.name) from None

    def check_deletable(self, name: str) -> None:
        if name in BUILTIN_GRIDS and name not in names_in(self._root):
            raise ConflictError("grid", f"{name!r} is built in and cannot be deleted.")
        with unless_damaged():
            self.get(name)

    def delete(self, name: str) -> None:
        self.check_deletable(name)
        with suppress(FileNotFoundError):  # another request deleted it a moment ago
            remove_folder(self._root / name)

    def _folder(self, name: str, field: str) -> Path:
        if name not in names_in(self._root):
            raise NotFoundError(
                field, f"there is no grid {name[:80]!r}; there are {some_of(self.names(), 12)}."
            )
        return self._root / name


@lru_cache(maxsize=16)
def _load(path: Path, written_ns: int) -> Grid:
    """The time tells a grid from a deleted one of the same name."""
    return load_grid(path.read_bytes())


def _taken(name: str) -> ConflictError:
    return ConflictError(
        "name", f"there already is a grid {name!r}; pick another name or delete it."
    )


def add_grid_file(
    grids: GridStore,
    name: str,
    content: bytes,
    *,
    dyr: bytes | None,
    dynamics: bytes | None,
    frequency_hz: float | None,
    load_break_pu: float,
    load_model: str | None = None,
) -> Grid:
    """`dynamics` is JSON. What is quick to refuse comes before the power flow."""
    grids.check_free(name)
    chosen = None if dynamics is None else parsed(Dynamics, dynamics, "dynamics")
    imported = import_grid(
        name,
        content,
        dyr=dyr,
        frequency_hz=frequency_hz,
        load_break_pu=load_break_pu,
        load_model=load_model,
        buses=limits().buses,
    )
    grid = with_dynamics(imported, chosen)
    grids.add(grid)
    return grid
