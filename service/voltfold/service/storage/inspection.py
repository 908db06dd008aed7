"""Lets a listing or a sweep look at every item, without reading all of them each time."""

import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.errors import NotFoundError

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def problem_with(item: K, folder: Path, read: Callable[[K], object]) -> str | None:
    """Why `read(item)` fails, if it does. It is tried again once a file in `folder` has changed."""
    files = []
    for path in sorted(folder.rglob("*")):
        with suppress(OSError):  # `read` says what that means
            stat = path.stat()
            files.append((path, stat.st_size, stat.st_ctime_ns))
    return _problem(read, item, hash(tuple(files)))


def remembered(read: Callable[[K], T], item: K, folder: Path, *names: str) -> T:
    """What `read(item)` gives or raises. It is read again once one of these files has changed."""
    found = _outcome(read, item, tuple(_stamp(f"{folder}/{name}") for name in names))
    if isinstance(found, UnreadableError):
        raise type(found)(*found.args)
    return cast(T, found)


def _stamp(path: str) -> Hashable:
    """Times are coarse, so it has the start of the file too, where the checksum is."""
    try:
        descriptor = os.open(path, os.O_RDONLY)  # on NFS, only opening shows another's change
        try:
            stat = os.fstat(descriptor)
            return stat.st_size, stat.st_ctime_ns, hash(os.read(descriptor, 4096))
        finally:
            os.close(descriptor)
    except OSError as error:  # `read` says what that means
        return error.errno


@lru_cache(maxsize=8192)
def _outcome(read: Callable[[Any], object], item: Hashable, stamp: Hashable) -> object:
    try:
        return read(item)
    except UnreadableError as error:
        return type(error)(*error.args)  # without the frames, which hold the file's content


@lru_cache(maxsize=4096)
def _problem(read: Callable[[Any], object], item: Hashable, stamp: int) -> str | None:
    try:
        with suppress(NotFoundError):  # deleted just now
            read(item)
    except UnreadableError as error:
        return str(error)
    return None
