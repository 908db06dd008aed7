"""Finds jobs without opening their records, however many have piled up.

It is two folders of empty files, which hold nothing that the records do not. Whatever is lost
here is made again from them. A release that changes these names takes another folder.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import NamedTuple, Self

from voltfold.service.jobs.records import Job
from voltfold.service.storage.files import if_there_is_room, make_empty_file

FOLDER, SEPARATOR = ".index-1", "~"


class Entry(NamedTuple):
    """Entries sort by age."""

    created: str
    id: str
    status: str
    schedule: str

    @classmethod
    def of(cls, job: Job) -> Self:
        created = f"{job.created.astimezone(UTC):%Y%m%dT%H%M%S%f}"
        return cls(created, job.id, job.status, job.schedule or "")


class JobIndex:
    def __init__(self, jobs_folder: Path) -> None:
        self._open, self._ended = (jobs_folder / FOLDER / name for name in ("open", "ended"))
        self._unwritten: set[Path] = set()  # for lack of room; only this process knows of them

    def open_ids(self) -> list[str]:
        """Of the jobs that are not known to have ended."""
        for path in self._unwritten.copy():
            self._add(path)
        return list(self._names(self._open))

    def ended(self) -> Iterator[Entry]:
        for name in self._names(self._ended):
            if len(parts := name.split(SEPARATOR)) == len(Entry._fields):
                yield Entry(*parts)

    def add_open(self, job_id: str) -> None:
        self._add(self._open / job_id)

    def add_ended(self, job: Job) -> None:
        if self._add(self._ended / SEPARATOR.join(Entry.of(job))):
            self.drop_open(job.id)

    def drop_open(self, job_id: str) -> None:
        self._drop(self._open / job_id)

    def drop_ended(self, entry: Entry) -> None:
        self._drop(self._ended / SEPARATOR.join(entry))

    def _names(self, folder: Path) -> Iterator[str]:
        unwritten = {path.name for path in self._unwritten.copy() if path.parent == folder}
        yield from unwritten
        with suppress(FileNotFoundError), os.scandir(folder) as files:
            yield from (file.name for file in files if file.name not in unwritten)

    def _add(self, path: Path) -> bool:
        with if_there_is_room():
            make_empty_file(path)
            self._unwritten.discard(path)
            return True
        self._unwritten.add(path)
        return False

    def _drop(self, path: Path) -> None:
        self._unwritten.discard(path)
        path.unlink(missing_ok=True)
