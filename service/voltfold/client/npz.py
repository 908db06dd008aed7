"""Reads the server's npz reply as it arrives, straight into its arrays.

Each byte is copied once, and summed while it is in the cache. `np.load` needs the whole file first,
copies it twice more, and uses a slower checksum.
"""

import io
import struct
from collections.abc import Iterable
from functools import lru_cache
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

Arrays = dict[str, NDArray[Any]]

# The zip records after their signatures, as the server writes them: not compressed, each checksum
# after its data, and no extra fields but those of ZIP64.
_MEMBER = struct.Struct("<22xHH")  # lengths of the name and the extra field
_DESCRIPTOR = struct.Struct("<4xI8x")  # checksum
_DESCRIPTOR_64 = struct.Struct("<4xI16x")
_LISTING = struct.Struct("<12xI8xHH14x")  # checksum, lengths of the name and the extra field
_END_64_BYTES = 72  # with its locator
_END = struct.Struct("<6xH10x")  # members
_NPY_START = struct.Struct("<8xH")  # length of the rest of the header


class DamagedError(Exception):
    pass


class _Stream:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def take(self, size: int) -> bytes:
        taken = b""
        while len(taken) < size:
            taken += self._some(size - len(taken))
        return taken

    def unpack(self, record: struct.Struct) -> tuple[int, ...]:
        return record.unpack(self.take(record.size))

    def fill(self, target: memoryview, checksum: int) -> int:
        while target:
            piece = self._some(len(target))
            target[: len(piece)] = piece
            target, checksum = target[len(piece) :], crc32(piece, checksum)
        return checksum

    def is_over(self) -> bool:
        return not self._rest and next(self._chunks, None) is None

    def _some(self, most: int) -> memoryview:
        rest = self._rest or memoryview(next(self._chunks, b""))
        if not rest:
            raise DamagedError("it ends early")
        self._rest = rest[most:]
        return rest[:most]


def read_npz(chunks: Iterable[bytes]) -> Arrays:
    """All the arrays, whole and under their right names, or `DamagedError`."""
    stream, arrays, found, listed = _Stream(chunks), Arrays(), [], []
    while (signature := stream.take(4)) == b"PK\3\4":
        name_size, extra_size = stream.unpack(_MEMBER)
        name = stream.take(name_size + extra_size)[:name_size]
        array, checksum = _array(stream)
        if stream.unpack(_DESCRIPTOR_64 if extra_size else _DESCRIPTOR) != (checksum,):
            raise DamagedError(f"the checksum of {name[:40]!r} is wrong")
        arrays[name.decode(errors="replace").removesuffix(".npy")] = array
        found.append((name, checksum))
    while signature == b"PK\1\2":
        checksum, name_size, extra_size = stream.unpack(_LISTING)
        listed.append((stream.take(name_size + extra_size)[:name_size], checksum))
        signature = stream.take(4)
    if signature == b"PK\6\6":
        signature = stream.take(_END_64_BYTES + 4)[-4:]
    ends_well = signature == b"PK\5\6" and stream.unpack(_END) == (len(found),)
    if not (ends_well and listed == found and stream.is_over()):
        raise DamagedError("it is not a whole npz file")
    return arrays


def _array(stream: _Stream) -> tuple[NDArray[Any], int]:
    header = stream.take(_NPY_START.size)
    header += stream.take(*_NPY_START.unpack(header))
    try:
        array = np.empty(*_layout(header))
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise DamagedError("an array's header cannot be read") from None
    return array, stream.fill(array.reshape(-1).view(np.uint8).data, crc32(header))


@lru_cache(maxsize=1024)
def _layout(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Parsing a dozen headers would take longer than a small rollout does."""
    file = io.BytesIO(header)
    npy.read_magic(file)
    shape, by_columns, dtype = npy.read_array_header_1_0(file)
    if by_columns or dtype.hasobject:
        raise ValueError("not a plain array")
    return shape, dtype
