"""Keeps the queue in step with the records. Every server and worker does; any one is enough."""

import logging

from voltfold.service.errors import OverloadedError
from voltfold.service.jobs.leases import LEASE_S, LeaseWatcher, lease_path
from voltfold.service.jobs.periodic import Periodic
from voltfold.service.jobs.queues.embedded import Queue
from voltfold.service.jobs.store import JobStore

SWEEP_EVERY_S = 1.0

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(self, jobs: JobStore, queue: Queue, lease_s: float = LEASE_S) -> None:
        self._jobs, self._queue, self._leases = jobs, queue, LeaseWatcher(lease_s)
        self._sweeps = Periodic("Queueing jobs", self.sweep, SWEEP_EVERY_S)
        self._reported: set[str] = set()

    def start(self) -> None:
        self._queue.start()
        self._sweeps.start()

    def wait_until_ready(self) -> None:
        self._queue.wait_until_ready()

    def wake(self) -> None:
        """Never waits for the queue: a job is safe once it is on disk."""
        self._sweeps.wake()

    def stop(self) -> None:
        self._sweeps.stop()
        self._queue.stop()

    def sweep(self) -> None:
        """Takes back the jobs whose worker is gone, and offers all that wait."""
        open_jobs = self._jobs.open_jobs()
        running = {
            lease_path(self._jobs.folder(job.id), job.attempt): job
            for job in open_jobs.jobs
            if job.status == "running"
        }
        self._leases.keep_only(set(running))
        for job_id in open_jobs.unreadable.keys() - self._reported:
            log.error("%s", open_jobs.unreadable[job_id])
        self._reported = set(open_jobs.unreadable)
        stuck, waiting = None, open_jobs.jobs
        for lease, job in running.items():
            if cause := self._leases.lapse(lease):
                try:
                    self._jobs.interrupt(job.id, job.attempt, cause)
                    waiting = self._jobs.unfinished()
                except (OverloadedError, OSError) as error:  # must not hold up the others
                    stuck = error
        self._queue.offer([job for job in waiting if job.status == "queued"])
        self._queue.offer_help([job for job in running.values() if self._jobs.wants_help(job)])
        if stuck:
            raise stuck
