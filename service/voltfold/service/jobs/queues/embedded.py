"""The interface of a queue, and the one that needs nothing installed."""

import threading
from collections.abc import Sequence
from typing import Protocol

from voltfold.service.jobs.records import Job
from voltfold.service.jobs.runner import Runner


class Queue(Protocol):
    """Gets queued jobs to a runner. It may lose or repeat one: they are offered until they run."""

    def offer(self, queued: Sequence[Job]) -> None:
        """All jobs that are waiting, oldest first."""

    def offer_help(self, running: Sequence[Job]) -> None:
        """The running jobs that could use another worker."""

    def start(self) -> None: ...

    def stop(self) -> None: ...


class EmbeddedQueue:
    """Runs one job at a time, from a thread of the server."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._waiting: list[str] = []
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="jobs", daemon=True)

    def offer(self, queued: Sequence[Job]) -> None:
        with self._changed:
            self._waiting = [job.id for job in queued]
            self._changed.notify()

    def offer_help(self, running: Sequence[Job]) -> None:
        """There is no other worker."""

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._runner.stopping.set()
        self.offer([])
        if self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._runner.stopping.is_set())
                if self._runner.stopping.is_set():
                    return
                job_id = self._waiting.pop(0)
            self._runner.run(job_id)
