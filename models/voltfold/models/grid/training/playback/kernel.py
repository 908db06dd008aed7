"""Integrates one unit behind a virtual impedance, with a set of parameters in each vector lane.

The recording gives the voltage u = v - z i behind that impedance z. Driving the unit with v itself
is stiff where its reactance is small, and driving it with i can be unstable.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.grid_cases.devices.equations import I_RE, ONLINE, TERMINAL_ROWS, V_RE
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import conj, squared
from voltfold.models.grid.simulation.cpu.kernels.dispatch import run_program
from voltfold.models.grid.simulation.cpu.kernels.jit import SOURCE_DIGEST, entry_point, inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import get, get_pair, pair, put
from voltfold.models.grid.simulation.cpu.kernels.records import EMF, RATES, UnitTable

# A sample's residuals: the two parts of the current's error, and the integral of the power's.
CHANNELS = 3


class Drive(NamedTuple):
    """As in `SourceData`."""

    step_s: Reals
    root_weight: Reals  # (step,) of the residuals at its start; 0 if it has none
    voltage: Complexes  # (step, 3) u
    tie_pu: Reals  # (step,) the virtual reactance
    current: Complexes  # (step,) recorded, at its start
    along: Complexes  # (step,) turns an error of the current into one of the energy
    setpoint_step_pu: Reals


class Lanes(NamedTuple):
    """Rows go by vector of lanes, and then by number."""

    constants: Reals
    impedance: Reals  # complex
    starts: Reals  # (run or 1, state, lane)
    state: Reals
    trial: Reals
    slopes: Reals  # (stage * state,)
    emf: Reals
    terminals: Reals
    signals: Reals
    admittance: Reals  # complex, with the virtual impedance in series
    energy: Reals


@inlined
def _evaluate(units: UnitTable, drive: Drive, work: Lanes, step: int, stage: int) -> None:
    arrays = work.constants, work.trial, work.terminals
    run_program(units, EMF, *arrays, work.emf, 0, work.signals)
    behind, tie_pu = drive.voltage[step, (stage + 1) // 2], drive.tie_pu[step]
    for k in range(len(work.energy)):
        current = (get_pair(work.emf, 2 * k) - behind) * get(work.admittance, k)
        put(work.terminals, k * TERMINAL_ROWS + I_RE, current)
        put(work.terminals, k * TERMINAL_ROWS + V_RE, current * complex(0, tie_pu) + behind)
    run_program(units, RATES, *arrays, work.slopes, stage * len(work.state), work.signals)


@inlined
def _advance(units: UnitTable, drive: Drive, work: Lanes, step: int) -> None:
    """The classical Runge-Kutta step, from its first slope."""
    step_s, size, slopes = drive.step_s[step], len(work.state), work.slopes
    for stage in range(1, 4):
        reach_s = step_s if stage == 3 else step_s / 2
        for j in range(size):
            put(work.trial, j, get(work.state, j) + get(slopes, (stage - 1) * size + j) * reach_s)
        _evaluate(units, drive, work, step, stage)
    for j in range(size):
        middle = (get(slopes, size + j) + get(slopes, 2 * size + j)) * 2.0
        state = get(work.state, j) + (get(slopes, j) + middle + get(slopes, 3 * size + j)) * (
            step_s / 6
        )
        put(work.state, j, state)
        put(work.trial, j, state)


@inlined
def _play_run(
    units: UnitTable, drive: Drive, work: Lanes, steps: range, squares: Reals, residuals: Reals
) -> None:
    vectors, row = len(work.energy), 0
    for step in steps:
        for k in range(vectors):
            loop = get(work.impedance, k) + complex(0, drive.tie_pu[step])
            put(work.admittance, k, conj(loop) * (1.0 / squared(loop)))
            put(work.terminals, k * TERMINAL_ROWS + ONLINE, pair(1.0, drive.setpoint_step_pu[step]))
        _evaluate(units, drive, work, step, 0)
        weight = drive.root_weight[step]
        if weight > 0:
            for k in range(vectors):
                error = get_pair(work.terminals, k * TERMINAL_ROWS + I_RE) - drive.current[step]
                energy = get(work.energy, k) + (error * drive.along[step]).real
                put(work.energy, k, energy)
                put(squares, k, get(squares, k) + (squared(error) + energy * energy) * weight**2)
                if len(residuals):
                    put(residuals, row + k, error.real * weight)
                    put(residuals, row + vectors + k, error.imag * weight)
                    put(residuals, row + 2 * vectors + k, energy * weight)
            row += CHANNELS * vectors
        _advance(units, drive, work, step)


def _keyed_on(digest: str) -> Callable[..., int]:
    @entry_point
    def play(
        units: UnitTable, drive: Drive, work: Lanes, runs: Indices, squares: Reals, residuals: Reals
    ) -> int:
        """`runs` is (run, 3): its first step, one past its last, and its first row of residuals.

        Adds to `squares` (run, vector, lane) and fills `residuals`, unless that is empty.
        """
        for run in range(len(runs)):
            start = work.starts[min(run, len(work.starts) - 1)]
            for j in range(len(work.state)):
                put(work.state, j, get(start, j))
                put(work.trial, j, get(start, j))
            for k in range(len(work.energy)):
                put(work.energy, k, 0.0)
            steps, own = (
                range(runs[run, 0], runs[run, 1]),
                residuals[runs[run, 2] * len(work.energy) :],
            )
            _play_run(units, drive, work, steps, squares[run], own)
        return len(digest)

    return play


play = _keyed_on(hashlib.sha256(SOURCE_DIGEST.encode() + Path(__file__).read_bytes()).hexdigest())
