"""The child processes that run jobs, as their parent sees them."""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from voltfold.service import limits

MEASUREMENTS_VARIABLE = "VOLTFOLD_MEASUREMENTS"
CHILD = "voltfold.service.jobs.child"


class JobProcess:
    """Given a `task` it runs that and ends. Otherwise it stays, and takes one study after another.

    A task is a job's id, the attempt's number and perhaps `assist`.
    """

    def __init__(
        self, data_dir: Path, device: str, task: list[str], log: IO[bytes] | None = None
    ) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", CHILD, str(data_dir), device, *task],
            stdin=subprocess.PIPE,  # closes when this process dies, which ends the child
            stdout=subprocess.PIPE,
            stderr=log or subprocess.DEVNULL,
            bufsize=0,
            env=_without_secrets(),
            process_group=0,  # Ctrl-C is for the parent
        )
        assert self._child.stdin
        assert self._child.stdout
        self._tasks, self._answers = self._child.stdin, self._child.stdout
        self.pid = self._child.pid
        self._answers_due = 1  # for its task, or for getting ready

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def give(self, task: list[str]) -> None:
        self._answers_due += 1
        with suppress(BrokenPipeError):  # it has just died, as `is_done` will say
            self._tasks.write(" ".join(task).encode() + b"\n")

    def is_done(self, within_s: float) -> bool:
        """With all that it has to do, whether it is now waiting for a task or has ended."""
        waiting = select.poll()  # `select` itself fails with a descriptor above 1023
        waiting.register(self._answers)
        while self._answers_due:
            if not waiting.poll(1000 * within_s):
                return False
            self._answers_due -= 1
            if not self._answers.read(1):
                self._child.wait()
        return True

    def close(self) -> int:
        """Kills it unless it has ended, and gives its exit status."""
        with self._child:
            if self.is_alive:
                with suppress(ProcessLookupError):
                    os.killpg(self.pid, signal.SIGKILL)
        return self._child.returncode


def _without_secrets() -> dict[str, str]:
    """A job needs neither Redis nor an API key, and users read its output."""
    needed = limits.PREFIX, MEASUREMENTS_VARIABLE
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(needed) or not name.startswith("VOLTFOLD_")
    }
