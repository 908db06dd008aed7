"""The grid linearised at its operating point: a baseline for models, and their stability check."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigs, expm_multiply, splu

from voltfold.grid_cases.analysis.sparse_system import SparseSystem
from voltfold.grid_cases.analysis.unstable_modes import Mode, UndecidedError, growing_mode
from voltfold.grid_cases.arrays import Complexes, Indices, Reals, from_parts
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_jacobian
from voltfold.grid_cases.wording import some_of

# Without an infinite bus, turning all angles alike is a mode at exactly 0, give or take rounding.
NEUTRAL_PER_S = 1e-5
FEW_STATES = 600  # up to here, computing all eigenvalues is as quick as a search for one
# Without damping, as of classical machines with damping_pu = 0, only all eigenvalues can tell.
MOST_DENSE_STATES = 5000
MOST_EXPM_STATES = 2000  # beyond, a dense exponential takes longer than its sparse action
CASES_AT_ONCE = 32
SMALL_SHARE = 1e-6  # of a change of emf, at which the states follow it linearly


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The state is that of `units`.

    The system's other unknowns are the real and then the imaginary parts of the bus voltages.
    """

    grid: Grid
    units: UnitSet
    system: SparseSystem
    by_emf: sparse.csr_array  # (2 bus, 2 source) the equations' right side, by the Thevenin emfs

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
        return from_parts(*np.split(self.system.response(states), 2))

    def voltages_for(self, emf_changes: Complexes) -> Complexes:
        """The same from the changes of the sources' Thevenin emfs, (source, case)."""
        drive = self.by_emf @ np.r_[emf_changes.real, emf_changes.imag]
        return from_parts(*np.split(self.system.factors.solve(drive), 2))

    def rollout(self, starts: Complexes, time_s: Reals) -> Complexes:
        """(scenario, bus) to (scenario, time, bus), at evenly spaced times."""
        equilibrium = self.grid.operating_point
        states = self._trajectory(self._states_at(starts - equilibrium), time_s)
        result = np.empty((len(starts), len(time_s), self.grid.size), dtype=complex)
        for sample, state in enumerate(states):
            result[:, sample] = equilibrium + self.voltages(state).T
        return result

    def fastest_per_s(self) -> float:
        """The largest magnitude of any eigenvalue."""
        states = self.system.states
        if states <= FEW_STATES:
            return float(np.abs(linalg.eigvals(self.rates)).max(initial=0))
        rates = self.system.operator()
        start = np.random.default_rng(0).standard_normal(states)
        return float(np.abs(eigs(rates, 2, v0=start, ncv=60, tol=1e-3)[0]).max())

    def instability(self, neutral_per_s: float = NEUTRAL_PER_S) -> str | None:
        """A growing mode and the sources behind it, in words; None if none grows."""
        if not np.isfinite(np.r_[self.system.own.data, self.system.coupling.data]).all():
            return "a state changes infinitely fast, as behind a time constant of almost 0"
        if unformed := self._unformed_buses():
            return (
                f"the grid-following inverters at bus {some_of(unformed)} have no machine,"
                " grid-forming inverter or infinite bus to follow"
            )
        try:
            mode = self._growing_mode(neutral_per_s)
        except UndecidedError as error:
            return (
                f"so many modes near {abs(error.value.imag) / (2 * np.pi):.2f} Hz have next to no"
                " damping that one of them may grow"
            )
        if mode is None:
            return None
        participation, share = np.abs(mode.left * mode.right), np.zeros(len(self.grid.sources))
        for group in self.units.groups:
            np.add.at(share, self.units.source[group.members], participation[group.states].sum(0))
        leading = [i for i in np.argsort(-share) if share[i] >= 0.2 * share.max()]
        buses = some_of([self.grid.sources[i].bus for i in leading])
        frequency_hz = abs(mode.value.imag) / (2 * np.pi)
        return (
            f"a mode at {frequency_hz:.2f} Hz grows at {mode.value.real:.3g} per second,"
            f" mainly in the sources at bus {buses}"
        )

    def _trajectory(self, start: Reals, time_s: Reals) -> Iterator[Reals]:
        """exp(A t) `start` for each time, each (state, scenario)."""
        system, step_s, count = self.system, time_s[1] - time_s[0], len(time_s)
        if system.states > MOST_EXPM_STATES:
            end_s, trace = step_s * (count - 1), system.own.trace()  # any trace near A's will do
            yield from expm_multiply(system.operator(), start, 0, end_s, count, traceA=trace)
            return
        step, state = linalg.expm(self.rates * step_s), start
        for _ in range(count):
            yield state
            state = step @ state

    def _unformed_buses(self) -> list[str]:
        grid, units = self.grid, self.units
        if not units.follows_grid.any():
            return []
        islands = Network.base_case(grid).islands
        own = islands[grid.source_rows[units.source]]
        formed = np.isin(own, np.r_[own[~units.follows_grid], islands[grid.slack_rows]])
        return [grid.sources[k].bus for k in np.unique(units.source[~formed])]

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
        emf = from_parts(*np.split(system.equations[own] @ held.solve(wanted), 2))
        moved = self.units.initial_values(
            thevenin_emf=self.units.thevenin_emf() + SMALL_SHARE * emf.T,
            voltage=(grid.operating_point + SMALL_SHARE * changes)[:, grid.source_rows],
        )
        return np.asarray((moved.states - moved.equilibrium).T / SMALL_SHARE)


def linearise(grid: Grid, units: UnitSet) -> Linearisation:
    """`grid` may be a snapshot. The states of a unit that is out of service stand still."""
    size, v, rows = grid.size, grid.live_voltages, grid.source_rows
    units, base = grid.with_set_points(units), Network.base_case(grid)
    everywhere = np.arange(size)
    jacobian = generation_jacobian(grid.admittance, grid.loads, v, everywhere, everywhere)
    power = jacobian[:size] + 1j * jacobian[size:]
    voltage = sparse.hstack([sparse.eye_array(size), 1j * sparse.eye_array(size)], format="csr")
    terminal = v[rows, None]
    current = (
        power[rows] / terminal - voltage[rows] * (grid.source_power_pu[:, None] / terminal**2)
    ).conj()
    # A source's equation is v + z i = e, which also holds for z = 0.
    behind = voltage[rows] + current * units.source_impedance_pu[:, None]
    unsupplied = power * ~base.dead[:, None] + voltage * base.dead[:, None]
    unsupplied, online = unsupplied.tocsr(), base.online[:, None]
    at_sources = behind * online + unsupplied[rows] * ~online
    equations = sparse.vstack([at_sources, unsupplied[grid.load_rows], voltage[grid.slack_rows]])

    # A unit has its admittance's share of the bus's current, and what circulates between units.
    count, source = len(units.units), units.source
    shares = np.where(units.is_alone, 1, units.source_impedance_pu[source] * units.admittance_pu)
    shares = shares * units.sharing.in_service
    mixing = sparse.csr_array((shares, (source, np.arange(count))), shape=(len(rows), count))
    own, by_terminal, emf = _unit_jacobians(units)
    thevenin = mixing @ emf
    circulating = (emf - thevenin[source]) * (units.admittance_pu * ~units.is_alone)[:, None]
    by_voltage, by_current = by_terminal[:, : 2 * count], by_terminal[:, 2 * count :]
    placing = sparse.diags_array(1.0 * base.online, shape=(size, len(rows)), format="csr")
    system = SparseSystem(
        own=own + by_current @ _real_form(circulating),
        coupling=by_voltage @ _real_form(voltage[rows][source])
        + by_current @ _real_form(current.tocsr()[source] * shares[:, None]),
        equations=_real_form(equations).tocsc(),
        drive=_real_form(placing @ thevenin),
    )
    return Linearisation(grid, units, system, sparse.block_diag([placing] * 2, format="csr"))


def linearise_devices(grid: Grid) -> Linearisation:
    """With the grid's own stated or assumed devices."""
    return linearise(grid, grid.units)


def _unit_jacobians(units: UnitSet) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array]:
    """The rates by the states and by the terminals' four parts, and the emfs by the states."""
    count, states = len(units.units), units.state_count
    rates, emf = (
        sparse.csr_array((states, states + 4 * count)),
        sparse.csr_array((2 * count, states)),
    )
    for group in units.groups:
        running = units.sharing.in_service[group.members, None, None]
        of_rates, of_emf = (running * each for each in units.jacobians(group))
        own, parts = group.states.T, group.members[:, None] + count * np.arange(4)
        rates += _placed(of_rates, own, np.c_[own, states + parts], rates.shape)
        emf += _placed(of_emf[..., :-4], parts[:, :2], own, emf.shape)
    return rates[:, :states], rates[:, states:], emf[:count] + 1j * emf[count:]


def _placed(
    blocks: Reals, rows: Indices, cols: Indices, shape: tuple[int, int]
) -> sparse.csr_array:
    member, i, j = np.nonzero(blocks)
    return sparse.csr_array((blocks[member, i, j], (rows[member, i], cols[member, j])), shape=shape)


def _real_form(matrix: sparse.sparray) -> sparse.csr_array:
    return sparse.vstack([matrix.real, matrix.imag], format="csr")
