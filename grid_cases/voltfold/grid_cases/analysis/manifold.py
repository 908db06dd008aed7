"""Moves voltages along, and onto, the set on which every load's power equation holds.

Distances are Euclidean in the real and imaginary parts, and slacks stay where they are. This is
the sparse counterpart of the orthogonal projection, so that it works on grids of any size.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_jacobian, generation_pu

FORCING_STEPS = 12  # of the classical Runge-Kutta method; the error is about 1e-10 at tau = 0.2
NEAREST_ITERATIONS = 200
BUSES_AT_ONCE = 2**15  # over all the copies in one solve


@dataclass(frozen=True, eq=False)
class Manifold:
    admittance: sparse.csr_array
    loads: Loads
    constrained: Indices  # rows with a load equation
    movable: Indices

    @classmethod
    def of(cls, grid: Grid, network: Network) -> "Manifold":
        live = np.flatnonzero(~network.dead)
        return cls(
            network.admittance,
            network.loads,
            np.intersect1d(live, grid.load_rows),
            np.setdiff1d(live, grid.slack_rows),
        )

    def repeated(self, copies: int) -> "Manifold":
        """Many unconnected copies as one grid: one sparse solve then serves a whole batch."""
        offsets = np.arange(copies)[:, None] * self.admittance.shape[0]
        parts = self.loads.power_pu, self.loads.current_pu, self.loads.impedance_pu
        power, current, impedance = (np.tile(part, copies) for part in parts)
        return Manifold(
            sparse.block_diag([self.admittance] * copies, format="csr"),
            Loads(power, current, impedance, self.loads.break_pu),
            (offsets + self.constrained).ravel(),
            (offsets + self.movable).ravel(),
        )

    def residual(self, v: Complexes) -> Reals:
        return _real_form(generation_pu(self.admittance, self.loads, v)[self.constrained])

    def closest_move(self, v: Complexes, wish: Complexes, residual: Reals) -> Complexes:
        """The move nearest to `wish` that, to first order at `v`, takes `residual` away."""
        jacobian = generation_jacobian(
            self.admittance, self.loads, v, self.constrained, self.movable
        )
        # The saddle-point form does not square the Jacobian's condition number, as J J^T would.
        system = sparse.block_array([[self._identity, jacobian.T], [jacobian, None]], format="csc")
        solution = splu(system).solve(np.r_[_real_form(wish[self.movable]), -residual])
        count = len(self.movable)
        move = np.zeros_like(v)
        move[self.movable] = solution[:count] + 1j * solution[count : 2 * count]
        return move

    @cached_property
    def _identity(self) -> sparse.dia_array:
        return sparse.eye_array(2 * len(self.movable))

    def nearest(self, target: Complexes) -> Complexes | None:
        """The consistent point nearest to `target`, or None if the search finds none."""
        v, share, last_size = target.copy(), 1.0, np.inf
        for _ in range(NEAREST_ITERATIONS):
            try:
                move = self.closest_move(v, target - v, self.residual(v))
            except RuntimeError:  # singular
                return None
            size = np.abs(move).max()
            if size < 1e-11:
                return v + move
            if size > last_size:  # far from the manifold, its curvature makes full moves overshoot
                share = max(share * 0.7, 0.2)
            v, last_size = v + share * move / max(1.0, size), size
        return None


def ambient_forcing(grid: Grid, forces: Complexes, tau: float = 0.2) -> Complexes:
    """Perturbed states that meet the load equations (Büttner, Kurths and Hellmann, 2022).

    Each constant force, (state, bus), is projected onto the manifold and followed from the
    operating point for the time `tau`.
    """
    size = max(1, BUSES_AT_ONCE // grid.size)
    parts = [_forced(grid, forces[k : k + size], tau) for k in range(0, len(forces), size)]
    return np.concatenate(parts)


def _forced(grid: Grid, forces: Complexes, tau: float) -> Complexes:
    manifold = Manifold.of(grid, Network.base_case(grid)).repeated(len(forces))
    force, step = forces.ravel(), tau / FORCING_STEPS
    v = np.tile(grid.operating_point, len(forces))
    none = np.zeros(2 * len(manifold.constrained))
    for _ in range(FORCING_STEPS):
        k1 = manifold.closest_move(v, force, none)
        k2 = manifold.closest_move(v + step / 2 * k1, force, none)
        k3 = manifold.closest_move(v + step / 2 * k2, force, none)
        k4 = manifold.closest_move(v + step * k3, force, none)
        v = v + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    v = v + manifold.closest_move(v, np.zeros_like(v), manifold.residual(v))
    return v.reshape(forces.shape)


def random_forces(grid: Grid, count: int, rng: np.random.Generator) -> Complexes:
    """The paper's draw: squared length uniform on [0.15, 1], direction uniform."""
    shape = count, grid.size
    return np.asarray(np.sqrt(rng.uniform(0.15, 1, shape)) * np.exp(2j * np.pi * rng.random(shape)))


def _real_form(values: Complexes) -> Reals:
    return np.concatenate([values.real, values.imag])
