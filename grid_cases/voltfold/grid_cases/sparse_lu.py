"""Sparse LU factors of a network's matrices."""

from scipy.sparse import csc_array
from scipy.sparse.linalg import SuperLU, splu


def lu_factors(matrix: csc_array) -> SuperLU:
    """Raises RuntimeError if it is singular.

    A grid's factors have next to no dense blocks, so SuperLU's search for them only costs time.
    """
    return splu(matrix, relax=1, panel_size=1)
