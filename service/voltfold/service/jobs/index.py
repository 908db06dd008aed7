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

    def open_ids(self) -> list[str]:
        """Of the jobs that are not known to have ended."""
        return list(_names(self._open))

    def ended(self) -> Iterator[Entry]:
        for name in _names(self._ended):
            if len(parts := name.split(SEPARATOR)) == len(Entry._fields):
                yield Entry(*parts)

    def add_open(self, job_id: str) -> None:
        _touch(self._open / job_id)

    def add_ended(self, job: Job) -> None:
        _touch(self._ended / SEPARATOR.join(Entry.of(job)))
        self.drop_open(job.id)

    def drop_open(self, job_id: str) -> None:
        (self._open / job_id).unlink(missing_ok=True)

    def drop_ended(self, entry: Entry) -> None:
        (self._ended / SEPARATOR.join(entry)).unlink(missing_ok=True)


def _names(folder: Path) -> Iterator[str]:
    with suppress(FileNotFoundError), os.scandir(folder) as files:
        yield from (file.name for file in files)


def _touch(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
