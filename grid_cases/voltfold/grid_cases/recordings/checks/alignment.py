"""Takes out what the frames before the first event show to be the instruments' and not the grid's.

That is an offset of the frequency, one of all angles, and each channel's ratio error. Only small
errors are taken for the instruments': larger ones are left for the checks to refuse.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals, or_zero
from voltfold.grid_cases.recordings.checks.balance import (
    Allowance,
    common_turn,
)
from voltfold.grid_cases.recordings.checks.frames import MIN_FRAMES, Frames
from voltfold.grid_cases.recordings.checks.start import pre_event_count
from voltfold.grid_cases.recordings.frequency_offset import (
    frequency_offset_hz,
    without_frequency_offset,
)
from voltfold.grid_cases.recordings.recording import DEFAULT_TOLERANCE_PU

MAX_OFFSET_HZ = 0.5
STEADY_S = 1.0  # before the first event; over longer, a real grid's frequency wanders
MAX_RATIO_ERROR = 0.02
# Angles tell the dispatch, so they may be off by little unless measured powers tell it instead.
MAX_PHASE_ERROR_RAD, MAX_PHASE_ERROR_AT_TERMINALS_RAD = 1e-3, 0.02
MAX_UNREST_PU = 0.01
# Of the run's largest move: an error that it may start with, and a swing that it may start in.
ERROR_SHARE, UNREST_SHARE = 0.05, 0.2
FIRST_S = 0.2  # in which a run that is not at rest shows it
SWING_OVER_MOVE = (
    15.0  # near its peak, a slow swing moves by so small a part of itself in that time
)


class Aligned(NamedTuple):
    frames: Frames
    allowance: Allowance  # with the uncertainty of the corrections
    at_start: Allowance  # the same, with the swing that the run starts in
    logarithms: Complexes  # (bus,) of the gains that were taken out


def aligned(
    frames: Frames, pre_event: Complexes, allowance: Allowance, notes: list[str]
) -> Aligned:
    """`pre_event` is (frame, bus), before any event. There may be none."""
    if not len(pre_event):
        return Aligned(frames, allowance, allowance, np.zeros(frames.grid.size, dtype=complex))
    if pre_event_count(frames):
        frames = _at_own_frequency(frames, allowance, notes)
        pre_event = frames.voltages[: pre_event_count(frames)]
    grid, first_s = frames.grid, frames.time_s[: len(pre_event)]
    later = frames.voltages[len(pre_event) :]
    size_pu = np.abs(or_zero(later - pre_event[0])).max(initial=0)
    unrest_pu = min(
        unrest_of(first_s, or_zero(pre_event), allowance).max(),
        MAX_UNREST_PU,
        UNREST_SHARE * size_pu,
    )
    if unrest_pu:
        notes.append("It starts in a small swing, which adds to a model's errors on it.")
    # Frames that have moved are refused later, and must not make the earlier ones look wrong.
    moved_pu = np.abs(or_zero(pre_event - pre_event[0])).max(axis=1)
    pre_event = pre_event[moved_pu <= allowance.limit_pu() + 2 * unrest_pu]
    offset = float(np.angle(common_turn(grid, pre_event.mean(axis=0))))
    # Turning by an estimate of nothing but noise would add an error.
    if abs(offset) > replace(allowance, bias_pu=1e-6).limit_pu(int(np.isfinite(pre_event).sum())):
        notes.append(f"An angle offset of {np.degrees(offset):.3g} degrees is removed.")
        turn = np.exp(-1j * offset)
        frames, pre_event = replace(frames, voltages=frames.voltages * turn), pre_event * turn
    phase_rad = min(MAX_PHASE_ERROR_RAD, ERROR_SHARE * size_pu)
    if frames.terminals.any():
        phase_rad = MAX_PHASE_ERROR_AT_TERMINALS_RAD
    elif not frames.equations[0].hold(pre_event, allowance):
        phase_rad = 0  # a wrong impedance or load would pass for an instrument's error
    logarithms, added_pu = _gains(frames, pre_event, allowance, phase_rad, unrest_pu, notes)
    bias_pu = allowance.bias_pu + added_pu
    if logarithms.any():  # else the frames keep what has been computed of them
        frames = replace(frames, voltages=frames.voltages * np.exp(-logarithms))
    return Aligned(
        frames,
        replace(allowance, bias_pu=bias_pu),
        replace(allowance, bias_pu=bias_pu + unrest_pu),
        logarithms,
    )


def unrest_of(time_s: Reals, pre_event: Complexes, allowance: Allowance) -> Reals:
    """By column, how large a swing its first frames may be part of. 0 if they are still.

    An event that is not listed differs from this: it follows frames that are still.
    """
    first = pre_event[time_s <= time_s[0] + FIRST_S]
    if len(first) < 3:
        return np.zeros(pre_event.shape[1])
    early, middle, late = (part.mean(axis=0) for part in np.array_split(first, 3))
    moves = np.abs([middle - early, late - middle, late - early])
    # What starts from rest moves far more in the last third than between the first two.
    is_under_way = moves[0].max() > 0.1 * moves[1].max()
    is_moving = is_under_way and moves.max() > allowance.limit_pu(len(first) // 3)
    return np.asarray(SWING_OVER_MOVE * moves.max(axis=0) * is_moving)


def _at_own_frequency(frames: Frames, allowance: Allowance, notes: list[str]) -> Frames:
    time_s, count = frames.time_s, pre_event_count(frames)
    first = int(np.searchsorted(time_s, time_s[count - 1] - STEADY_S))
    first = first if len(time_s) - first >= MIN_FRAMES and frames.events else 0
    steady = slice(first, count)
    offset_hz = frequency_offset_hz(time_s[steady], frames.voltages[steady], allowance.noise_pu)
    if not 0 < abs(offset_hz) <= MAX_OFFSET_HZ:
        return frames
    notes.append(
        f"A frequency offset of about {float(f'{1e3 * offset_hz:.1g}'):+g} mHz is removed."
    )
    if first:
        notes.append(f"Only the last {STEADY_S:g} s before the first event is kept.")
    frames = frames.keeping(np.arange(len(time_s)) >= first)
    voltages = without_frequency_offset(frames.time_s, frames.voltages, offset_hz)
    return replace(frames, voltages=voltages)


def _gains(
    frames: Frames,
    pre_event: Complexes,
    allowance: Allowance,
    phase_rad: float,
    unrest_pu: float,
    notes: list[str],
) -> tuple[Complexes, float]:
    """The logarithm of each channel's gain against the operating point, and the error that taking
    those out may leave. They are 0 unless one is clear, or `terminals.pooled` is to average them.
    """
    grid, mean = frames.grid, pre_event.mean(axis=0)
    is_read = np.isfinite(mean) & (mean != 0) & (grid.operating_point != 0)
    logarithms = np.log(np.where(is_read, mean, 1) / np.where(is_read, grid.operating_point, 1))
    ratio, phase = np.abs(logarithms.real).max(), np.abs(logarithms.imag).max()
    doubt_pu = allowance.limit_pu(len(pre_event)) + unrest_pu
    if ratio > MAX_RATIO_ERROR + doubt_pu or phase > phase_rad + doubt_pu:
        return 0 * logarithms, 0.0
    strict = replace(allowance, bias_pu=min(allowance.bias_pu, DEFAULT_TOLERANCE_PU))
    clear_pu = strict.limit_pu(len(pre_event)) + unrest_pu
    if max(ratio, phase) > clear_pu:
        notes.append(
            "The voltages are scaled to start at the operating point, which takes out ratio errors"
            f" of up to {max(np.abs(logarithms).max(), 1e-3):.1%}."
        )
    elif frames.rests_on_network:
        return 0 * logarithms, 0.0
    if frames.rests_on_network and phase <= clear_pu:
        logarithms, phase = logarithms.real.astype(complex), 0
    # A turn may be a slightly different dispatch's, which no scaling mends exactly.
    return logarithms, float(strict.limit_pu(4 * len(pre_event)) + unrest_pu + phase)
