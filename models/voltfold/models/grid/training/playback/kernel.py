"""Integrates a source's units behind a virtual impedance, with other parameters in each lane.

The recording gives the voltage u = v - z i behind that impedance z. Driving the unit with v itself
is stiff where its reactance is small, and driving it with i can be unstable.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.devices.equations import I_RE, ONLINE, TERMINAL_ROWS, V_RE
from voltfold.models.grid.simulation.cpu.kernels.arithmetic import complex_zero, conj, squared
from voltfold.models.grid.simulation.cpu.kernels.dispatch import run_program
from voltfold.models.grid.simulation.cpu.kernels.jit import SOURCE_DIGEST, entry_point, inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import get, get_pair, put
from voltfold.models.grid.simulation.cpu.kernels.records import ALIGNING, EMF, RATES, UnitTable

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
    follows_event: Flags
    aligning_passes: int  # after each event; 0 if no unit follows the grid
    substeps: Indices  # (step,)


class Lanes(NamedTuple):
    """Rows go by unit of the source, then by vector of lanes, and then by number."""

    constants: Reals
    shares: Reals  # complex: of the source's current, by the units' admittances
    circulating: Reals  # complex: a unit's admittance; 0 if it is alone
    rating_shares: Reals  # (unit * vector,) a plain array
    starts: Reals  # (run or 1, state, lane)
    state: Reals
    trial: Reals
    slopes: Reals  # (stage * state,)
    emf: Reals
    terminals: Reals
    # These are of the whole source, by vector. All but the last are complex.
    impedance: Reals
    admittance: Reals  # with the virtual impedance in series
    current: Reals
    energy: Reals


@inlined
def _run(units: UnitTable, which: int, work: Lanes, results: Reals) -> None:
    no_signals = results[:0]
    run_program(units, which, work.constants, work.trial, work.terminals, results, no_signals)


@inlined
def _set_terminals(units: UnitTable, drive: Drive, work: Lanes, step: int, share: float) -> None:
    """For `work.trial`, at this share of the step. A parabola gives the voltage there."""
    _run(units, EMF, work, work.emf)
    start, middle, end = drive.voltage[step, 0], drive.voltage[step, 1], drive.voltage[step, 2]
    behind = (end * share + start * (share - 1)) * (2 * share - 1) + middle * (
        4 * share * (1 - share)
    )
    vectors = len(work.energy)
    for k in range(vectors):
        emf = complex_zero(work.emf)
        for j in range(k, len(work.shares), vectors):
            emf += get(work.shares, j) * get_pair(work.emf, 2 * j)
        current = (emf - behind) * get(work.admittance, k)
        voltage = current * complex(0, drive.tie_pu[step]) + behind
        put(work.current, k, current)
        for j in range(k, len(work.shares), vectors):
            circulating = (get_pair(work.emf, 2 * j) - emf) * get(work.circulating, j)
            put(
                work.terminals,
                j * TERMINAL_ROWS + I_RE,
                current * get(work.shares, j) + circulating,
            )
            put(work.terminals, j * TERMINAL_ROWS + V_RE, voltage)


@inlined
def _align(units: UnitTable, drive: Drive, work: Lanes, step: int) -> None:
    """One pass, as the engine makes them after an event."""
    _set_terminals(units, drive, work, step, 0.0)
    for j in range(len(work.state)):
        put(work.slopes, j, 0.0)
    _run(units, ALIGNING, work, work.slopes)
    for j in range(len(work.state)):
        put(work.state, j, get(work.state, j) + get(work.slopes, j))
        put(work.trial, j, get(work.state, j))


@inlined
def _advance(units: UnitTable, drive: Drive, work: Lanes, step: int, part: int) -> None:
    """The classical Runge-Kutta method over one part of a step, from the terminals at its start."""
    step_s, size, slopes = drive.step_s[step] / drive.substeps[step], len(work.state), work.slopes
    _run(units, RATES, work, slopes)
    for stage in range(1, 4):
        reach = 1.0 if stage == 3 else 0.5
        for j in range(size):
            slope = get(slopes, (stage - 1) * size + j)
            put(work.trial, j, get(work.state, j) + slope * (reach * step_s))
        _set_terminals(units, drive, work, step, (part + reach) / drive.substeps[step])
        _run(units, RATES, work, slopes[stage * size :])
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
        for j, share in enumerate(work.rating_shares):
            setpoint_step_pu = share * drive.setpoint_step_pu[step]
            put(work.terminals, j * TERMINAL_ROWS + ONLINE, complex(1.0, setpoint_step_pu))
        for _ in range(drive.aligning_passes * drive.follows_event[step]):
            _align(units, drive, work, step)
        for part in range(drive.substeps[step]):
            _set_terminals(units, drive, work, step, part / drive.substeps[step])
            if not part and drive.root_weight[step] > 0:
                _compare(drive, work, step, squares, residuals[row:])
                row += CHANNELS * vectors
            _advance(units, drive, work, step, part)


@inlined
def _compare(drive: Drive, work: Lanes, step: int, squares: Reals, residuals: Reals) -> None:
    vectors, weight = len(work.energy), drive.root_weight[step]
    for k in range(vectors):
        error = get(work.current, k) - drive.current[step]
        energy = get(work.energy, k) + (error * drive.along[step]).real
        put(work.energy, k, energy)
        put(squares, k, get(squares, k) + (squared(error) + energy * energy) * weight**2)
        if len(residuals):
            put(residuals, k, error.real * weight)
            put(residuals, vectors + k, error.imag * weight)
            put(residuals, 2 * vectors + k, energy * weight)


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
