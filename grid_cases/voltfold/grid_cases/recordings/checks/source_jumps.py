"""Tells a wrong event at a source's bus, which the load equations cannot, from the other runs.

A machine's inner voltage e = v + z i does not jump. The current i follows from the voltages and the
listed events, so a wrong event shows as a jump in e. The impedance z is the one on which most
events agree. A source that is no voltage behind an impedance finds no agreement and is left alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.checks.balance import DEVIATIONS
from voltfold.grid_cases.recordings.checks.checking import CheckedRun
from voltfold.grid_cases.recordings.checks.frames import (
    change_times_s,
    equations_of,
    segments_between,
)

MIN_EVENTS = 6
MAX_GAP_S = 0.05
LOWEST_VM_PU = 0.6  # below this a device may limit its current
# Jumps of e, as shares of the largest jump of a source's voltage. Round-rotor machines with their
# controls, sampled at 50 Hz, stay under 0.2; a load step of the wrong sign gives 6.
AGREES, CONTRADICTS = 0.3, 1.5
# A grid-following inverter's e jumps by more than this share of its own voltage's jump.
CURRENT_SOURCE_SHARE = 0.5
NEAR_SHARE = 0.3  # of the largest jump


@dataclass(frozen=True, eq=False)
class _Crossing:
    """From the last frame before an event to the first after it. Arrays are by source."""

    run: CheckedRun
    at_s: float
    voltage_pu: Complexes  # the change
    current_pu: Complexes  # the change; NaN where the source is off or its voltage is low
    swing_pu: float  # how far a voltage moves in as long a time after the event
    admittance_pu: Reals  # by which noise on the voltages enters the current


def check_source_jumps(
    grid: Grid, new: Sequence[CheckedRun], earlier: Sequence[CheckedRun] = ()
) -> None:
    # A measured current is the unit's own, whatever the events say.
    runs = [each for each in (*earlier, *new) if each.run.powers_pu is None]
    crossings = [each for run in runs for each in _crossings(run.run.snapshot or grid, run)]
    if len(crossings) < MIN_EVENTS or not grid.sources:
        return
    voltage = np.array([each.voltage_pu for each in crossings])
    current = np.array([each.current_pu for each in crossings])
    admittance = np.array([each.admittance_pu for each in crossings])
    step_noise = np.array([np.sqrt(2) * each.run.noise_pu for each in crossings])[:, None]
    swing = np.array([each.swing_pu for each in crossings])
    largest = np.abs(voltage).max(axis=1)
    telling = np.abs(current) > 1e-3 + DEVIATIONS * step_noise * admittance
    for source in np.flatnonzero(telling.sum(axis=0) >= MIN_EVENTS):
        used = telling[:, source]
        ratios = -voltage[used, source] / current[used, source]
        impedance = complex(np.median(ratios.real), np.median(ratios.imag))
        inner = np.abs(voltage[:, source] + impedance * current[:, source])
        noise = step_noise[:, 0] * (1 + abs(impedance) * admittance[:, source])
        unexplained = inner - DEVIATIONS * noise - 3 * swing - 1e-3
        # Far events move a source too little to show that it has no impedance of its own.
        near = used & (np.abs(voltage[:, source]) > NEAR_SHARE * largest)
        shares = (inner - DEVIATIONS * noise)[near] / np.abs(voltage[near, source])
        if near.any() and np.median(shares) > CURRENT_SOURCE_SHARE:
            continue
        if np.mean(unexplained[used] <= AGREES * largest[used]) < 0.8:
            continue
        for index in np.flatnonzero(unexplained > CONTRADICTS * largest):
            crossing = crossings[index]
            if crossing.run in new:
                raise InputError(
                    crossing.run.run.name,
                    f"by the events listed at {crossing.at_s:g} s, the current of the source at"
                    f" bus {grid.sources[source].bus} jumps by {abs(current[index, source]):.2g}"
                    f" pu. Its voltage is {inner[index]:.2g} pu from how it answers such a jump in"
                    " the other runs. Likely an event at that bus, or on a branch between two"
                    " sources, is missing or has the wrong size or sign.",
                )


def _crossings(grid: Grid, checked: CheckedRun) -> Iterator[_Crossing]:
    run, rows = checked.run, grid.source_rows
    networks = [each.network for each in equations_of(run.name, grid, run.events)]
    changes_s = change_times_s(run.events)
    segments = segments_between(run.time_s, changes_s)
    for index, at_s in enumerate(changes_s.tolist()):
        start, at, stop = segments[index].start, segments[index].stop, segments[index + 1].stop
        if not start < at < stop - 1:
            continue
        (gap_s, next_s), v = np.diff(run.time_s[at - 1 : at + 2]), run.voltages[at - 1 : at + 2]
        if gap_s <= MAX_GAP_S:
            before, after = networks[index : index + 2]
            yield _Crossing(
                checked,
                at_s,
                (v[1] - v[0])[rows],
                _current_pu(grid, after, v[1]) - _current_pu(grid, before, v[0]),
                float(np.abs(v[2] - v[1]).max() * gap_s / next_s),
                np.sqrt((abs(after.admittance) ** 2).sum(axis=1))[rows],
            )


def _current_pu(grid: Grid, network: Network, v: Complexes) -> Complexes:
    rows = grid.source_rows
    known = network.whole & (np.abs(v[rows]) > LOWEST_VM_PU)
    power = generation_pu(network.admittance, network.loads, v)[rows]
    return np.where(known, np.conj(power / np.where(known, v[rows], 1)), np.nan)
