"""Writes that a crash or a full disk cannot leave half done, and names that are safe as paths."""

import errno
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from voltfold.grid_cases.errors import InputError
from voltfold.service.errors import ConflictError, OverloadedError

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
# A data directory may lie on a Windows share, or be copied to one.
_NOT_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.", re.IGNORECASE)
LOCK_WAIT_S = 60.0
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_SHARED = stat.S_ISGID | stat.S_IWGRP


def is_name(name: str) -> bool:
    return bool(NAME.fullmatch(name)) and not _NOT_ON_WINDOWS.fullmatch(name)


def checked_name(name: str, field: str) -> str:
    if not is_name(name):
        raise InputError(
            field,
            f"{name[:80]!r} is not a name: use up to 64 letters, digits, '.', '_' and '-', starting"
            " with a letter or a digit. It cannot end with '.' or be a device such as CON or NUL.",
        )
    return name


def check_case(name: str, taken: Iterable[str], field: str) -> None:
    """On macOS and Windows the two would be one folder."""
    for other in taken:
        if other != name and other.lower() == name.lower():
            raise ConflictError(
                field, f"{name!r} differs from {other!r} only in case; pick another name."
            )


def names_in(folder: Path) -> list[str]:
    """Drafts, whose names start with a dot, are left out."""
    if not folder.is_dir():
        return []
    return sorted(path.name for path in folder.iterdir() if NAME.fullmatch(path.name))


def make_folder(path: Path) -> None:
    """With its parents. Like every file here, each is private."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(_mode_in(path.parent), exist_ok=True)


def open_private(path: Path, mode: str) -> IO[Any]:
    permissions = _mode_in(path.parent) & 0o666
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, permissions))


def make_empty_file(path: Path) -> None:
    """It takes no block of the disk."""
    if not path.exists():
        make_folder(path.parent)
        open_private(path, "ab").close()


@contextmanager
def if_there_is_room() -> Iterator[None]:
    """A full disk ends the block, quietly."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise


def rename(path: Path, name: str) -> Path:
    """The one change that needs no room, and that a crash cannot leave half done."""
    renamed = path.rename(path.with_name(name))
    with if_there_is_room():
        _sync(path.parent)
    return renamed


def replace_file(path: Path, content: bytes) -> None:
    with _draft(path) as draft:
        _write(draft, content)
        draft.replace(path)


def create_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """Appears whole or not at all. Of several writers one wins; the others get FileExistsError."""
    with _draft(path) as draft:
        make_folder(draft)
        for name, content in files.items():
            _write(draft / name, content)
        _sync(draft)
        try:
            draft.rename(path)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                raise FileExistsError(path) from None
            raise


def remove_folder(path: Path) -> None:
    """Vanishes whole or not at all, unless the disk has no room even for another name."""
    with if_there_is_room():
        path = rename(path, f".{uuid.uuid4().hex}")
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


@contextmanager
def locked(folder: Path, wait_s: float = LOCK_WAIT_S, *, to_free: bool = False) -> Iterator[None]:
    """Keeps other threads, processes and machines out; a thread may nest it. Readers need none.

    What is `to_free` space or to stop work goes ahead if there is no room for the lock's file:
    nobody holds that lock then, and nobody can store anything.
    """
    with ExitStack() as stack:
        with if_there_is_room() if to_free else nullcontext():
            make_empty_file(folder / ".lock")
            stack.enter_context(_holding_the_lock(folder, wait_s))
        yield


@contextmanager
def _holding_the_lock(folder: Path, wait_s: float) -> Iterator[None]:
    lock = FileLock(folder / ".lock", is_singleton=True)
    try:
        lock.acquire(timeout=wait_s, poll_interval=0.01)
    except Timeout:
        raise OverloadedError(f"Another process is changing {folder.name}; try again.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    make_folder(path.parent)
    draft = path.parent / f".{uuid.uuid4().hex}"
    try:
        yield draft
        _sync(path.parent)
    finally:
        if draft.is_dir() and not draft.is_symlink():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def _mode_in(folder: Path) -> int:
    """A folder that is set-group-ID and that its group may write to is shared on purpose."""
    return 0o770 if folder.stat().st_mode & _SHARED == _SHARED else 0o700


def _write(path: Path, content: bytes) -> None:
    with open_private(path, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
