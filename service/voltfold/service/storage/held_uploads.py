"""Refused uploads that are kept for a while, so that they need not be sent again."""

import secrets
import tempfile
import threading
import time
from typing import IO

from voltfold.service.errors import NotFoundError

MOST_HELD, HELD_S = 4, 3600.0


class HeldUploads:
    """In this process's unnamed temporary files, so nothing outlives it or enters the data."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[float, IO[bytes]]] = {}  # the oldest first
        self._lock = threading.Lock()

    def hold(self, content: bytes) -> str | None:
        """Its id, or None if there is no room for it."""
        id, file = secrets.token_hex(8), None
        try:
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it outlives this call
            is_whole = file.write(content) == len(content)
        except OSError:
            is_whole = False
        if not (file and is_whole):
            if file:
                file.close()
            return None
        with self._lock:
            self._files[id] = time.monotonic(), file
            self._prune(MOST_HELD)
        return id

    def get(self, id: str) -> bytes:
        with self._lock:
            self._prune(MOST_HELD)
            if id not in self._files:
                raise NotFoundError("held", "that upload is no longer held; send the file again.")
            file = self._files[id][1]
            file.seek(0)
            return file.read()

    def close(self) -> None:
        with self._lock:
            self._prune(0)

    def _prune(self, most: int) -> None:
        for id, (since_s, file) in list(self._files.items()):
            if len(self._files) > most or time.monotonic() - since_s > HELD_S:
                del self._files[id]
                file.close()
