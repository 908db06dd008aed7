"""Dynamic batching: what arrives while a batch of its kind is running forms the next batch."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from voltfold.models.threads import ABANDONED

R = TypeVar("R")
Work = Callable[[Sequence[Any]], Sequence[Any]]  # from a batch's items to their results

SLOW_RUN_S = 0.1  # a batch that takes longer, on a stiff scenario say, is not waited for


class Task(Future[R]):
    """It can be cancelled while it runs, which stops its work at the next `stop_if_abandoned`."""

    def __init__(self) -> None:
        super().__init__()
        self._queued_s = time.perf_counter()
        self.waited_s: float | None = None  # None until a thread has taken it

    def start(self) -> None:
        if self.waited_s is None:
            self.waited_s = time.perf_counter() - self._queued_s


class Member(NamedTuple):
    task: Task[Any]
    item: Any = None
    share: float = 0.0  # those of one batch add up to at most 1


@dataclass
class _Queue:
    waiting: list[Member]
    running_since_s: float = math.inf


class Batcher:
    def __init__(self, threads: Executor) -> None:
        self._threads, self._lock = threads, threading.Lock()
        self._queues: dict[Hashable, _Queue] = {}

    def add(self, key: Hashable, member: Member, work: Work) -> None:
        """Equal keys must have equivalent `work`. With none of its key running, it starts now."""
        with self._lock:
            queue = self._queues.get(key)
            if queue and time.monotonic() - queue.running_since_s < SLOW_RUN_S:
                queue.waiting.append(member)
                return
            new = self._queues[key] = _Queue([*(queue.waiting if queue else ()), member])
            if queue:
                queue.waiting.clear()
        self._threads.submit(self._run_next, key, new, work)

    def _run_next(self, key: Hashable, queue: _Queue, work: Work) -> None:
        members: list[Member] = []
        with self._lock:
            waiting, shares, queue.running_since_s = queue.waiting, 0.0, time.monotonic()
            while waiting and (not members or shares + waiting[0].share <= 1):
                shares += waiting[0].share
                members.append(waiting.pop(0))
        copy_context().run(run_batch, work, members)
        with self._lock:
            queue.running_since_s = math.inf
            if not waiting:
                if self._queues.get(key) is queue:
                    del self._queues[key]
                return
        with suppress(RuntimeError):  # closed meanwhile
            self._threads.submit(self._run_next, key, queue, work)  # behind the other keys


def run_batch(work: Work, members: list[Member]) -> None:
    """If it fails, it is bisected, so that an error reaches only the member that caused it."""
    if not (members := [member for member in members if not member.task.cancelled()]):
        return
    for member in members:
        member.task.start()
    ABANDONED.set(lambda: all(member.task.cancelled() for member in members))
    try:
        results = work([member.item for member in members])
    except BaseException as error:
        if len(members) == 1:
            with suppress(InvalidStateError):  # cancelled meanwhile
                members[0].task.set_exception(error)
            return
    else:
        for member, result in zip(members, results, strict=True):
            with suppress(InvalidStateError):
                member.task.set_result(result)
        return
    for half in (members[: len(members) // 2], members[len(members) // 2 :]):
        run_batch(work, half)
