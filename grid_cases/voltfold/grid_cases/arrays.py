"""Short names for NumPy array types. Shapes are given where the arrays are declared."""

from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Reals = NDArray[np.float64]
Complexes = NDArray[np.complex128]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
_Number = TypeVar("_Number", np.float64, np.complex128)


def from_parts(re: ArrayLike, im: ArrayLike) -> Complexes:
    return np.asarray(np.asarray(re, dtype=float) + 1j * np.asarray(im, dtype=float))


def or_zero(values: NDArray[_Number]) -> NDArray[_Number]:
    """With 0 for NaN. `nan_to_num` would keep the other part of such a number."""
    filled = np.array(values)
    filled[np.isnan(values)] = 0
    return filled
