"""Lets a listing say what is wrong with an item, without reading all of them each time."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.errors import NotFoundError

K = TypeVar("K", bound=Hashable)


def problem_with(item: K, folder: Path, read: Callable[[K], object]) -> str | None:
    """Why `read(item)` fails, if it does. It is tried again once a file in `folder` has changed."""
    files = []
    for path in sorted(folder.rglob("*")):
        with suppress(OSError):  # `read` says what that means
            stat = path.stat()
            files.append((path, stat.st_size, stat.st_ctime_ns))
    return _problem(read, item, hash(tuple(files)))


@lru_cache(maxsize=4096)
def _problem(read: Callable[[Any], object], item: Hashable, stamp: int) -> str | None:
    try:
        with suppress(NotFoundError):  # deleted just now
            read(item)
    except UnreadableError as error:
        return str(error)
    return None
