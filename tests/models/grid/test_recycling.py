"""Memory is used again only once nothing refers to it."""

from collections import deque

import numpy as np
import pytest

from voltfold.models.grid.simulation import recycling
from voltfold.models.grid.simulation.recycling import recycled_empty

SHAPE = 4, 256, 64  # 1 MiB


@pytest.fixture(autouse=True)
def _none_idle(monkeypatch):
    monkeypatch.setattr(recycling, "_idle", deque())


@pytest.mark.parametrize(
    "part_of", [lambda a: a[1:, 0].real, lambda a: a.ravel().view(np.uint8).data[8:], memoryview]
)
def test_any_view_keeps_its_memory(part_of):
    first = recycled_empty(SHAPE, complex)
    address, part = first.ctypes.data, part_of(first)
    del first
    second = recycled_empty(SHAPE, complex)
    assert second.ctypes.data != address
    del part
    assert len(recycling._idle) == 1
    assert recycled_empty((2**17,), float).ctypes.data == address


def test_idle_memory_is_bounded_and_no_block_is_too_small(monkeypatch):
    monkeypatch.setattr(recycling, "MOST_IDLE_BYTES", 3 * 2**20)
    arrays = [recycled_empty(SHAPE, complex) for _ in range(5)]
    arrays.clear()
    assert len(recycling._idle) == 3
    larger = recycled_empty((5, *SHAPE[1:]), complex)
    assert (larger.shape, larger.flags.writeable, len(recycling._idle)) == ((5, 256, 64), True, 3)
