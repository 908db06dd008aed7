"""Where a sparse admittance matrix may have entries."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from voltfold.grid_cases.arrays import Complexes, Indices


@dataclass(frozen=True)
class Pattern:
    """Symmetric, with a full diagonal, sorted by row and then column.

    A matrix is a pattern and one value per entry. Switching changes only the values, so all
    outages of a grid share one pattern, and with it one elimination order.
    """

    size: int
    packed_keys: bytes  # row * size + column; bytes make the pattern hashable by value

    @classmethod
    def covering(cls, size: int, rows: Indices, cols: Indices) -> "Pattern":
        keys = [rows * size + cols, cols * size + rows, np.arange(size) * (size + 1)]
        return cls(size, np.unique(np.concatenate(keys)).astype(np.int64).tobytes())

    @cached_property
    def keys(self) -> Indices:
        return np.frombuffer(self.packed_keys, dtype=np.int64)

    @cached_property
    def rows(self) -> Indices:
        return self.keys // self.size

    @cached_property
    def cols(self) -> Indices:
        return self.keys % self.size

    @cached_property
    def row_starts(self) -> Indices:
        return np.searchsorted(self.rows, np.arange(self.size + 1))

    def slots(self, rows: Indices, cols: Indices) -> Indices:
        """Where these entries, which must be in the pattern, stand among the values."""
        return np.searchsorted(self.keys, rows * self.size + cols)

    def including(self, rows: Indices, cols: Indices) -> "Pattern":
        slots = np.minimum(self.slots(rows, cols), len(self.keys) - 1)
        if np.array_equal(self.keys[slots], rows * self.size + cols):
            return self
        return Pattern.covering(self.size, np.r_[self.rows, rows], np.r_[self.cols, cols])

    def gather(self, rows: Indices, cols: Indices, entries: Complexes) -> Complexes:
        """The values of the matrix that has these entries. Repeated ones add up."""
        values = np.zeros(len(self.keys), dtype=complex)
        np.add.at(values, self.slots(rows, cols), entries)
        return values

    def matrix(self, values: Complexes) -> csr_array:
        return csr_array((values, self.cols, self.row_starts), shape=(self.size, self.size))
