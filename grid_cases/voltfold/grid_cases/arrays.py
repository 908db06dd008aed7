"""Short names for NumPy array types. Shapes are given where the arrays are declared."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Reals = NDArray[np.float64]
Complexes = NDArray[np.complex128]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]


def from_parts(re: ArrayLike, im: ArrayLike) -> Complexes:
    return np.asarray(np.asarray(re, dtype=float) + 1j * np.asarray(im, dtype=float))
