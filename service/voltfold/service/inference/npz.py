"""Writes an npz file front to back, straight from the arrays' memory.

`zipfile` takes longer over a small reply than the rollout does, and its checksum is slow.
"""

import io
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray
from zlib_ng.zlib_ng import crc32, crc32_combine

Piece = bytes | memoryview  # a view points into an array
Pieces = list[Piece]  # of a file, in order

# The zip records. Their 64-bit extensions (ZIP64) are written only where a number needs them.
ZIP64_FROM_BYTES = 2**31  # some readers take the 32 bits for signed
_SEE_ZIP64 = 2**32 - 1
# Needs version 2.0 or 4.5; UTF-8 names, checksum and sizes after the data; stored; 1980-01-01.
_KIND, _KIND_64 = (struct.pack("<5H", version, 0x808, 0, 0, 0x21) for version in (20, 45))
_BEFORE_DATA = struct.Struct("<4s10s4x2I2H")
_SIZES_FOLLOW_64 = struct.pack("<2H16x", 1, 16)
_AFTER_DATA, _AFTER_DATA_64 = struct.Struct("<4s3I"), struct.Struct("<4sI2Q")
_DIRECTORY_ENTRY, _ENTRY_64 = struct.Struct("<4sH10s3I2H10xI"), struct.Struct("<2H3Q")
_DIRECTORY_END = struct.Struct("<4s4x2H2I2x")
_DIRECTORY_END_64 = struct.Struct("<4sQ2H8x4Q4s4xQI")  # with its locator


class Summed(NamedTuple):
    """Rows with their checksum, which any thread can take while they are in its cache."""

    data: Piece
    crc: int

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        return cls(data := _bytes_of(array), crc32(data))


class NpzWriter:
    """Each method gives the next bytes of the file."""

    def __init__(self) -> None:
        self._directory: list[bytes] = []
        self._name, self._offset, self._size, self._crc = b"", 0, 0, 0
        self._is_large, self._before_bytes = False, 0

    def begin(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
        self._is_large = dtype.itemsize * math.prod(shape) >= ZIP64_FROM_BYTES
        opening, self._name, self._size, self._crc = _opening(name, dtype, shape, self._is_large)
        self._before_bytes = len(opening) - self._size
        return opening

    def rows(self, array: NDArray[Any]) -> Piece:
        data = _bytes_of(array)
        self._size, self._crc = self._size + len(data), crc32(data, self._crc)
        return data

    def summed_rows(self, rows: Summed) -> Piece:
        size = len(rows.data)
        self._size, self._crc = self._size + size, crc32_combine(self._crc, rows.crc, size)
        return rows.data

    def end(self) -> bytes:
        name, crc, size, offset = self._name, self._crc, self._size, self._offset
        after = (_AFTER_DATA_64 if self._is_large else _AFTER_DATA).pack(
            b"PK\7\10", crc, size, size
        )
        self._offset += self._before_bytes + size + len(after)
        kind, extra = _KIND, b""
        if self._is_large or offset >= ZIP64_FROM_BYTES:
            kind, extra = _KIND_64, _ENTRY_64.pack(1, 24, size, size, offset)
            size = offset = _SEE_ZIP64
        entry = _DIRECTORY_ENTRY.pack(
            b"PK\1\2", kind[0], kind, crc, size, size, len(name), len(extra), offset
        )
        self._directory.append(entry + name + extra)
        return after

    def array(self, name: str, values: ArrayLike) -> Pieces:
        array = np.asarray(values)
        return [self.begin(name, array.dtype, array.shape), self.rows(array), self.end()]

    def stacked(self, name: str, parts: Sequence[NDArray[Any]]) -> Iterator[Piece]:
        """One array of all the parts' rows. Text is padded to the longest, a part at a time."""
        dtype = max((part.dtype for part in parts), key=lambda dtype: dtype.itemsize)
        yield self.begin(name, dtype, (sum(map(len, parts)), *parts[0].shape[1:]))
        for part in parts:
            yield self.rows(part.astype(dtype, copy=False))
        yield self.end()

    def close(self) -> bytes:
        """No reader takes a file without this, so one that is cut short never passes for whole."""
        entries, count = b"".join(self._directory), len(self._directory)
        size, offset = len(entries), self._offset
        if offset >= ZIP64_FROM_BYTES:
            entries += _DIRECTORY_END_64.pack(
                b"PK\6\6", 44, 45, 45, count, count, size, offset, b"PK\6\7", offset + size, 1
            )
            offset = _SEE_ZIP64
        return entries + _DIRECTORY_END.pack(b"PK\5\6", count, count, size, offset)


def zipped(arrays: Mapping[str, Any]) -> Pieces:
    writer = NpzWriter()
    pieces = [piece for name, values in arrays.items() for piece in writer.array(name, values)]
    return [*pieces, writer.close()]


def _bytes_of(array: NDArray[Any]) -> Piece:
    is_small = array.nbytes < 4096  # and so is quicker to copy than to view
    return array.tobytes() if is_small else array.ravel().view(np.uint8).data


@lru_cache(maxsize=1024)
def _opening(
    name: str, dtype: np.dtype[Any], shape: tuple[int, ...], is_large: bool
) -> tuple[bytes, bytes, int, int]:
    """A member up to its array's data; its file name; its size and checksum so far."""
    file, file_name = io.BytesIO(), f"{name}.npy".encode()
    facts = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, facts)
    kind, size, extra = (_KIND_64, _SEE_ZIP64, _SIZES_FOLLOW_64) if is_large else (_KIND, 0, b"")
    before = _BEFORE_DATA.pack(b"PK\3\4", kind, size, size, len(file_name), len(extra))
    header = file.getvalue()
    return before + file_name + extra + header, file_name, len(header), crc32(header)
