"""The one pool of threads on which compiled code, which releases the GIL, uses all cores."""

import logging
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from time import sleep
from typing import NamedTuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Whoever starts work may set this, to say later that nobody wants the result any more.
ABANDONED: ContextVar[Callable[[], bool]] = ContextVar("abandoned", default=lambda: False)
# And this, if it keeps the other cores busy with work of the same kind.
MOST_CORES: ContextVar[int] = ContextVar("most_cores", default=sys.maxsize)
LOOK_EVERY_S = 0.1

_callers: list[None] = []  # one for each thread in `on_all_cores`; append and pop are atomic

log = logging.getLogger(__name__)


class _Run(NamedTuple):
    is_abandoned: Callable[[], bool]
    halt: Callable[[], None]
    halting: threading.Lock


def stop_if_abandoned() -> None:
    if ABANDONED.get()():
        raise CancelledError


@contextmanager
def halted_if_abandoned(halt: Callable[[], None]) -> Iterator[None]:
    """For compiled code, which cannot ask: another thread then calls `halt` until it has ended.

    It never does so later, so the memory that `halt` writes to can be used again.
    """
    watched, run = _watched(), _Run(ABANDONED.get(), halt, threading.Lock())
    watched.add(run)
    try:
        yield
    finally:
        with run.halting:
            watched.discard(run)
    stop_if_abandoned()  # so that nobody sees a result that was cut short


@cache
def _watched() -> set[_Run]:
    watched: set[_Run] = set()

    def look() -> None:  # a function of its own, so that no ended run's arrays stay referenced
        for run in watched.copy():
            try:
                with run.halting:
                    if run in watched and run.is_abandoned():
                        run.halt()
            except Exception:  # of a GPU's driver; the other runs must still be watched
                watched.discard(run)
                log.exception("A run that nobody waits for could not be halted.")

    def keep_looking() -> None:
        while True:
            sleep(LOOK_EVERY_S)
            look()

    threading.Thread(target=keep_looking, name="halting", daemon=True).start()
    return watched


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """The most that `on_all_cores` would use for this caller."""
    return min(core_count(), MOST_CORES.get())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), thread_name_prefix="kernel")


def on_all_cores(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The caller works too, so it never waits behind another's batch. Spare cores help it."""
    if len(items) == 1:
        return [work(items[0])]
    results: dict[int, R] = {}
    left, failed = iter(range(len(items))), threading.Event()

    def take_items() -> None:
        try:
            for index in left:
                if failed.is_set():
                    return
                stop_if_abandoned()
                results[index] = work(items[index])
        except BaseException:
            failed.set()
            raise

    _callers.append(None)
    spare = min(core_count() - len(_callers), usable_cores() - 1, len(items) - 1)
    helpers = [_pool().submit(copy_context().run, take_items) for _ in range(spare)]
    try:
        take_items()
    finally:
        _callers.pop()
        helpers = [helper for helper in helpers if not helper.cancel()]
        wait(helpers)
    while helpers:
        helpers.pop().result()  # not kept, or an error's traceback would form a cycle with it
    return [results[index] for index in range(len(items))]


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`on_all_cores` for work that would itself use them all. Each item keeps to its share."""
    context = copy_context()
    context.run(MOST_CORES.set, math.ceil(usable_cores() / max(len(items), 1)))
    return on_all_cores(lambda item: context.copy().run(work, item), items)
