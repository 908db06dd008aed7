"""The one pool of threads on which compiled code, which releases the GIL, uses all cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), thread_name_prefix="kernel")


def on_all_cores(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """A single item runs in the caller's thread, so it never waits behind a large batch."""
    return [work(items[0])] if len(items) == 1 else list(_pool().map(work, items))
