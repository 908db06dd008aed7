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

    def wait_until_ready(self) -> None:
        """Waits until a study would start at once."""

    def stop(self) -> None: ...


class EmbeddedQueue:
    """Runs one study and one other job at a time, each from a thread of the server."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._waiting: dict[bool, list[str]] = {True: [], False: []}  # by `Job.is_study`
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._work, args=(own,), name="jobs", daemon=True)
            for own in self._waiting.values()
        ]

    def offer(self, queued: Sequence[Job]) -> None:
        with self._changed:
            for is_study, own in self._waiting.items():
                own[:] = [job.id for job in queued if job.is_study == is_study]
            self._changed.notify_all()

    def offer_help(self, running: Sequence[Job]) -> None:
        """There is no other worker."""

    def start(self) -> None:
        self._runner.stand_by()
        for thread in self._threads:
            thread.start()

    def wait_until_ready(self) -> None:
        self._runner.wait_for_stand_by()

    def stop(self) -> None:
        self._runner.stopping.set()
        self.offer([])
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        self._runner.close()

    def _work(self, waiting: list[str]) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: waiting or self._runner.stopping.is_set())
                if self._runner.stopping.is_set():
                    return
                job_id = waiting.pop(0)
            self._runner.run(job_id)
