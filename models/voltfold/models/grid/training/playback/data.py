"""What each source saw and did in the runs, laid out for playback."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.runs import Run
from voltfold.models.grid.training.playback.segments import FAST_S, Segment, segments_of

NO_IMPEDANCE_BELOW_PU = 2e-3
STIFF_TIE_BELOW_PU = 1e-2  # the impedance from a source's bus to its neighbours, by its rating
SLOW_SAMPLES_EVERY_S = 0.039  # more would add cost, not knowledge
LOWEST_READABLE_PU = 0.02  # near a short circuit, the voltages no longer tell a source's current


class SourceData(NamedTuple):
    """All runs end to end, in per unit of the grid's base."""

    run_steps: Indices  # (run + 1,) where each run's steps start
    elapsed_s: Reals  # (step,) at its start, since its run's first disturbance
    step_s: Reals  # (step,)
    follows_event: Flags  # (step,)
    weight_s: Reals  # (step,) the time that the sample at its start stands for; 0 if it has none
    voltage: Complexes  # (step, 3) at its start, middle and end
    current: Complexes  # (step, 3)
    readable: Flags  # (step,) the source is running, and its current can be told
    setpoint_step_pu: Reals  # (step,)
    starts_in_equilibrium: Flags  # (run,) if not, it starts from its first voltage and current
    equilibrium_voltage: complex
    equilibrium_current: complex
    impedance_pu: complex  # as far as the events show it; 0 if the source holds its bus
    base_mva: float

    def current_of(self, unit: Unit) -> complex:
        """Of one of the source's units, in equilibrium."""
        source_mva = self.base_mva * self.equilibrium_voltage * self.equilibrium_current.conjugate()
        return (unit.power_mva(source_mva) / self.base_mva / self.equilibrium_voltage).conjugate()


def playback_data(grid: Grid, runs: Iterable[tuple[Run, bool]], degree: int) -> list[SourceData]:
    """Each run comes with whether it starts in equilibrium. One with nothing in it has no steps."""
    terminal = grid.operating_point[grid.source_rows]
    equilibrium = np.stack([terminal, np.conj(grid.source_power_pu / terminal)])
    segments: list[Segment] = []
    run_steps, elapsed_s, in_equilibrium, jumps = [0], [], [], []
    for run, starts_in_equilibrium in runs:
        own = segments_of(grid, run, degree)
        if starts_in_equilibrium and all(event.at_s > 0 for event in run.events):
            own = own[1:]  # nothing happens before the first event
        ends = [(_terminal(grid, each, 0), _terminal(grid, each, -1)) for each in own]
        jumps += [
            b[0] - a[1]
            for a, b in pairwise([(equilibrium, equilibrium)] * starts_in_equilibrium + ends)
        ]
        elapsed_s += [each.knots_s[:-1] - own[0].knots_s[0] for each in own]
        run_steps.append(run_steps[-1] + sum(len(each.sampled) for each in own))
        in_equilibrium.append(starts_in_equilibrium)
        segments += own
    if not segments:
        raise InputError(
            "grid", "every training run stopped at once, so there is nothing to learn from."
        )
    ties_pu = np.abs(grid.admittance.diagonal()[grid.source_rows]) / grid.ratings_pu
    changes = np.array(jumps).reshape(-1, 2, len(terminal)) / [
        np.ones(len(terminal)),
        grid.ratings_pu,
    ]
    impedance_pu = _impedance(changes, ties_pu > 1 / STIFF_TIE_BELOW_PU) / grid.ratings_pu
    step_s = np.concatenate([np.diff(each.knots_s) for each in segments])
    shared = (
        np.array(run_steps),
        np.concatenate(elapsed_s),
        step_s,
        np.concatenate([np.arange(len(each.sampled)) == 0 for each in segments]),
        np.concatenate(list(map(_weights, segments))),
    )
    lengths = [len(each.sampled) for each in segments]
    readable = np.array([_readable(grid, each) for each in segments])
    setpoint_steps = np.array([each.network.setpoint_shift_pu for each in segments])
    return [
        SourceData(
            *shared,
            voltage=np.concatenate([each.voltage[k] for each in segments]),
            current=np.concatenate([each.current[k] for each in segments]),
            readable=readable[:, k].repeat(lengths),
            setpoint_step_pu=setpoint_steps[:, k].repeat(lengths),
            starts_in_equilibrium=np.array(in_equilibrium),
            equilibrium_voltage=complex(equilibrium[0, k]),
            equilibrium_current=complex(equilibrium[1, k]),
            impedance_pu=complex(impedance_pu[k]),
            base_mva=grid.base_mva,
        )
        for k in range(len(terminal))
    ]


def _readable(grid: Grid, segment: Segment) -> Flags:
    return np.asarray(
        segment.network.whole & (np.abs(segment.voltage).mean(axis=(1, 2)) > LOWEST_READABLE_PU)
    )


def _terminal(grid: Grid, segment: Segment, end: int) -> Complexes:
    """(2, source) the voltage and the current at its start (0) or its end (-1); NaN if unknown."""
    both = np.stack([segment.voltage[:, end, end], segment.current[:, end, end]])
    return np.where(_readable(grid, segment), both, np.nan)


def _weights(segment: Segment) -> Reals:
    knots_s, kept = segment.knots_s, list[int]()
    for step in np.flatnonzero(segment.sampled).tolist():
        is_due = not kept or knots_s[step] - knots_s[kept[-1]] > SLOW_SAMPLES_EVERY_S
        if is_due or knots_s[step] - knots_s[0] < FAST_S:
            kept.append(step)
    weight_s = np.zeros(len(segment.sampled))
    weight_s[kept] = np.diff(knots_s[[*kept, -1]])
    return weight_s


def _impedance(jumps: Complexes, stiffly_tied: Flags) -> Complexes:
    """e does not jump at an event, so the terminal voltage jumps by -z times the current's jump.

    A median, because a jump out of a voltage collapse is poorly interpolated, and large. A source
    whose jumps tell nothing starts from the others' median: 0 would say that it holds its bus, and
    a fit never takes that back. Far from every event, the jumps are interpolation errors, which
    show the network's impedance; at a `stiffly_tied` bus, that passes for none.
    """
    parts, reached = np.zeros((jumps.shape[2], 2)), np.zeros(jumps.shape[2], dtype=bool)
    for source, (voltage, current) in enumerate(jumps.T):
        if (seen := np.abs(current) > 1e-6).any():
            reached[source] = True
            z, weights = -voltage[seen] / current[seen], np.abs(current[seen]).clip(max=0.3)
            parts[source] = np.quantile(
                np.c_[z.real, z.imag], 0.5, axis=0, weights=weights, method="inverted_cdf"
            )
    reached &= ~(stiffly_tied & (np.hypot(*parts.T) < NO_IMPEDANCE_BELOW_PU))
    if reached.any():
        parts[~reached] = np.median(parts[reached], axis=0)
    parts[np.hypot(*parts.T) < NO_IMPEDANCE_BELOW_PU] = 0
    return np.asarray(parts[:, 0] + 1j * parts[:, 1])
