"""Runs small requests together if they come while one of their kind runs, and else at once."""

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

T = TypeVar("T")
Work = Callable[[Sequence[Any]], Sequence[Any]]  # from the members' items to their results

SLOW_RUN_S = 0.1  # a run that takes longer, on a stiff scenario say, is not waited for


class Member(NamedTuple):
    item: Any
    share: float  # those of one run add up to at most 1
    future: Future[Any]


@dataclass
class _Line:
    """The members of one key that wait, and that a thread will attend to."""

    waiting: list[Member]
    running_since_s: float = math.inf


class Merger:
    def __init__(self, threads: Executor, on_start: Callable[[list[Future[Any]]], None]) -> None:
        self._threads, self._on_start, self._lock = threads, on_start, threading.Lock()
        self._lines: dict[Hashable, _Line] = {}

    def add(self, key: Hashable, member: Member, work: Work) -> None:
        """Equal keys must have equivalent `work`."""
        with self._lock:
            line = self._lines.get(key)
            if line and time.monotonic() - line.running_since_s < SLOW_RUN_S:
                line.waiting.append(member)
                return
            new = self._lines[key] = _Line([*(line.waiting if line else ()), member])
            if line:
                line.waiting.clear()
        self._threads.submit(self._attend, key, new, work)

    def _attend(self, key: Hashable, line: _Line, work: Work) -> None:
        members: list[Member] = []
        with self._lock:
            waiting, shares, line.running_since_s = line.waiting, 0.0, time.monotonic()
            while waiting and (not members or shares + waiting[0].share <= 1):
                shares += waiting[0].share
                members.append(waiting.pop(0))
        copy_context().run(self._run, work, members)
        with self._lock:
            line.running_since_s = math.inf
            if not waiting:
                if self._lines.get(key) is line:
                    del self._lines[key]
                return
        with suppress(RuntimeError):  # closed meanwhile
            self._threads.submit(self._attend, key, line, work)  # behind the other keys

    def _run(self, work: Work, members: list[Member]) -> None:
        """If it fails, each half is tried alone, so that an error reaches only its cause."""
        if not (members := [member for member in members if not member.future.cancelled()]):
            return
        self._on_start([member.future for member in members])
        ABANDONED.set(lambda: all(member.future.cancelled() for member in members))
        try:
            results = work([member.item for member in members])
        except BaseException as error:
            if len(members) == 1:
                settle(members[0].future.set_exception, error)
                return
        else:
            for member, result in zip(members, results, strict=True):
                settle(member.future.set_result, result)
            return
        for half in (members[: len(members) // 2], members[len(members) // 2 :]):
            self._run(work, half)


def settle(setter: Callable[[T], None], outcome: T) -> None:
    """Gives a future its outcome, unless it has been cancelled meanwhile."""
    with suppress(InvalidStateError):
        setter(outcome)
