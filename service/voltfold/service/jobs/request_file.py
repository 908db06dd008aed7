"""Keeps a long request out of the record of its job or schedule, which is read every second."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from pydantic_core import from_json, to_json

from voltfold.grid_cases.stored import UnreadableError, digest, opening
from voltfold.service.jobs.records import Document

LONGEST_FIELD_BYTES = 2**12
_BLOCK_BYTES = 2**20


class Split(NamedTuple):
    brief: Document
    """A long field is `{"left_out": its number of entries}`, which no kind of job takes."""
    content: bytes | None
    """Of the whole request's file. None if nothing is left out."""

    @classmethod
    def of(cls, request: Document) -> Self:
        long: Document = {
            name: {"left_out": len(value)}
            for name, value in request.items()
            if isinstance(value, list | dict) and len(to_json(value)) > LONGEST_FIELD_BYTES
        }
        return cls(request | long, to_json(request) if long else None)

    @property
    def digest(self) -> str | None:
        return None if self.content is None else digest(self.content)


class RequestFile(NamedTuple):
    path: Path
    digest: str

    def check(self) -> None:
        self._opened().close()

    def load(self) -> Document:
        with self._opened() as file:
            return dict(from_json(file.read()))

    def blocks(self) -> Iterator[bytes]:
        """Raises now if it is damaged, and not once they are on their way."""
        return _blocks(self._opened())

    def _opened(self) -> BinaryIO:
        with opening(self.path.name):
            file = self.path.open("rb")
            try:
                if hashlib.file_digest(file, "sha256").hexdigest() != self.digest:
                    raise UnreadableError(
                        f"its {self.path.name} is damaged (it does not match its checksum)"
                    )
            except BaseException:
                file.close()
                raise
        file.seek(0)
        return file


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while block := file.read(_BLOCK_BYTES):
            yield block
