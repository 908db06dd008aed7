"""A linear system whose matrix of rates is dense, kept as the sparse parts that it is made of."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from voltfold.grid_cases.arrays import Complexes, Reals

PADE_POLES = 6  # more would lose digits to rounding in the partial fractions
STEP_ERROR = 1e-8  # as a share of the state
MOST_HALVINGS = 8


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

    def resolvent(self, shift: complex) -> Callable[..., Complexes]:
        """b to (A - shift)^-1 b; with "H" as a second argument, the conjugate transpose's."""
        shifted = self.own - complex(shift) * sparse.eye_array(self.states)
        blocks = [[shifted, self.coupling], [-self.drive, self.equations]]
        factors = splu(sparse.block_array(blocks, format="csc"))

        def solve(b: Complexes, form: str = "N") -> Complexes:
            padded = np.zeros((factors.shape[0], *b.shape[1:]), dtype=complex, order="F")
            padded[: self.states] = b
            return np.asarray(factors.solve(padded, form)[: self.states])

        return solve

    def course(self, x: Reals, step_s: float) -> Iterator[Reals]:
        """x, and then x after each further step, without end."""
        probe = x.sum(axis=1, keepdims=True)
        count, advance = 1, self._advance(step_s)
        for _ in range(MOST_HALVINGS):
            finer = self._advance(step_s / count / 2)
            error = np.abs(advance(probe) - finer(finer(probe))).max()
            if error <= STEP_ERROR * np.abs(probe).max():
                break
            count, advance = 2 * count, finer
        while True:
            yield x
            for _ in range(count):
                x = advance(x)

    def _advance(self, step_s: float) -> Callable[[Reals], Reals]:
        """exp(A step) by a Padé approximant that also damps stiff modes, in partial fractions."""
        above, below = _pade(PADE_POLES - 1, 1), _pade(PADE_POLES, -1)
        poles = np.roots(below)
        weights = np.polyval(above, poles) / np.polyval(np.polyder(below), poles)
        terms = [
            (2 * weight / step_s, self.resolvent(pole / step_s))
            for weight, pole in zip(weights, poles, strict=True)
            if pole.imag > 0
        ]
        return lambda x: np.asarray(sum((weight * solve(x)).real for weight, solve in terms))

    @cached_property
    def factors(self) -> SuperLU:
        return splu(self.equations)


def _pade(degree: int, sign: int) -> list[float]:
    """The numerator's or denominator's coefficients, the highest first."""
    both = 2 * PADE_POLES - 1
    return [sign**k * math.comb(degree, k) / math.perm(both, k) for k in range(degree, -1, -1)]
