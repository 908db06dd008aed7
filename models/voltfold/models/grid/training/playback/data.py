"""What each source saw and did in the runs, laid out for playback."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.snapshots.operating_point import unit_outputs_mva
from voltfold.models.grid.training.playback.segments import FAST_S, Segment, segments_of

NO_IMPEDANCE_BELOW_PU = 2e-3
STIFF_TIE_BELOW_PU = 1e-2  # the impedance from a source's bus to its neighbours, by its rating
SLOW_SAMPLES_EVERY_S = 0.039  # more would add cost, not knowledge
LOWEST_READABLE_PU = 0.02  # near a short circuit, the voltages no longer tell a source's current


class Start(NamedTuple):
    """A source's operating point."""

    voltage: complex
    current: complex
    outputs_mva: Mapping[str, complex] | None = None  # by unit, if not by the grid's own shares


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
    equilibrium_voltage: complex  # at the grid's own operating point, like the next
    equilibrium_current: complex
    impedance_pu: complex  # as far as the events show it; 0 if the source holds its bus
    base_mva: float
    snapshots: tuple[Start, ...] = ()  # other operating points at which runs start
    start_of_run: Indices | None = None  # (run,) among `starts`; by default, the first

    @property
    def starts(self) -> tuple[Start, ...]:
        return Start(self.equilibrium_voltage, self.equilibrium_current), *self.snapshots

    @property
    def run_starts(self) -> Indices:
        count = len(self.starts_in_equilibrium)
        return np.zeros(count, np.int64) if self.start_of_run is None else self.start_of_run

    @property
    def is_recorded(self) -> bool:
        """Whether any run shows it at work."""
        return bool((self.readable & (self.weight_s > 0)).any())

    def at_rest(self) -> Complexes:
        """(2, step) the voltage and the current at the operating point of each step's run."""
        starts = np.array([start[:2] for start in self.starts])
        return np.asarray(starts[self.run_starts.repeat(np.diff(self.run_steps))].T)

    def current_of(self, unit: Unit, start: Start | None = None) -> complex:
        """Of one of the source's units, in equilibrium."""
        voltage, current, outputs_mva = start or self.starts[0]
        mva = unit.power_mva(self.base_mva * voltage * current.conjugate())
        if outputs_mva is not None:
            mva = sum(outputs_mva[id] for id in unit.id.split())
        return (mva / self.base_mva / voltage).conjugate()


def playback_data(grid: Grid, runs: Iterable[tuple[Run, bool]], degree: int) -> list[SourceData]:
    """Each run comes with whether it starts in equilibrium. One with nothing in it has no steps."""
    numbers, start_of_run, count = {grid: 0}, [], len(grid.sources)
    segments: list[Segment] = []
    run_steps, elapsed_s, in_equilibrium, jumps = [0], [], [], []
    for run, starts_in_equilibrium in runs:
        own, start = segments_of(grid, run, degree), run.snapshot or grid
        start_of_run.append(numbers.setdefault(start, len(numbers)))
        equilibrium = np.where(Network.base_case(start).whole, start.terminals, np.nan)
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
    changes = np.array(jumps).reshape(-1, 2, count) / [
        np.ones(count),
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
            equilibrium_voltage=complex(grid.terminals.voltage[k]),
            equilibrium_current=complex(grid.terminals.current[k]),
            impedance_pu=complex(impedance_pu[k]),
            base_mva=grid.base_mva,
            snapshots=tuple(_start(grid, snapshot, k) for snapshot in list(numbers)[1:]),
            start_of_run=np.array(start_of_run),
        )
        for k in range(count)
    ]


def _start(grid: Grid, snapshot: Grid, source: int) -> Start:
    """With a unit out of service, nothing of the source is played back, so any point will do."""
    own = grid if snapshot.sources[source].units_out else snapshot
    voltage, current = (complex(each[source]) for each in own.terminals)
    is_shared = len(own.sources[source].unit_shares) > 1
    return Start(voltage, current, unit_outputs_mva(own, source) if is_shared else None)


def _readable(grid: Grid, segment: Segment) -> Flags:
    is_live = np.abs(segment.voltage).mean(axis=(1, 2)) > LOWEST_READABLE_PU
    return np.asarray(segment.network.whole & segment.recorded & is_live)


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
