"""Takes a queued job, runs it in a child process, and watches over that. Both queues use it."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from voltfold.service import limits
from voltfold.service.errors import NotFoundError
from voltfold.service.jobs.leases import holding, lease_path
from voltfold.service.jobs.records import Job, now
from voltfold.service.jobs.store import LOG, JobStore
from voltfold.service.storage.files import open_private

MEASUREMENTS_VARIABLE = "VOLTFOLD_MEASUREMENTS"
CHILD = "voltfold.service.jobs.child"
WATCH_EVERY_S, REST_AFTER_ERROR_S = 0.25, 10.0

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, jobs: JobStore, device: str) -> None:
        self._jobs, self._device = jobs, device
        self.stopping = threading.Event()
        """Once set, the running job goes back to the queue and no other starts."""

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
        """The child's exit status."""
        arguments = [str(self._jobs.data_dir), job.id, str(job.attempt), self._device, *role]
        with (
            open_private(self._jobs.folder(job.id) / LOG, "ab") as output,
            subprocess.Popen(
                [sys.executable, "-P", "-m", CHILD, *arguments],
                stdin=subprocess.PIPE,  # closes when this process dies, which ends the child
                stdout=output,
                stderr=output,
                env=_without_secrets(),
                process_group=0,  # Ctrl-C is for the parent
            ) as child,
        ):
            try:
                while (
                    child.poll() is None
                    and self._jobs.record(job.id).is_run_by(job.attempt)
                    and not self.stopping.wait(WATCH_EVERY_S)
                ):
                    renew()
            finally:
                if child.poll() is None:
                    self._kill(child.pid, job.id)
        return child.returncode

    def _kill(self, group: int, job_id: str) -> None:
        """Nothing is lost by force, as every write is whole or not at all."""
        with ExitStack() as stack:
            with suppress(Exception):  # if possible, not in the middle of one
                stack.enter_context(self._jobs.locked(job_id, wait_s=2))
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)


def _without_secrets() -> dict[str, str]:
    """A job needs neither Redis nor an API key, and users read its output."""
    needed = limits.PREFIX, MEASUREMENTS_VARIABLE
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(needed) or not name.startswith("VOLTFOLD_")
    }


def _ending(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status} and no result"
    return f"its process was ended by signal {-status} ({signal.strsignal(-status)})"
