"""What the processes that a benchmark has started, and theirs, use together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

LOOK_EVERY_S = 0.25  # a look takes milliseconds from the cores that are being timed


@dataclass
class Usage:
    peak_gb: float = 0.0  # resident, so pages that processes share count once for each
    cpu_s_of: dict[psutil.Process, float] = field(default_factory=dict)  # when last seen

    @property
    def cpu_s(self) -> float:
        return sum(self.cpu_s_of.values())

    def look(self, others: set[psutil.Process]) -> None:
        resident_gb = 0.0
        for process in set(psutil.Process().children(recursive=True)) - others:
            with suppress(psutil.Error):  # it has just ended
                resident_gb += process.memory_info().rss / 1e9
                self.cpu_s_of[process] = sum(process.cpu_times()[:2])
        self.peak_gb = max(self.peak_gb, resident_gb)


@contextmanager
def usage_of_new_processes() -> Iterator[Usage]:
    usage, done = Usage(), threading.Event()
    others = set(psutil.Process().children(recursive=True))

    def keep_looking() -> None:
        while not done.wait(LOOK_EVERY_S):
            usage.look(others)

    (watcher := threading.Thread(target=keep_looking)).start()
    try:
        yield usage
    finally:
        done.set()
        watcher.join()
