"""A linear system whose matrix of rates is dense, kept as the sparse parts that it is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, SuperLU

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.sparse_lu import lu_factors


@dataclass(frozen=True, eq=False)
class SparseSystem:
    """dx/dt = `own` x + `coupling` y, where `equations` y = `drive` x. In short, dx/dt = A x."""

    own: sparse.csr_array
    coupling: sparse.csr_array
    equations: sparse.csc_array
    drive: sparse.csr_array

    @property
    def states(self) -> int:
        return int(self.own.shape[0])

    def response(self, x: Reals) -> Reals:
        """y, for x of (state,) or (state, case)."""
        return np.asarray(self.factors.solve(self.drive @ x))

    def rates(self, x: Reals) -> Reals:
        return np.asarray(self.own @ x + self.coupling @ self.response(x))

    def operator(self) -> LinearOperator:
        def transposed(x: Reals) -> Reals:
            y = self.factors.solve(self.coupling.T @ x, "T")
            return np.asarray(self.own.T @ x + self.drive.T @ y)

        shape = self.states, self.states
        return LinearOperator(shape, self.rates, transposed, self.rates, float, transposed)

    def resolvent(self, shift: complex) -> Callable[..., Complexes]:
        """b to (A - shift)^-1 b; with "H" as a second argument, the conjugate transpose's."""
        shifted = self.own - complex(shift) * sparse.eye_array(self.states)
        blocks = [[shifted, self.coupling], [-self.drive, self.equations]]
        factors = lu_factors(sparse.block_array(blocks, format="csc"))

        def solve(b: Complexes, form: str = "N") -> Complexes:
            padded = np.zeros((factors.shape[0], *b.shape[1:]), dtype=complex, order="F")
            padded[: self.states] = b
            return np.asarray(factors.solve(padded, form)[: self.states])

        return solve

    @cached_property
    def factors(self) -> SuperLU:
        return lu_factors(self.equations)
