"""The engine's Runge-Kutta pairs, and the choice among them for a grid.

A machine's controls have lags of a few milliseconds, and an ordinary pair is stable only in steps
of about three of those. A stabilised pair has more stages, and is stable in steps of up to twelve.
The choice affects only the speed, as every pair controls its error.
"""

import json
import math
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from voltfold.grid_cases.analysis.short_circuit import short_circuit_matrix, unit_admittances_pu
from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.models.grid.simulation.cpu import tsitouras
from voltfold.models.grid.simulation.cpu.kernels.elimination import slots
from voltfold.models.grid.simulation.cpu.kernels.records import GUESS_TERMS, START, Method

PAIRS_FILE = Path(__file__).with_name("stabilised_pairs.json")  # `benchmarks.runge_kutta_design`
USUAL = "tsitouras"
# An electromechanical swing allows steps of this length, at a tolerance of 1.
ACCURATE_STEP_S = 0.4
SWING_STEP_S = 0.06  # where there are fast modes, it is those that make a step shorter
LIMIT_STEPS_PER_S = 6  # that any pair adds, as controls meet their limits
STEPS_S = np.geomspace(1e-4, 0.3, 200)  # that are tried for stability
STABLE_SHARE = 0.9  # of the shortest that fails; the last may be 5% longer, to reach an event
LEAST_LIMIT_S = 0.002  # or a mode that is overestimated could use up the steps that are allowed
STIFFEST_UNITS = 64
GUESS_NOISE = 0.003  # of the known compensations, as a share of their swing


@cache
def tableaus() -> dict[str, dict[str, Any]]:
    return {USUAL: tsitouras.TABLEAU, **json.loads(PAIRS_FILE.read_text())}


def stage_weights(name: str) -> Reals:
    rows = tableaus()[name]["stages"]
    return np.array([row + [0.0] * (len(rows) - len(row)) for row in rows])


def stage_values(weights: Reals, z: Complexes) -> Complexes:
    """(stage, *z's shape) on y' = z y, in a step of 1 from 1. The last is the result."""
    values = np.ones((len(weights), *z.shape), dtype=complex)
    for k in range(1, len(weights)):
        values[k] += z * np.einsum("s,s...->...", weights[k, :k], values[:k])
    return values


@cache
def method_named(name: str) -> Method:
    weights, tableau = stage_weights(name), tableaus()[name]
    rows, shares = zip(*(_best_guess(weights, k) for k in range(len(weights))), strict=True)
    error, dense_output = (np.array(tableau[key], dtype=float) for key in ("error", "dense_output"))
    guesses = slots(np.array(rows)), np.array(shares)
    return Method(weights, error, dense_output, *guesses, math.inf, 0.0, name != USUAL)


def _best_guess(weights: Reals, stage: int) -> tuple[Indices, Reals]:
    """The earlier stages, and their weights, that best predict this one's value on a swing."""
    z, nodes = 1j * np.array([0.3, 0.6, 0.9]), weights.sum(axis=1)
    # A load is not linear, and so also has the swing's second harmonic.
    stages = np.c_[stage_values(weights, z), 0.1 * np.exp(2 * nodes[:, None] * z)]
    values = np.vstack([np.r_[np.exp(-z), 0.1 * np.exp(-2 * z)], stages])
    offsets = (values - values[START]).view(float)  # so that the weights add up to 1
    others = [row for row in range(START + max(stage, 1)) if row != START]
    rows = np.array(list(combinations(others, min(GUESS_TERMS - 1, len(others)))))
    known, wanted = offsets[rows], offsets[START + stage]
    normal = known @ known.swapaxes(1, 2) + GUESS_NOISE**2 * np.eye(rows.shape[1])
    shares = np.linalg.solve(normal, known @ wanted[:, None])[..., 0]
    best = np.argmax((shares * (known @ wanted)).sum(axis=1))
    unused = GUESS_TERMS - rows.shape[1] - 1
    return (
        np.r_[rows[best], [START] * (1 + unused)],
        np.r_[shares[best], 1 - shares[best].sum(), np.zeros(unused)],
    )


def stable_step_s(name: str, modes: Complexes) -> float:
    """The longest in which none of these modes grows faster than it should."""
    z = STEPS_S[:, None] * modes
    grows = np.abs(stage_values(stage_weights(name), z)[-1]) > 1.002 * np.exp(z.real.clip(min=0))
    return float(np.r_[STEPS_S, math.inf][np.r_[grows.any(axis=1), True].argmax()])


def method_for(grid: Grid, units: UnitSet, tolerance: float, pair: str | None = None) -> Method:
    """Unless one is named, the pair with the fewest stages a second in stable, accurate steps."""
    accurate_s = ACCURATE_STEP_S * tolerance**0.2
    modes = _fastest_modes(grid, units, accurate_s)
    steps_s = {name: STABLE_SHARE * stable_step_s(name, modes) for name in tableaus()}
    pair = pair or min(
        steps_s,
        key=lambda name: (
            (len(stage_weights(name)) - 1)
            * (1 / min(steps_s[name], accurate_s) + LIMIT_STEPS_PER_S)
        ),
    )
    # At the edge of stability, error control would keep a ripple alive in the controls.
    return method_named(pair)._replace(
        longest_step_s=max(steps_s[pair], LEAST_LIMIT_S),
        swing_step_s=SWING_STEP_S if len(modes) else 0.0,
    )


def _fastest_modes(grid: Grid, units: UnitSet, step_s: float) -> Complexes:
    """Roughly, and only where they may be too fast for the usual pair in steps of this length."""

    def distinct(modes: Complexes) -> Complexes:
        return np.unique(np.round(modes[modes.imag >= 0]))

    # With its neighbours' voltages held, a unit is stiffer than on the real grid.
    rows, network = grid.source_rows[units.source], Network.base_case(grid)
    matrix, own_pu = short_circuit_matrix(grid, units, network), unit_admittances_pu(units, network)
    outer_pu = matrix.diagonal()[rows] - own_pu
    jacobians = [units.jacobians(group) for group in units.groups]
    modes = _local_modes(units, jacobians, outer_pu)
    if stable_step_s(USUAL, distinct(modes)) > step_s:
        return np.zeros(0, dtype=complex)
    stiffest = np.argsort(-np.abs(modes).max(axis=1))[:STIFFEST_UNITS]
    injected = (np.arange(grid.size)[:, None] == rows[stiffest]).astype(complex)
    driving_point_pu = splu(matrix).solve(injected)[rows[stiffest], range(len(stiffest))]
    outer_pu[stiffest] = 1 / driving_point_pu - own_pu[stiffest]
    return distinct(_local_modes(units, jacobians, outer_pu))


def _local_modes(
    units: UnitSet, jacobians: list[tuple[Reals, Reals]], outer_pu: Complexes
) -> Complexes:
    """(unit, mode) the eigenvalues of each unit alone, on this admittance to an infinite bus."""
    most = max((len(group.states) for group in units.groups), default=0)
    modes = np.zeros((len(units.units), most), dtype=complex)
    for group, (rates, emf) in zip(units.groups, jacobians, strict=True):
        count = len(group.states)
        outer, impedance = outer_pu[group.members, None], units.impedance_pu[group.members, None]
        voltage = (emf[:, 0, :count] + 1j * emf[:, 1, :count]) / (1 + outer * impedance)
        current = voltage * outer
        terminal = np.stack([voltage.real, voltage.imag, current.real, current.imag], axis=1)
        closed = np.nan_to_num(
            rates[..., :count] + rates[..., count:] @ terminal, posinf=0, neginf=0
        )
        modes[group.members, :count] = np.linalg.eigvals(closed)
    return modes
