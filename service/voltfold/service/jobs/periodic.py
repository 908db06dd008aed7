"""A chore that a thread repeats, whatever goes wrong in it."""

import logging
import threading
import time
from collections.abc import Callable

REST_PER_WORK = 4  # however often it is woken, a chore takes a fifth of a core at most

log = logging.getLogger(__name__)


class Periodic:
    def __init__(self, name: str, chore: Callable[[], object], every_s: float) -> None:
        self._name, self._chore, self._every_s = name, chore, every_s
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """The next round starts as soon as the thread has rested."""
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()
        if self._thread.is_alive():
            self._thread.join()

    def _repeat(self) -> None:
        failure = None
        while not self._stopping.is_set():
            began_s = time.thread_time()
            try:
                self._chore()
            except Exception as error:
                if str(error) != failure:  # a night's outage is one line
                    log.error("%s failed, and will be tried again: %s", self._name, error)
                failure = str(error)
            else:
                if failure is not None:
                    log.info("%s works again.", self._name)
                failure = None
            rest_s = min(REST_PER_WORK * (time.thread_time() - began_s), self._every_s)
            self._stopping.wait(rest_s)
            self._woken.wait(self._every_s - rest_s)
            self._woken.clear()
