"""Large arrays on the memory of earlier ones that nobody holds any more.

The system hands out a large array as fresh pages, and clearing those can take as long as the
rollouts that fill them.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SMALLEST_BYTES = 2**20  # below this, the allocator reuses memory by itself
MOST_IDLE_BYTES = 2**28
MOST_OVERSIZE = 4  # of a block, beside the array on it

# The latest comes last. No lock: an array may be freed in any thread, and within these functions.
_idle: deque[NDArray[np.uint8]] = deque()


def recycled_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if not SMALLEST_BYTES <= size <= MOST_IDLE_BYTES:
        return np.empty(shape, dtype)
    block = _block_for(size)
    # Through a memoryview, so that every view refers to this array and not to the block.
    array = np.frombuffer(block.data, dtype, count)
    weakref.finalize(array, _keep, block).atexit = False
    return array.reshape(shape)


def release_idle() -> None:
    _idle.clear()


def _block_for(size: int) -> NDArray[np.uint8]:
    with suppress(IndexError):  # another thread took the last
        for _ in range(len(_idle)):
            block = _idle.pop()
            if size <= len(block) <= MOST_OVERSIZE * size:
                return block
            _idle.appendleft(block)
    return np.empty(size, np.uint8)


def _keep(block: NDArray[np.uint8]) -> None:
    _idle.append(block)
    with suppress(IndexError):
        while sum(map(len, _idle.copy())) > MOST_IDLE_BYTES:
            _idle.popleft()
