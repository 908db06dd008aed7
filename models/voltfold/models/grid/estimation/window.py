"""Checks a user's window against the grid, and cuts it into pieces that the encoder can read."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network, with_matrix
from voltfold.grid_cases.recordings.checks.balance import Allowance, Equations, roughness_pu
from voltfold.grid_cases.scenarios.scenario import Window
from voltfold.models.grid.estimation.calculus import DEGREE, SAMPLES, STEP_S, WINDOW_S, smooth_curve
from voltfold.models.grid.estimation.signals import Signals, local_signals

SHORTEST_S, LONGEST_S = 0.95 * WINDOW_S, 60.0
LONGEST_GAP_S = 0.045  # 25 Hz, or a missing frame at 50 Hz
MOST_SAMPLES = 20_000
MOST_NOISE_PU = 5e-3
TOLERANCE_PU = 5e-5  # for a lasting error, such as a simulator's own
VOLTAGE_RANGE_PU = 0.2, 2.0


@dataclass(frozen=True, eq=False)
class Reading:
    signals: Signals  # of each piece in turn; the last ends where the window does
    pieces: int
    noise_pu: float  # on the pieces' samples
    reuse: float  # how often the pieces hold each moment, on average
    last_voltages: Complexes
    notes: tuple[str, ...]


def read_window(grid: Grid, window: Window) -> Reading:
    time_s, voltages = _checked_times(window), np.asarray(window.voltages, dtype=complex)
    _check_voltages(grid, time_s, voltages)
    network = Network.base_case(grid)
    if window.admittance is not None:
        network = with_matrix(network, window.admittance)
    noise_pu = _check_network(grid, network, np.asarray(window.time_s), voltages)

    duration_s, notes = float(time_s[-1]), []
    piece_s = duration_s if duration_s < 1.05 * WINDOW_S else WINDOW_S
    count = int(np.ceil(duration_s / piece_s - 1e-9))
    times = np.linspace(0, duration_s - piece_s, count)[:, None] + np.linspace(0, piece_s, SAMPLES)
    step_s, own_step_s = piece_s / (SAMPLES - 1), duration_s / (len(time_s) - 1)
    if own_step_s < step_s / 2:  # fitted, so that the extra samples average the noise down
        curve = smooth_curve(time_s, voltages.view(float), round(duration_s / step_s))
    else:
        curve = make_interp_spline(time_s, voltages.view(float), DEGREE)
        own_step_s = max(own_step_s, step_s)
    if np.abs(np.diff(time_s) / STEP_S - 1).max() > 0.01:
        notes.append(f"The window was resampled to {1 / STEP_S:g} Hz.")
    if count > 1:
        notes.append(
            f"The window was read in {count} pieces of {WINDOW_S:g} s, and the lively ones pooled."
        )
    pieces = np.ascontiguousarray(curve(times)).view(complex)
    reach_pu = np.abs(voltages - voltages[0]).max() + 10 * noise_pu + TOLERANCE_PU
    if not np.abs(pieces - voltages[0]).max() < 2 * reach_pu:
        raise InputError(
            "time_s", "is too uneven to draw a curve through; space the samples evenly."
        )
    return Reading(
        signals=local_signals(grid, network.admittance, pieces, step_s),
        pieces=count,
        noise_pu=noise_pu * (own_step_s / step_s) ** 0.5,
        reuse=count * piece_s / duration_s,
        last_voltages=voltages[-1],
        notes=tuple(notes),
    )


def _checked_times(window: Window) -> Reals:
    """From the first."""
    time_s = np.asarray(window.time_s, dtype=float)
    if len(time_s) > MOST_SAMPLES:
        raise InputError("time_s", f"has more than {MOST_SAMPLES:,} samples; send fewer.")
    if not (np.abs(time_s) < 1e11).all():
        raise InputError("time_s", "must be finite, and in seconds.")
    gaps_s = np.diff(time_s)
    if (gaps_s < 1e-6).any():
        k = int(np.argmax(gaps_s < 1e-6)) + 1
        raise InputError(f"time_s[{k}]", "is not later than the one before; times must rise.")
    if not SHORTEST_S <= gaps_s.sum() <= LONGEST_S:
        raise InputError(
            "time_s",
            f"spans {gaps_s.sum():g} s. Send from {WINDOW_S:g} s to {LONGEST_S:g} s of"
            f" measurements, best at {1 / STEP_S:g} Hz, with the times in seconds.",
        )
    if gaps_s.max() > LONGEST_GAP_S:
        raise InputError(
            f"time_s[{gaps_s.argmax() + 1}]",
            f"comes {gaps_s.max():.3g} s after the one before, too long to follow the swings."
            f" Sample at 25 Hz or more, best at {1 / STEP_S:g} Hz, with no gap over"
            f" {LONGEST_GAP_S:g} s.",
        )
    return np.asarray(time_s - time_s[0])


def _check_voltages(grid: Grid, time_s: Reals, voltages: Complexes) -> None:
    if voltages.shape != (len(time_s), grid.size):
        raise InputError(
            "voltages",
            f"needs {len(time_s)} rows, one for each time, of {grid.size} values, one for each of"
            " the grid's bus_ids.",
        )
    (low, high), vm_pu = VOLTAGE_RANGE_PU, np.abs(voltages)
    if len(odd := np.argwhere(~((low < vm_pu) & (vm_pu < high)))):
        sample, row = odd[0]
        raise InputError(
            "voltages",
            f"bus {grid.bus_ids[row]} is at {vm_pu[sample, row]:.3g} pu in row {sample}. Give per"
            f" unit values, from {low:g} to {high:g}, of a time with no fault and no dead bus.",
        )


def _check_network(grid: Grid, network: Network, time_s: Reals, voltages: Complexes) -> float:
    """The noise on each part of each voltage."""
    equations = Equations(grid, network)
    try:
        errors = equations.errors_pu(voltages)
    except RuntimeError:  # singular
        raise InputError("admittance", "cuts load buses off from every source.") from None
    # The equations take the swings out. Where there are none, high differences have to.
    each_pu = roughness_pu(errors[:, grid.load_rows], 2) if len(grid.load_rows) else None
    noise_pu = float(np.median(roughness_pu(voltages, 6) if each_pu is None else each_pu))
    if noise_pu > MOST_NOISE_PU:
        raise InputError(
            "voltages",
            f"scatter about the grid's load equations by {noise_pu:.2g} pu from sample to sample;"
            f" the limit is {MOST_NOISE_PU:g} pu. Check the order of the buses, and the meters.",
        )
    allowance = Allowance(1.5 * noise_pu, TOLERANCE_PU)
    if span := allowance.violation(errors):
        mva = np.abs(equations.unexplained_load_pu(voltages[span]).mean(axis=0)) * grid.base_mva
        raise InputError(
            "voltages",
            f"break the load equations of grid {grid.name!r} from {time_s[span][0]:.6g} s to"
            f" {time_s[span][-1]:.6g} s, most at bus {grid.bus_ids[mva.argmax()]}, by"
            f" {mva.max():.3g} MVA; the noise, {noise_pu:.1g} pu, does not explain that. Check the"
            " order of the buses, leave out any event, and send admittance if a branch was out.",
        )
    at_slacks = (voltages - grid.operating_point)[:, grid.slack_rows]
    if span := allowance.violation(at_slacks):
        row = grid.slack_rows[np.abs(at_slacks[span]).mean(axis=0).argmax()]
        raise InputError(
            "voltages",
            f"the slack, bus {grid.bus_ids[row]}, is up to {np.abs(at_slacks).max():.2g} pu from"
            " its fixed voltage. Give all angles relative to the slack's, as in operating_point.",
        )
    return noise_pu
