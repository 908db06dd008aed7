"""Writes an npz file front to back, straight from the arrays' memory.

`zipfile` takes longer over a small reply than the rollout does, and its checksum is slow.
"""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray
from zlib_ng.zlib_ng import crc32

Piece = bytes | memoryview  # a view points into an array
Pieces = list[Piece]  # of a file, in order

# The zip records, without the 64-bit extensions: the limits keep a reply far below 4 GiB.
# Needs version 2.0; UTF-8 names, checksum and sizes after the data; not compressed; 1980-01-01.
_KIND = struct.pack("<5H", 20, 0x808, 0, 0, 0x21)
_BEFORE_DATA = struct.Struct("<4s10s12xH2x")
_AFTER_DATA = struct.Struct("<4s3I")
_DIRECTORY_ENTRY = struct.Struct("<4sH10s3IH12xI")
_DIRECTORY_END = struct.Struct("<4s4x2H2I2x")


class NpzWriter:
    """Each method gives the next bytes of the file."""

    def __init__(self) -> None:
        self._directory: list[bytes] = []
        self._name, self._offset, self._size, self._crc = b"", 0, 0, 0

    def begin(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
        opening, self._name, self._size, self._crc = _opening(name, dtype, shape)
        return opening

    def rows(self, array: NDArray[Any]) -> Piece:
        is_small = array.nbytes < 4096  # and so is quicker to copy than to view
        data = array.tobytes() if is_small else array.ravel().view(np.uint8).data
        self._size, self._crc = self._size + len(data), crc32(data, self._crc)
        return data

    def end(self) -> bytes:
        name, crc, size = self._name, self._crc, self._size
        entry = _DIRECTORY_ENTRY.pack(
            b"PK\1\2", 20, _KIND, crc, size, size, len(name), self._offset
        )
        self._directory.append(entry + name)
        self._offset += _BEFORE_DATA.size + len(name) + size + _AFTER_DATA.size
        return _AFTER_DATA.pack(b"PK\7\10", crc, size, size)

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
        return entries + _DIRECTORY_END.pack(b"PK\5\6", count, count, len(entries), self._offset)


def zipped(arrays: Mapping[str, Any]) -> Pieces:
    writer = NpzWriter()
    pieces = [piece for name, values in arrays.items() for piece in writer.array(name, values)]
    return [*pieces, writer.close()]


@lru_cache(maxsize=1024)
def _opening(
    name: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> tuple[bytes, bytes, int, int]:
    """A member up to its array's data; its file name; its size and checksum so far."""
    file, file_name = io.BytesIO(), f"{name}.npy".encode()
    facts = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, facts)
    header, before = file.getvalue(), _BEFORE_DATA.pack(b"PK\3\4", _KIND, len(file_name))
    return before + file_name + header, file_name, len(header), crc32(header)
