"""The grid linearised at its operating point: a baseline for models, and their stability check."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigs, splu

from voltfold.grid_cases.analysis.sparse_system import SparseSystem
from voltfold.grid_cases.analysis.unstable_modes import Mode, UndecidedError, growing_mode
from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.devices import DE, DP, DQ, DV
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.power_balance import generation_jacobian
from voltfold.grid_cases.wording import some_of

# Without an infinite bus, turning all angles alike is a mode at exactly 0, give or take rounding.
NEUTRAL_PER_S = 1e-5
FEW_STATES = 600  # up to here, computing all eigenvalues is as quick as a search for one
# Without damping, as of classical machines with damping_pu = 0, only all eigenvalues can tell.
MOST_DENSE_STATES = 5000
CASES_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The state is every de, every angle, then each hidden state.

    The system's other unknowns are the real and then the imaginary parts of the bus voltages.
    """

    grid: Grid
    system: SparseSystem
    measured: sparse.csr_array  # (3 source, 2 bus) every dp, every dq, then every dv

    @cached_property
    def rates(self) -> Reals:
        """(state, state) d(state)/dt by the state. It is dense, so for few states only."""
        states = self.system.states
        parts = [
            self.system.rates(np.eye(states, min(CASES_AT_ONCE, states - first), -first))
            for first in range(0, states, CASES_AT_ONCE)
        ]
        return np.hstack([np.zeros((states, 0)), *parts])

    def voltages(self, states: Reals) -> Complexes:
        """(state, case) to the bus voltages' change, (bus, case)."""
        change = self.system.response(states)
        return change[: self.grid.size] + 1j * change[self.grid.size :]

    def signals(self, states: Complexes) -> Complexes:
        """(state, case) to (source, measured signal, case)."""
        count = len(self.grid.sources)
        change = self.system.response(states.real) + 1j * self.system.response(states.imag)
        signals = np.vstack([self.measured @ change, states[:count]])
        return signals.reshape(DE + 1, count, states.shape[1]).swapaxes(0, 1)

    def rollout(self, starts: Complexes, time_s: Reals) -> Complexes:
        """(scenario, bus) to (scenario, time, bus), at evenly spaced times."""
        rest = self.grid.operating_point
        course = self.system.course(self._states_at(starts - rest), time_s[1] - time_s[0])
        result = np.empty((len(starts), len(time_s), self.grid.size), dtype=complex)
        for sample in range(len(time_s)):
            result[:, sample] = rest + self.voltages(next(course)).T
        return result

    def fastest_per_s(self) -> float:
        """The largest magnitude of any eigenvalue."""
        states = self.system.states
        if states <= FEW_STATES:
            return float(np.abs(linalg.eigvals(self.rates)).max(initial=0))
        rates = LinearOperator((states, states), self.system.rates, dtype=float)
        start = np.random.default_rng(0).standard_normal(states)
        return float(np.abs(eigs(rates, 2, v0=start, ncv=60, tol=1e-3)[0]).max())

    def instability(self, neutral_per_s: float = NEUTRAL_PER_S) -> str | None:
        """A growing mode and the sources behind it, in words; None if none grows."""
        try:
            mode = self._growing_mode(neutral_per_s)
        except UndecidedError as error:
            return (
                f"so many modes near {abs(error.value.imag) / (2 * np.pi):.2f} Hz have next to no"
                " damping that one of them may grow"
            )
        if mode is None:
            return None
        share = np.abs(mode.left * mode.right).reshape(-1, len(self.grid.sources)).sum(axis=0)
        leading = [i for i in np.argsort(-share) if share[i] >= 0.2 * share.max()]
        buses = some_of([self.grid.sources[i].bus for i in leading])
        frequency_hz = abs(mode.value.imag) / (2 * np.pi)
        return (
            f"a mode at {frequency_hz:.2f} Hz grows at {mode.value.real:.3g} per second,"
            f" mainly in the sources at bus {buses}"
        )

    def _growing_mode(self, neutral_per_s: float) -> Mode | None:
        states = self.system.states
        if states > FEW_STATES:
            try:
                return growing_mode(self.system, neutral_per_s)
            except UndecidedError:
                if states > MOST_DENSE_STATES:
                    raise
        if not states or linalg.eigvals(self.rates).real.max() < neutral_per_s:
            return None
        values, left, right = linalg.eig(self.rates, left=True)
        worst = values.real.argmax()
        return Mode(values[worst], left[:, worst], right[:, worst])

    def _states_at(self, changes: Complexes) -> Reals:
        """(state, scenario) that move the sources' terminals as `changes` (scenario, bus) do."""
        grid, system, count = self.grid, self.system, len(self.grid.sources)
        own = np.r_[:count, grid.size : grid.size + count]  # the sources' equations
        others = np.setdiff1d(np.arange(2 * grid.size), own)
        terminals = sparse.eye_array(2 * grid.size, format="csr")[
            np.r_[grid.source_rows, grid.size + grid.source_rows]
        ]
        wanted = np.zeros((2 * grid.size, len(changes)))
        wanted[: 2 * count] = terminals @ np.c_[changes.real, changes.imag].T
        held = splu(sparse.vstack([terminals, system.equations[others]], format="csc"))
        emf = system.equations[own] @ held.solve(wanted)
        states = np.zeros((system.states, len(changes)))
        states[: 2 * count] = splu(system.drive[own][:, : 2 * count].tocsc()).solve(emf)
        return states


def linearise(grid: Grid, impedance_pu: Complexes, slopes: Reals) -> Linearisation:
    """For sources behind `impedance_pu` whose rates have these `slopes` (source, rate, signal)."""
    count, rates = slopes.shape[:2]
    size, v, rows = grid.size, grid.operating_point, grid.source_rows
    everywhere = np.arange(size)
    jacobian = generation_jacobian(grid.admittance, grid.loads, v, everywhere, everywhere)
    by_v = jacobian[:size] + 1j * jacobian[size:]
    unit = sparse.hstack([sparse.eye_array(size), 1j * sparse.eye_array(size)], format="csr")
    # A source's equation is v + z conj(S / v) = e, which also holds for z = 0.
    z, terminal = impedance_pu[:, None], v[rows, None]
    current_change = by_v[rows] / terminal - unit[rows] * (
        grid.source_power_pu[:, None] / terminal**2
    )
    equations = sparse.vstack(
        [unit[rows] + current_change.conj() * z, by_v[grid.load_rows], unit[grid.slack_rows]]
    )
    emf = grid.emf_pu(impedance_pu)
    drive = _by_source(np.c_[emf / np.abs(emf), 1j * emf][:, None])
    drive.resize(size, rates * count)
    power = by_v[rows] / grid.ratings_pu[:, None]
    magnitude = unit[rows] * (terminal.conj() / np.abs(terminal))
    measured = sparse.vstack([power.real, power.imag, magnitude.real], format="csr")
    system = SparseSystem(
        own=_by_source(np.insert(slopes[:, :, DE:], 1, 0, axis=2)),  # no rate depends on the angle
        coupling=_by_source(slopes[:, :, [DP, DQ, DV]]) @ measured,
        equations=sparse.vstack([equations.real, equations.imag], format="csc"),
        drive=sparse.vstack([drive.real, drive.imag], format="csr"),
    )
    return Linearisation(grid, system, measured)


def linearise_devices(grid: Grid) -> Linearisation:
    """With the grid's own physical device models."""
    return linearise(grid, grid.device_impedance_pu, grid.device_slopes)


def _by_source(blocks: Reals | Complexes) -> sparse.csr_array:
    """(source, i, j) as a matrix whose rows go by i and then source, and its columns likewise."""
    count, height, width = blocks.shape
    source, i, j = np.nonzero(blocks)
    where = i * count + source, j * count + source
    return sparse.csr_array((blocks[source, i, j], where), shape=(height * count, width * count))
