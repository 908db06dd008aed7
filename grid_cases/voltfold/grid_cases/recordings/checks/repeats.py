"""Runs that a dataset already has. A copy among the held-out runs would flatter the model."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from voltfold.grid_cases.arrays import or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.checks.balance import DEVIATIONS
from voltfold.grid_cases.recordings.checks.checking import CheckedRun
from voltfold.grid_cases.recordings.checks.frames import shifted
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.stored import digest

SAME_PU = 2e-6  # what another unit or angle frame leaves of a copy
COMPARED = 20  # of the earlier runs with the same events


def without_repeats(
    new: Sequence[CheckedRun], earlier: Sequence[CheckedRun] = ()
) -> tuple[list[CheckedRun], list[str]]:
    """The new runs that are no copies, and notes on copies and on repeated events."""
    by_events: dict[str, list[CheckedRun]] = defaultdict(list)
    by_voltages: dict[str, Run] = {}
    kept, notes = [], []
    for index, checked in enumerate([*earlier, *new]):
        run, key = checked.run, events_key(checked.run) + checked.run.start_key
        twin = by_voltages.setdefault(digest(run.voltages.tobytes()), run)
        if index >= len(earlier):
            moved_pu = np.ptp(np.abs(or_zero(run.voltages)), axis=0).max()
            if events_key(twin) != events_key(run) and moved_pu > SAME_PU:
                raise InputError(
                    run.name,
                    f"has the voltages of {twin.name} but other events; one is mislabelled.",
                )
            findings = [_compare(checked, other) for other in by_events[key][-COMPARED:]]
            is_copy, note = max(findings, key=lambda found: found[0], default=(False, ""))
            notes += [note] * bool(note)
            if is_copy:
                continue
            kept.append(checked)
        by_events[key].append(checked)
    return kept, notes


def first_event_s(run: Run) -> float:
    return min((event.at_s for event in run.events), default=0.0)


def events_key(run: Run) -> str:
    """The grid is in equilibrium until the first event, whose time so makes no difference."""
    events = shifted(run.events, -first_event_s(run), 4)
    return "".join(sorted(event.model_dump_json() for event in events))


def _signals(run: Run) -> set[int]:
    """The rows whose voltage it has. Other recorders' files of one event are no copies."""
    return set(np.flatnonzero(run.known_buses).tolist())


def _compare(new: CheckedRun, old: CheckedRun) -> tuple[bool, str]:
    """Whether `new` is a copy of `old`, which has the same events, and what to tell the user."""
    ours, theirs = ((c.run.time_s - first_event_s(c.run)).round(5) for c in (new, old))
    _, here, there = np.intersect1d(ours, theirs, return_indices=True)
    gap_pu = or_zero(np.abs(new.run.voltages[here] - old.run.voltages[there])).max(initial=0)
    noise_pu = float(np.hypot(new.noise_pu, old.noise_pu))
    # Independent noise would differ by more than `noise_pu` somewhere.
    is_within = np.isin(ours[ours >= 0], theirs).all() and _signals(new.run) <= _signals(old.run)
    if gap_pu <= SAME_PU + noise_pu and is_within:
        return True, f"{new.run.name} is left out: it is a copy of {old.run.name}."
    start = f"{new.run.name} has the same events as {old.run.name}"
    if gap_pu > 1e-3 + DEVIATIONS * noise_pu:
        return False, (
            f"{start}, but voltages that differ by up to {gap_pu:.2g} pu. No one model fits both:"
            " check that they come from the same devices."
        )
    return False, f"{start}, so it is no independent test of a model that has learned from that."
