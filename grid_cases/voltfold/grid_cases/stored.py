"""The base of every document that is written to disk: JSON with a format version and a checksum."""

import errno
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, ValidationError

from voltfold.grid_cases.strict import Strict

# These say something about one file. Others, such as too many open files, are the machine's.
_FAULTS_OF_A_FILE = (errno.EACCES, errno.EIO, errno.EISDIR, errno.ELOOP, errno.ENOTDIR)


class UnreadableError(Exception):
    """A stored file is damaged, or was written by a later release."""


class NewerFormatError(UnreadableError):
    """The file is sound for all that this release knows, so it must be left as it is."""


class _Header(BaseModel):
    format_version: Annotated[int, Field(ge=1, strict=True)]
    sha256: str | None = None


class Stored(Strict):
    """A kind whose format changes raises its default `format_version`, and migrates in `read`."""

    format_version: int = 1

    def dump(self, indent: int | None = None) -> bytes:
        return with_checksum(self.model_dump_json(indent=indent).encode())

    @classmethod
    def load(cls, folder: Path, name: str) -> Self:
        return cls.read(read_file(folder, name), f"its {name}")

    @classmethod
    def read(cls, content: bytes, what: str = "it") -> Self:
        """A document without a checksum is taken at its word, so that one can be mended by hand."""
        newest = cls.model_fields["format_version"].default
        try:
            header = _Header.model_validate_json(content)
            if header.format_version > newest:
                raise NewerFormatError(
                    f"{what} has format version {header.format_version} and this release reads up"
                    f" to {newest}; upgrade Voltfold"
                )
            if header.sha256 is not None:
                content = b"{" + content.strip().partition(b",")[2]
                if digest(content) != header.sha256:
                    raise UnreadableError(f"{what} is damaged (it does not match its checksum)")
            return cls.model_validate_json(content)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the document"
            raise UnreadableError(f"{what} is damaged ({where}: {first['msg']})") from None


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def with_checksum(document: bytes) -> bytes:
    """The JSON object with its own digest as a first field: a changed digit is valid JSON too."""
    return b'{"sha256":"%b",%b' % (digest(document).encode(), document[1:])


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnreadableError(otherwise)


def read_file(folder: Path, name: str) -> bytes:
    with opening(name):
        return (folder / name).read_bytes()


@contextmanager
def opening(name: str) -> Iterator[None]:
    """A file that should be there and cannot be read counts as damaged."""
    try:
        yield
    except FileNotFoundError:
        raise UnreadableError(f"its {name} is missing") from None
    except OSError as error:
        if error.errno not in _FAULTS_OF_A_FILE:
            raise
        raise UnreadableError(f"its {name} cannot be opened ({error.strerror})") from None


@contextmanager
def reading(item: str, way_out: str = "Restore it from a backup, or delete it.") -> Iterator[None]:
    """Makes a file's fault into a sentence about the item that the user knows."""
    try:
        yield
    except NewerFormatError as error:
        raise NewerFormatError(f"{item} cannot be read: {error}.") from None
    except UnreadableError as error:
        raise UnreadableError(f"{item} cannot be read: {error}. {way_out}") from None


@contextmanager
def unless_damaged() -> Iterator[None]:
    """For work that may pass over or replace what is damaged, but never what is newer."""
    try:
        yield
    except NewerFormatError:
        raise
    except UnreadableError:
        pass
