"""The process that runs attempts at jobs: `python -m` this, DATA_DIR DEVICE ID ATTEMPT.

With `assist` after that, it helps an attempt that runs elsewhere. With no job, it loads the engine
and the newest models, and then takes the same words from each line of its input.
"""

import gc
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import (
    NewerFormatError,
    UnreadableError,
)
from voltfold.service.jobs.store import LOG, JobStore
from voltfold.service.storage.files import open_private

STUDY_NICENESS, NICENESS = 5, 10
LOOK_FOR_MODELS_EVERY_S = 1.0
LONG_STUDY_S = 60.0  # after one of these the process ends, which frees all that it has cached


def run_attempt(
    data_dir: Path, job_id: str, number: int, device: str, assists: bool = False
) -> None:
    """Records how the job ended. If it cannot, it raises, and the job counts as cut off."""
    # Only now: importing torch is seconds of work, which should be at low priority too.
    from voltfold.service.jobs.attempt import Attempt, SupersededError
    from voltfold.service.jobs.kinds import spec_of
    from voltfold.service.stores import Stores

    jobs = JobStore(data_dir)
    with suppress(SupersededError):
        attempt = Attempt(jobs, job_id, number, device)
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


def _run_task(data_dir: Path, device: str, job_id: str, number: str, *role: str) -> None:
    _print_to(JobStore(data_dir).folder(job_id) / LOG)
    run_attempt(data_dir, job_id, int(number), device, "assist" in role)
    _print_to(Path(os.devnull))  # on NFS, an open file cannot be deleted


def _print_to(path: Path) -> None:
    with open_private(path, "ab") as file:
        for output in (sys.stdout, sys.stderr):
            output.flush()
            os.dup2(file.fileno(), output.fileno())


def _stand_by(data_dir: Path, device: str, tasks: "SimpleQueue[list[str]]", answers: int) -> None:
    """Answers once when it is ready, and then after each study."""
    from voltfold.service.jobs import kinds  # noqa: F401 (the rest of what an attempt imports)
    from voltfold.service.stores import Stores
    from voltfold.service.studies.warm_up import WarmUp

    warm_up = WarmUp(Stores.at(data_dir))
    while tasks.empty() and warm_up.another_model():
        pass
    gc.freeze()  # or each collection would walk all of Numba's objects
    while True:
        os.write(answers, b".")
        while (task := _next_task(tasks)) is None:
            warm_up.another_model()
        began = time.monotonic()
        _run_task(data_dir, device, *task)
        if time.monotonic() - began > LONG_STUDY_S:
            return


def _next_task(tasks: "SimpleQueue[list[str]]") -> list[str] | None:
    with suppress(Empty):
        return tasks.get(timeout=LOOK_FOR_MODELS_EVERY_S)
    return None


def _listen_to_parent(tasks: "SimpleQueue[list[str]]") -> None:
    """It holds the other end of standard input, so this process dies with it."""
    while line := os.read(0, 1024):  # one task at a time, and each is short
        tasks.put(line.decode().split())
    os.killpg(0, signal.SIGKILL)


def _main(data_dir: Path, device: str, task: list[str]) -> None:
    # First: on Linux a priority is per thread, and new threads inherit it.
    os.nice(max(0, (NICENESS if task else STUDY_NICENESS) - os.nice(0)))
    answers, tasks = os.dup(sys.stdout.fileno()), SimpleQueue[list[str]]()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    threading.Thread(target=_listen_to_parent, args=(tasks,), daemon=True).start()
    if task:
        _run_task(data_dir, device, *task)
    else:
        _stand_by(data_dir, device, tasks, answers)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
