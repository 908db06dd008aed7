"""Finds an unstable mode of a large system, or rules one out, by rational Krylov filtering.

Each round is shift-and-invert Arnoldi at a pole p in the right half-plane. The Cayley transform
(A + conj p)(A - p)^-1 shrinks each stable mode of a random vector, and no unstable one, so if the
vector vanishes, the system is stable. Otherwise the next pole mirrors the Ritz value that dominates
it, which removes that mode or, if it is unstable, isolates it.

ARPACK's `eigs` on the Cayley transform does not converge on lightly damped machines, whose
eigenvalues crowd on the unit circle.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.analysis.sparse_system import SparseSystem
from voltfold.grid_cases.arrays import Complexes

# The vector holds less than this of a given mode with a chance of this squared.
NOTHING_LEFT = 1e-6
FIRST_POLE_PER_S = 10.0
STEPS, MOST_POLES = 30, 150  # a pole's factorisation costs about as much as its steps
EXACT = 1e-9  # an eigenvalue's error, as a share of its size or of 1 per second


class Mode(NamedTuple):
    value: complex
    left: Complexes
    right: Complexes


class UndecidedError(Exception):
    """Too many modes neither decay nor grow to speak of. `value` is near one of them."""

    def __init__(self, value: complex) -> None:
        super().__init__(value)
        self.value = value


def growing_mode(system: SparseSystem, neutral_per_s: float) -> Mode | None:
    """A mode that grows faster than `neutral_per_s`, and at least half as fast as any other."""
    mode = _any_beyond(system, neutral_per_s)
    with suppress(UndecidedError):
        while mode and (faster := _any_beyond(system, 2 * mode.value.real)):
            mode = faster
    return mode


def _any_beyond(system: SparseSystem, neutral_per_s: float) -> Mode | None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal(2 * system.states).view(complex) / np.sqrt(2)
    log_size, pole = float(np.log(np.linalg.norm(x))), complex(FIRST_POLE_PER_S)
    for _ in range(MOST_POLES):
        solve = system.resolvent(neutral_per_s + pole)
        basis, hessenberg = _arnoldi(solve, x / np.linalg.norm(x))
        steps, parts = hessenberg.shape[1], np.eye(len(basis), 1, dtype=complex)[:, 0]
        for _ in range(steps):  # the filter is 1 + 2 Re p (A - p)^-1
            parts += 2 * pole.real * (hessenberg @ parts[:steps])
            if (size := np.linalg.norm(parts)) == 0:
                return None
            parts, log_size = parts / size, log_size + float(np.log(size))
        if log_size < np.log(NOTHING_LEFT):
            return None
        x = parts @ basis
        inverses, vectors = np.linalg.eig(hessenberg[:steps])
        values = pole + 1 / inverses
        errors = np.abs(hessenberg[-1, -1] * vectors[-1] / inverses**2)
        exact = errors < EXACT * np.maximum(np.abs(values), 1)
        if (found := exact & (values.real > 0)).any():
            worst = np.where(found, values.real, 0).argmax()
            return mode_at(system, neutral_per_s + values[worst], x)
        largest = np.abs(np.linalg.lstsq(vectors, parts[:steps])[0]).argmax()
        # A little aside, so that the pole is never an eigenvalue itself.
        distance = 1.01 * np.hypot(values[largest].real, errors[largest]) + EXACT
        pole = complex(distance, values[largest].imag)
    raise UndecidedError(pole)


def _arnoldi(solve: Callable[[Complexes], Complexes], x: Complexes) -> tuple[Complexes, Complexes]:
    """Orthonormal rows that span x and its images under `solve`, and `solve` in that basis."""
    basis = np.zeros((STEPS + 1, len(x)), dtype=complex)
    hessenberg = np.zeros((STEPS + 1, STEPS), dtype=complex)
    basis[0] = x
    for step in range(STEPS):
        image, known = solve(basis[step]), basis[: step + 1]
        whole = np.linalg.norm(image)
        for _ in range(2):  # Gram-Schmidt, with reorthogonalisation
            shares = (known @ image.conj()).conj()
            image = image - shares @ known
            hessenberg[: step + 1, step] += shares
        if (remainder := np.linalg.norm(image)) < 1e-14 * whole:  # an invariant subspace
            return basis[: step + 2], hessenberg[: step + 2, : step + 1]
        hessenberg[step + 1, step], basis[step + 1] = remainder, image / remainder
    return basis, hessenberg


def mode_at(system: SparseSystem, value: complex, x: Complexes) -> Mode:
    """Its vectors, by inverse iteration."""
    solve, left, right = system.resolvent(value + EXACT * max(abs(value), 1)), x, x
    for _ in range(3):
        left, right = solve(left / np.abs(left).max(), "H"), solve(right / np.abs(right).max())
    return Mode(value, left, right)
