"""The process that runs one attempt at one job: `python -m` this, DATA_DIR ID ATTEMPT DEVICE.

With `assist` after that, it helps an attempt that runs elsewhere.
"""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import (
    NewerFormatError,
    UnreadableError,
)
from voltfold.service.jobs.store import JobStore

NICENESS = 10


def run_attempt(
    data_dir: Path, job_id: str, number: int, device: str, assists: bool = False
) -> None:
    """Records how the job ended. If it cannot, it raises, and the job counts as cut off."""
    # Only now: importing torch is seconds of work, which should be at low priority too.
    from voltfold.service.accelerators import training_device
    from voltfold.service.jobs.attempt import Attempt, SupersededError
    from voltfold.service.jobs.kinds import spec_of
    from voltfold.service.stores import Stores

    jobs = JobStore(data_dir)
    with suppress(SupersededError):
        attempt = Attempt(jobs, job_id, number, training_device(device))
        if assists:  # how the job ends is not for an assistant to say
            spec_of(jobs.get(job_id).request).assist(Stores.at(data_dir), attempt)
            return
        try:
            job = jobs.get(job_id)
            result = spec_of(job.request).run(Stores.at(data_dir), attempt)
            job.changed(result=result)  # one that cannot be stored is the job's error, not a crash
        except Exception as error:
            attempt.note(traceback.format_exc().rstrip())
            newer = isinstance(error, NewerFormatError)
            attempt.finish(error=_in_words(error), keep_checkpoints=newer)
        else:
            attempt.finish(result)


def _in_words(error: Exception) -> str:
    match error:
        case InputError() | UnreadableError():
            return str(error)
        case OSError():
            return (
                f"A file could not be read or written: {error.strerror or error}. Nothing stored"
                " was damaged. Check the data directory's free space and permissions, and submit"
                " the job again."
            )
        case _:
            return f"{type(error).__name__}: {str(error)[:1000]} (the job's log has the details)"


def _die_with_parent() -> None:
    """The parent holds the other end of standard input, and never writes to it."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _give_way_to_rollouts() -> None:
    os.nice(max(0, NICENESS - os.nice(0)))


if __name__ == "__main__":
    _give_way_to_rollouts()  # first: on Linux a priority is per thread, and new threads inherit it
    threading.Thread(target=_die_with_parent, daemon=True).start()
    run_attempt(
        Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4], "assist" in sys.argv[5:]
    )
