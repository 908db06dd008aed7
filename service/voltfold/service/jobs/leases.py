"""How others tell that an attempt is alive: its runner holds a lock on a file, and touches it.

The lock goes the moment that the runner's process dies. The touches stop when it is frozen or its
machine is lost. They are timed on the watcher's own clock, so clocks need not agree.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from voltfold.service.storage.files import open_private

LEASE_S = 30.0


def lease_path(job_folder: Path, attempt: int) -> Path:
    return job_folder / f".lease-{attempt}"


def remove_leases(job_folder: Path) -> None:
    for path in job_folder.glob(".lease-*"):
        path.unlink(missing_ok=True)


@contextmanager
def holding(path: Path) -> Iterator[Callable[[], None]]:
    """Gives the function that renews the lease. Neither needs room on the disk."""
    with open_private(path, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield lambda: os.utime(file.fileno())


class LeaseWatcher:
    def __init__(self, lease_s: float = LEASE_S) -> None:
        self._lease_s = lease_s
        self._seen: dict[Path, tuple[int, float]] = {}  # the last touch, and when it was noticed

    def lapse(self, path: Path) -> str | None:
        """Why the lease is over, if it is."""
        try:
            with path.open("rb") as file:
                touched_ns = os.fstat(file.fileno()).st_mtime_ns
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            pass
        except BlockingIOError:
            if path not in self._seen or self._seen[path][0] != touched_ns:
                self._seen[path] = touched_ns, time.monotonic()
                return None
            silent = time.monotonic() - self._seen[path][1] > self._lease_s
            return f"its worker was silent for {self._lease_s:g} s" if silent else None
        return "its worker died"

    def keep_only(self, paths: set[Path]) -> None:
        self._seen = {path: seen for path, seen in self._seen.items() if path in paths}
