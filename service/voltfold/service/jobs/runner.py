"""Takes a queued job, runs it in a child process, and watches over that. Both queues use it."""

import logging
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from voltfold.service.errors import NotFoundError
from voltfold.service.jobs.leases import holding, lease_path
from voltfold.service.jobs.processes import JobProcess
from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.store import LOG, JobStore
from voltfold.service.storage.files import open_private

WATCH_EVERY_S, REST_AFTER_ERROR_S = 0.25, 10.0
READY_EVERY_S, LONGEST_WARM_UP_S = 0.02, 30.0

log = logging.getLogger(__name__)


class Runner:
    """One thread may run a study on it while another runs a job of another kind."""

    def __init__(self, jobs: JobStore, device: str) -> None:
        self._jobs, self._device = jobs, device
        self.stopping = threading.Event()
        """Once set, the running job goes back to the queue and no other starts."""
        self._standing_by = threading.Lock()  # guards the next three
        self._idle: JobProcess | None = None  # waits for a study
        self._stands_by = self._is_studying = False

    def run(self, job_id: str, *, assist: bool = False) -> None:
        """Does nothing if the job is not queued, so it is safe to hear of a job twice."""
        try:
            (self._assist if assist else self._run)(job_id)
        except NotFoundError:
            log.warning(
                "Job %s is unknown here: it was deleted, or --data-dir is not the server's.", job_id
            )
        except Exception as error:  # a full disk, say; the job will be offered again
            log.error("Job %s could not be run: %s: %s", job_id, type(error).__name__, error)
            self.stopping.wait(REST_AFTER_ERROR_S)

    def _run(self, job_id: str) -> None:
        with ExitStack() as stack:
            with self._jobs.locked(job_id):
                job = self._jobs.record(job_id)
                if job.status != "queued" or self.stopping.is_set():
                    return
                attempt = job.attempt + 1
                renew = stack.enter_context(holding(lease_path(self._jobs.folder(job_id), attempt)))
                job = self._jobs.save(
                    job, status="running", attempt=attempt, started=job.started or now()
                )
            log.info("Job %s: attempt %d starts.", job_id, attempt)
            self._jobs.note(job_id, f"Attempt {attempt} starts.")
            status = self._supervise(job, renew)
            # Both do nothing if the job has ended or was taken over.
            if self.stopping.is_set():
                self._jobs.interrupt(job_id, attempt, "its worker was stopped", crashed=False)
            else:
                self._jobs.interrupt(job_id, attempt, _ending(status))
            log.info("Job %s is %s.", job_id, self._jobs.record(job_id).status)

    def _assist(self, job_id: str) -> None:
        """Joins the running attempt, holds no lease, and ends with that attempt at the latest."""
        job = self._jobs.record(job_id)
        if not self._jobs.wants_help(job) or self.stopping.is_set():
            return
        log.info("Job %s: assisting attempt %d.", job_id, job.attempt)
        self._jobs.note(job_id, "Another worker joins in.")
        self._supervise(job, lambda: None, "assist")
        if not self.stopping.is_set():  # no work is left to share, or the next would fail too
            self._jobs.help_flag(job_id, job.attempt).unlink(missing_ok=True)

    def _supervise(self, job: Job, renew: Callable[[], None], *role: str) -> int:
        """The child's exit status; 0 if it stays for the next study."""
        child, is_done = self._child_for(job, [job.id, str(job.attempt), *role]), False
        try:
            while not (is_done := child.is_done(WATCH_EVERY_S)):
                if self.stopping.is_set() or not self._jobs.record(job.id).is_run_by(job.attempt):
                    is_done = child.is_done(WATCH_EVERY_S)  # it may have ended the job itself
                    break
                renew()
        finally:
            stays = is_done and child.is_alive
            if not stays:
                with ExitStack() as stack:
                    # Nothing is lost by force, as every write is whole or not at all. But if
                    # possible it is not killed in the middle of one.
                    with suppress(Exception):
                        stack.enter_context(self._jobs.locked(job.id, wait_s=2))
                    status = child.close()
            if job.is_study:
                self._study_ended(child if stays else None)
        return 0 if stays else status

    def _child_for(self, job: Job, task: list[str]) -> JobProcess:
        if not job.is_study:
            with open_private(self._jobs.folder(job.id) / LOG, "ab") as output:
                return JobProcess(self._jobs.data_dir, self._device, task, output)
        with self._standing_by:
            child, self._idle, self._is_studying = self._ready_process(), None, True
        child.give(task)
        return child

    def stand_by(self) -> None:
        """Starts the process for studies now, and again whenever it has had to end.

        Loading the engine would take longer than most studies do.
        """
        with self._standing_by:
            self._stands_by = True
            if not (self._is_studying or self.stopping.is_set()):
                self._idle = self._ready_process()

    def wait_for_stand_by(self) -> None:
        """Until the process for studies is ready, has got a study, or has died."""
        for _ in range(round(LONGEST_WARM_UP_S / READY_EVERY_S)):
            with self._standing_by:
                if self._idle is None or self._idle.is_done(0):
                    return
            self.stopping.wait(READY_EVERY_S)

    def close(self) -> None:
        """Once it is `stopping`, and no job runs."""
        with self._standing_by:
            if self._idle:
                self._idle.close()
            self._idle = None

    def _ready_process(self) -> JobProcess:
        if self._idle and not self._idle.is_alive:
            self._idle.close()
            self._idle = None
        return self._idle or JobProcess(self._jobs.data_dir, self._device, [])

    def _study_ended(self, child: JobProcess | None) -> None:
        with self._standing_by:
            self._idle, self._is_studying = child, False
        if self._stands_by:
            self.stand_by()


def _ending(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status} and no result"
    return f"its process was ended by signal {-status} ({signal.strsignal(-status)})"
