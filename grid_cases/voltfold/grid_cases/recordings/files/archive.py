"""The files of a zip or a folder. Nothing is unpacked to disk: names are only ever labels."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import ArchiveLimits
from voltfold.grid_cases.text import decoded, storable

WHAT_IS_READ = (
    "Runs are read from a zip or folder of CSV or COMTRADE files with events.json, from one such"
    " file with `events` beside it, or from an npz."
)
ENCRYPTED, UTF8_NAME = 0x1, 0x800  # an entry's flags


@dataclass(frozen=True)
class Entry:
    path: PurePosixPath
    size_bytes: int
    read: Callable[[], bytes]

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


def entries_of(source: Path | bytes, limits: ArchiveLimits, lone: str | None = None) -> list[Entry]:
    """By name, without the hidden files that operating systems and editors leave behind.

    `lone` is the name for a file that is no zip, if such a one is to be taken.
    """
    if isinstance(source, Path) and source.is_dir():
        return _bounded(_in_folder(source), limits)
    if isinstance(source, Path):
        limits.unpacked_bytes.check(source.stat().st_size, "file")
        source = source.read_bytes()
    if lone is not None and (content := source) and not content.startswith(b"PK"):
        return [Entry(PurePosixPath(lone), len(content), lambda: content)]
    # Opening a zip lists all its entries, each of which has this mark; litter may double them.
    if source.count(b"PK\x01\x02") > 4 * limits.files.most:
        raise limits.files.refusal("file")
    try:
        archive = zipfile.ZipFile(io.BytesIO(source))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        kind = "a damaged or incomplete zip" if source.startswith(b"PK") else "not a zip or an npz"
        raise InputError("file", f"is {kind if source else 'empty'}. {WHAT_IS_READ}") from None
    entries = (
        Entry(PurePosixPath(name), info.file_size, partial(_unpack, archive, info))
        for info in archive.infolist()
        if not (name := _name_of(info)).endswith("/")
    )
    return _bounded(entries, limits)


def _name_of(info: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and Windows the DOS code page and backslashes."""
    name = info.filename
    if not info.flag_bits & UTF8_NAME:
        name = decoded(info.orig_filename.encode("cp437"), "cp437")
    return name.replace("\\", "/")


def _in_folder(folder: Path) -> Iterator[Entry]:
    for path in folder.rglob("*"):
        if path.is_file():
            name = PurePosixPath(storable(path.relative_to(folder).as_posix()))
            yield Entry(name, path.stat().st_size, path.read_bytes)


def _bounded(entries: Iterable[Entry], limits: ArchiveLimits) -> list[Entry]:
    found = list(islice(filter(_is_content, entries), limits.files.most + 1))
    if len(found) > limits.files.most:
        raise limits.files.refusal("file")
    limits.unpacked_bytes.check(sum(entry.size_bytes for entry in found), "file")
    return sorted(found, key=lambda entry: entry.path)


def _is_content(entry: Entry) -> bool:
    return not any(
        part == "__MACOSX" or (part != ".." and part.startswith((".", "~$")))
        for part in entry.path.parts
    )


def _unpack(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    name = _name_of(info)
    if info.flag_bits & ENCRYPTED:
        raise InputError(name, "is protected by a password; zip the runs without one.")
    # The bzip2 and LZMA readers take no bound on their output, and an entry can misstate its size.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(name, "is not compressed by Deflate, the usual method; zip it again.")
    try:
        with archive.open(info) as file:
            return file.read(info.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError):
        raise InputError(name, "is damaged in the zip; zip the runs again.") from None
