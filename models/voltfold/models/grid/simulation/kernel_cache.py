"""Compiled kernels on disk. Whatever goes wrong with these files costs only a compilation."""

import fcntl
import hashlib
import logging
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_CHECKSUM_BYTES = hashlib.sha256().digest_size
LONGEST_COMPILATION_S = 120.0  # for which one process waits for another, which may be frozen

log = logging.getLogger(__name__)


def with_checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest() + content


def checked(stored: bytes) -> bytes:
    """Raises ValueError if it is damaged. Machine code with a wrong bit would load, and run."""
    content = stored[_CHECKSUM_BYTES:]
    if with_checksum(content) != stored:
        raise ValueError("its checksum is wrong")
    return content


def kept(name: str, compiled: Callable[[], bytes]) -> bytes:
    """Other machine code, in the kernels' cache. Its `name` holds a digest of all it depends on."""
    file = None
    with suppress(RuntimeError, OSError, ValueError):  # no folder, no file, or a damaged one
        file = Path(FunctionCache(kept).cache_path, name)
        return checked(file.read_bytes())
    code = compiled()
    if file:
        with suppress(OSError):
            file.write_bytes(with_checksum(code))  # whoever reads half of it compiles too
    return code


def keep_on_disk(dispatcher: Any, function: Callable[..., Any]) -> None:
    """In place of Numba's `cache=True`, which fails the call if it cannot read or write."""
    try:
        dispatcher._cache = _KernelCache(function)
    except RuntimeError:
        log.warning(
            "No cache folder can be written, so each process compiles %s again. Set"
            " NUMBA_CACHE_DIR to a folder that can.",
            function.__name__,
        )


class _CheckedFiles:
    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def save(self, key: Any, data: Any) -> None:
        self._files.save(key, with_checksum(dumps((key, data))))

    def load(self, key: Any) -> Any:
        if (stored := self._files.load(key)) is None:
            return None
        # Numba writes the index first. If the disk then fills, it names an older kernel's file.
        saved_key, data = pickle.loads(checked(stored))
        return data if saved_key == key else None


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: _CheckedFiles = _CheckedFiles(self._cache_file)
        self._lock_name = f"{function.__name__}.lock"
        self._lock: IO[bytes] | None = None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """A server and its process for studies start together, and only one of them compiles."""
        found = self._loaded(sig, target_context)
        if found is None and self._locked_after_a_wait():
            found = self._loaded(sig, target_context)
        if found is not None:
            self._unlock()
        return found

    def _locked_after_a_wait(self) -> bool:
        """The lock is held until the kernel is saved, or the process ends."""
        has_waited, deadline_s = False, time.monotonic() + LONGEST_COMPILATION_S
        with suppress(OSError):
            path = Path(self.cache_path, self._lock_name)
            self._lock = self._lock or path.open("ab")
            while time.monotonic() < deadline_s:
                with suppress(BlockingIOError):
                    fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                has_waited = True
                time.sleep(0.05)
        return has_waited

    def _unlock(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def _loaded(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception as error:  # a damaged pickle can raise any
            log.warning("A kernel in %s is unreadable (%r); compiling it.", self.cache_path, error)
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception as error:  # saving reads the index too
            log.warning("A kernel could not be kept in %s (%r).", self.cache_path, error)
        finally:
            self._unlock()
