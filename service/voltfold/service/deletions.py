"""Deletes grids, snapshots, datasets, model versions and aliases, unless something needs them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from voltfold.grid_cases.stored import NewerFormatError
from voltfold.grid_cases.wording import some_of
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.jobs.records import UsedKind
from voltfold.service.jobs.schedules import ScheduleStore
from voltfold.service.jobs.store import JobStore
from voltfold.service.registry.store import PRODUCTION
from voltfold.service.storage.snapshots import LATEST
from voltfold.service.stores import Stores


class Deletions:
    def __init__(self, stores: Stores, jobs: JobStore, schedules: ScheduleStore) -> None:
        self._stores, self._jobs, self._schedules = stores, jobs, schedules

    @classmethod
    def at(cls, data_dir: Path) -> Self:
        jobs = JobStore(data_dir)
        return cls(Stores.at(data_dir), jobs, ScheduleStore(data_dir, jobs))

    def delete_grid(self, name: str) -> None:
        self._stores.grids.check_deletable(name)
        with self._unneeded("grid", name):
            users = [str(version) for version in self._stores.models.trained_on(name)]
            users += [f"the dataset {each}" for each in self._stores.datasets.on_grid(name)]
            if users:
                raise ConflictError(
                    "grid", f"{name!r} is the grid of {some_of(users)}; delete those first."
                )
            # They go first, or a crash could leave them to the next grid of this name.
            self._stores.snapshots.delete_all(name)
            self._stores.grids.delete(name)

    def delete_snapshot(self, grid: str, name: str) -> None:
        name = self._stores.snapshots.resolve(grid, name)
        with self._unneeded("snapshot", f"{grid}/{name}"):
            self._stores.snapshots.delete(grid, name)

    def prune_snapshots(self, grid: str, keep: int) -> tuple[list[str], list[str]]:
        """All but the newest. Returns those that were deleted, and those that are needed."""
        deleted, needed = list[str](), list[str]()
        for place, name in list(enumerate(self._stores.snapshots.listed(grid)[0]))[keep:]:
            try:
                if not place:  # else `@latest` would stand for an old one, or for none
                    with self._unneeded("snapshot", f"{grid}/{LATEST}"):
                        pass
                with suppress(NotFoundError):  # another request deleted it a moment ago
                    self.delete_snapshot(grid, name)
                deleted.append(name)
            except ConflictError:
                needed.append(name)
        return deleted, needed

    def delete_dataset(self, name: str) -> None:
        with self._unneeded("dataset", name):
            self._stores.datasets.delete(name)

    def delete_model(self, name: str, number: int | None = None) -> None:
        """One version, or all."""
        with self._unneeded("model", name if number is None else f"{name}@{number}"):
            self._stores.models.delete(name, number)

    def delete_model_and_aliases(self, name: str) -> None:
        """All versions, even the one in production."""
        with self._unneeded("model", name):
            self._stores.models.delete(name, with_aliases=True)

    def remove_alias(self, name: str, alias: str) -> None:
        # Production is what the bare name stands for.
        with self._unneeded("model", name if alias == PRODUCTION else f"{name}@{alias}"):
            self._stores.models.remove_alias(name, alias)

    @contextmanager
    def _unneeded(self, kind: UsedKind, name: str) -> Iterator[None]:
        """While inside, no job or schedule needs it, and none comes that does."""
        with self._jobs.uses_locked(to_free=True):
            # Schedules first: one may hand its needs on to a job, and then be deleted.
            schedules, unreadable = self._schedules.all()
            open_jobs = self._jobs.open_jobs()
            for error in (*open_jobs.unreadable.values(), *unreadable.values()):
                if isinstance(error, NewerFormatError):
                    raise ConflictError(
                        kind, f"{name!r} may be needed by a later release's work. {error}"
                    )
            needs = {f"job {job.id}": job.uses for job in open_jobs.jobs}
            needs |= {f"schedule {schedule.id}": schedule.uses for schedule in schedules}
            users = [user for user, uses in needs.items() if any(u.needs(kind, name) for u in uses)]
            if users:
                raise ConflictError(
                    kind,
                    f"{name!r} is needed by {some_of(users)}. Let a job finish or cancel it, and"
                    " delete a schedule, first.",
                )
            yield
