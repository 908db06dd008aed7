"""Moves a window's voltages onto the load equations, and checks that they had little way to go.

A source's current is a difference of voltages times a large admittance. Noise and ratio errors
that break the load equations would come back in it many times larger.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import splu

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.checks.balance import Allowance, Equations, roughness_pu
from voltfold.grid_cases.recordings.completion import completed, load_admittance_pu
from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU

MOST_NOISE_PU = 5e-3
USUAL_RATIO_ERROR, LARGEST_RATIO_ERROR, MOST_RATIOS = 0.003, 0.015, 2000
ITERATIONS, SETTLED_PU = 30, 1e-7


class Reconciled(NamedTuple):
    voltages: Complexes  # (sample, bus)
    noise_pu: float
    is_exact: bool  # as in `Reading`


class _Projection:
    """Onto one network's load equations, by the least change of the voltages."""

    def __init__(self, grid: Grid, network: Network, voltages: Complexes) -> None:
        self.equations = Equations(grid, network)
        self._grid, self._network, self._loads = grid, network, network.loads
        self.rows = self.equations.rows
        movable = ~network.at_zero_volts
        movable[grid.slack_rows] = False
        usual = load_admittance_pu(self._loads, np.abs(voltages).mean(axis=0))
        matrix = (network.admittance + diags_array(usual))[self.rows].multiply(movable).tocsr()
        self._back = matrix.conj().T
        self._factors = splu((matrix @ self._back).tocsc())

    def __call__(self, voltages: Complexes) -> Complexes:
        v, slacks = voltages.copy(), self._grid.slack_rows
        v[:, slacks], v[:, self._network.at_zero_volts] = self._grid.operating_point[slacks], 0
        is_linear = not (self._loads.power_pu.any() or self._loads.current_pu.any())
        for _ in range(ITERATIONS * bool(len(self.rows))):
            current = self._network.admittance @ v.T + (load_admittance_pu(self._loads, v) * v).T
            move = self._back @ self._factors.solve(current[self.rows])
            v -= move.T
            if is_linear or not np.abs(move).max() > SETTLED_PU:
                break
        return v

    def matrix(self) -> Complexes:
        """(bus, bus) from an error of the voltages to the move that it causes."""
        return np.asarray(self._back @ self._factors.solve(self._back.conj().T.toarray()))


def reconciled(
    grid: Grid,
    clock_s: Reals,
    measured: Complexes,
    rows: Indices,
    parts: list[tuple[Network, slice]],
    notes: list[str],
    *,
    checked: bool,
) -> Reconciled:
    """`measured` is (sample, row), and `parts` are each network's samples."""
    given = np.full((len(measured), grid.size), complex(np.nan))
    given[:, rows] = measured
    try:
        if len(rows) < grid.size:
            return _from_sources(grid, given, parts, notes)
        for network, own in parts:  # a plant that is cut off may run on by itself
            given[own, network.dead] = 0
        projections = [(_Projection(grid, n, given[own]), own) for n, own in parts]
    except RuntimeError:  # singular
        raise InputError("admittance", "cuts load buses off from every source.") from None

    def projected(voltages: Complexes) -> Complexes:
        return np.concatenate([project(voltages[own]) for project, own in projections])

    voltages = projected(given)
    # The equations take the swings out. Where there are none, high differences have to.
    if equations := len(grid.load_rows) + len(grid.slacks):
        noise_pu = float(np.linalg.norm(roughness_pu(given - voltages, 2)) / equations**0.5)
    else:
        noise_pu = float(np.median(roughness_pu(given, 6)))
    if not noise_pu <= MOST_NOISE_PU:
        raise InputError(
            "voltages",
            f"scatter about the grid's load equations by {noise_pu:.2g} pu from sample to sample;"
            f" the limit is {MOST_NOISE_PU:g} pu. Check the order of the buses, and the meters.",
        )
    allowance = Allowance(1.5 * noise_pu, DEFAULT_TOLERANCE_PU)
    if not checked or not (span := allowance.violation(given - voltages)):
        return Reconciled(voltages, noise_pu, bool(grid.slacks))
    if grid.size <= MOST_RATIOS and all(len(project.rows) for project, _ in projections):
        ratios = _ratios(grid, given, projections, noise_pu)
        largest, voltages = np.abs(ratios - 1).max(), projected(given / ratios)
        if largest < LARGEST_RATIO_ERROR and not allowance.violation(given / ratios - voltages):
            notes.append(f"Ratio errors of up to {largest:.2%} are removed.")
            return Reconciled(voltages, noise_pu, is_exact=False)
    load = np.concatenate([p.equations.unexplained_load_pu(given[own]) for p, own in projections])
    mva = np.abs(load[span]).mean(axis=0) * grid.base_mva
    raise InputError(
        "voltages",
        f"break the load equations of grid {grid.name!r} from {clock_s[span][0]:.6g} s to"
        f" {clock_s[span][-1]:.6g} s, most at bus {grid.bus_ids[mva.argmax()]}, by"
        f" {mva.max():.3g} MVA; the noise, {noise_pu:.1g} pu, does not explain that. Check the"
        " order of the buses, list the events on the clock of time_s, name the snapshot, and send"
        " admittance if a branch was out. A terminal with its power needs none of these.",
    )


def _from_sources(
    grid: Grid, given: Complexes, parts: list[tuple[Network, slice]], notes: list[str]
) -> Reconciled:
    """With the other buses' voltages from the load equations, which leaves nothing to check."""
    voltages = np.concatenate([completed(grid, network, given[own]) for network, own in parts])
    if not np.isfinite(voltages).all():
        raise InputError(
            "voltages", "leave the load equations with no solution. Check bus_ids and the events."
        )
    notes.append("The other buses' voltages follow from the grid's loads and the listed events.")
    noise_pu = np.median(roughness_pu(given[:, np.isfinite(given[0])], 6))
    return Reconciled(voltages, float(noise_pu), is_exact=False)


def _ratios(
    grid: Grid, given: Complexes, projections: list[tuple[_Projection, slice]], noise_pu: float
) -> Complexes:
    """(bus,) each channel's complex ratio, by ridge regression on the load equations."""
    ridge, slacks = (noise_pu**2 + DEFAULT_TOLERANCE_PU**2) / USUAL_RATIO_ERROR**2, grid.slack_rows
    normal, of_noise = np.diag(np.full(grid.size, complex(ridge))), np.zeros(grid.size)
    for project, own in projections:
        matrix = project.matrix()
        normal += matrix * (given[own].conj().T @ given[own])
        # Smaller voltages would have less noise, which must not count in their favour.
        of_noise += 2 * noise_pu**2 * len(given[own]) * matrix.diagonal().real
    ratios = np.ones(grid.size, dtype=complex)
    for _ in range(4):  # a load's current is not linear in its voltage
        v = given / ratios
        moves = np.concatenate([v[own] - project(v[own]) for project, own in projections])
        moves[:, slacks] = 0
        pull = (v.conj() * moves).sum(axis=0) - of_noise - ridge * (ratios - 1)
        ratios *= 1 + np.linalg.solve(normal, pull)
    ratios[slacks] = np.median(np.abs(given[:, slacks] / grid.operating_point[slacks]), axis=0)
    return ratios
