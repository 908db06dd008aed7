"""The runs of the user's own simulator that would settle most of a study's unsure verdicts."""

import math
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic import TypeAdapter

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.recordings.checks.frames import shifted
from voltfold.grid_cases.recordings.runs import Run
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.stored import UnreadableError
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.metrics.samples import change_times
from voltfold.models.grid.training.next_runs import gaps_of, most_informative
from voltfold.models.grid.training.split import HELD_OUT, GroupKeys, folds_of, group_keys
from voltfold.service.errors import ConflictError
from voltfold.service.storage.datasets import RunEntry
from voltfold.service.stores import Stores
from voltfold.service.studies.results import Results
from voltfold.service.studies.row_scenarios import row_scenario, subject_of
from voltfold.service.studies.summary import Summary

USUAL_RUNS, MOST_RUNS = 6, 50
LEAD_IN_S, FRAMES_PER_S, FRAMES_BETWEEN_EVENTS, MOST_FRAMES_PER_S = 0.2, 50, 3, 1000
# Of the unsure rows, so many bus-seconds are rolled out: some seconds of work.
BUS_SECONDS, ROWS_LOOKED_AT = 2**17, (2 * MOST_RUNS, 512)
_EVENTS = TypeAdapter(tuple[Event, ...])


class ListedRun(Strict):
    """An entry of events.json."""

    name: str
    snapshot: str | None
    t_end_s: float
    """Record at least so long, like `frames_per_s`."""
    frames_per_s: int
    events: tuple[Event, ...]
    """The study's, after a lead-in at rest."""


class NextRun(Strict):
    file: str
    """Its key in `events`."""
    scenario: int
    """Its number in the study."""
    covers: float
    """How many rows' worth of the model's doubt it addresses, beyond the runs before it. This
    ranks the runs, and is no promise."""
    held_out: bool
    """Added in this order, it would check the next version, and not be learned from."""


class NextRuns(Strict):
    model: str | None
    grid: str
    dataset: str | None
    """The one to add the runs to, if the model has one."""
    unsure: int
    looked_at: int
    runs: list[NextRun]
    events: dict[str, ListedRun]
    """Save this as events.json."""
    notes: list[str]

    def events_file(self) -> bytes:
        return orjson.dumps(self.model_dump(mode="json")["events"], option=orjson.OPT_INDENT_2)


class Candidate(NamedTuple):
    number: int
    listed: ListedRun
    scenario: Scenario


def next_runs(request: dict[str, Any], results: Results, stores: Stores, count: int) -> NextRuns:
    summary = results.summary()
    subject, dataset = subject_of(results, stores), _dataset_of(summary, stores)
    grid = subject if isinstance(subject, Grid) else subject.grid
    candidates, notes = candidates_of(request, results, stores, grid)
    runs, events = [], {}
    if candidates:
        have = dataset_keys(stores, dataset)
        keys = [keys_of(each.listed.events) for each in candidates]
        t_end_s = max(each.listed.t_end_s for each in candidates)
        gaps = gaps_of(subject, [each.scenario for each in candidates], t_end_s)
        # A run that the dataset has, but this version has not seen, need not be made again.
        had = {(r.snapshot, keys_of(r.events)): r.duration_s for r in _entries(stores, dataset)}
        is_new = [
            had.get((each.listed.snapshot, key), 0) < each.listed.t_end_s - LEAD_IN_S
            for each, key in zip(candidates, keys, strict=True)
        ]
        chosen = most_informative(
            gaps._replace(is_usable=gaps.is_usable & is_new), keys, have, count
        )
        folds = folds_of([*have, *(keys[each.scenario] for each in chosen)])[len(have) :]
        for place, ((k, covers), fold) in enumerate(zip(chosen, folds, strict=True), 1):
            file, (number, listed, _) = f"run_{place:02}.csv", candidates[k]
            runs.append(
                NextRun(
                    file=file, scenario=number, covers=round(covers, 1), held_out=fold == HELD_OUT
                )
            )
            events[file] = listed
        if len(runs) < min(count, len(candidates)):
            notes.append(
                "Training would learn nothing from the other unsure scenarios: they lose"
                " synchronism, fail or cut off a plant, or the dataset has them or would hold them"
                " out."
            )
    return NextRuns(
        model=summary.model,
        grid=summary.grid,
        dataset=dataset,
        unsure=summary.verdicts["unsure"],
        looked_at=len(candidates),
        runs=runs,
        events=events,
        notes=notes if summary.verdicts["unsure"] else ["No verdict is unsure."],
    )


def candidates_of(
    request: dict[str, Any], results: Results, stores: Stores, grid: Grid
) -> tuple[list[Candidate], list[str]]:
    """Of the unsure rows, or of an even sample of too many. Also notes on those left out."""
    summary, ranks = results.summary(), results.ranks("unsure")
    most = int(np.clip(BUS_SECONDS / (grid.size * summary.t_end_s), *ROWS_LOOKED_AT))
    sample = np.linspace(0, len(ranks) - 1, min(most, len(ranks))).round().astype(int)
    found, left_out, obstacles = [], Counter[str](), dict[object, str | None]()
    for rank in sample.tolist():
        row = orjson.loads(next(results.rows(ranks[rank : rank + 1])))
        number, name, events = (
            row["scenario"],
            row["snapshot"],
            _EVENTS.validate_python(row["events"]),
        )
        # Generated scenarios of one snapshot all start alike.
        key = number if request.get("scenarios") else name
        if key not in obstacles:
            obstacles[key] = _obstacle(request, summary, number, stores)
        if why := obstacles[key] or (None if events else "nothing happens in them"):
            left_out[why] += 1
            continue
        listed = _listed(row["name"], name, events, summary.t_end_s)
        snapshot = stores.snapshots.get(grid, name) if name else None
        found.append(Candidate(number, listed, Scenario(events=listed.events, snapshot=snapshot)))
    notes = [f"{n} of the unsure rows are left out, as {why}." for why, n in left_out.items()]
    if len(sample) < len(ranks):
        notes.insert(0, f"The choice is from {len(sample)} of the {len(ranks):,} unsure rows.")
    return found, notes


def keys_of(events: tuple[Event, ...]) -> GroupKeys:
    return group_keys(Run("", np.zeros(0), np.zeros(0, complex), events))


def dataset_keys(stores: Stores, dataset: str | None) -> list[GroupKeys]:
    return [keys_of(run.events) for run in _entries(stores, dataset) if run.events]


def _entries(stores: Stores, dataset: str | None) -> list[RunEntry]:
    return stores.datasets.contents(dataset).runs if dataset else []


def _dataset_of(summary: Summary, stores: Stores) -> str | None:
    if summary.model is not None:
        with suppress(InputError, UnreadableError):
            name = stores.models.card(stores.models.resolve(summary.model)).dataset
            return name if name and stores.datasets.grid_of(name) == summary.grid else None
    return None


def _obstacle(request: dict[str, Any], summary: Summary, number: int, stores: Stores) -> str | None:
    """Why no dataset could take a run of it."""
    try:
        given = row_scenario(request, summary, number, stores)
    except ConflictError:
        return "their snapshot has been deleted or replaced"
    if given.dispatch or given.voltages or given.admittance or given.history:
        return (
            "a recorded run must start at rest, at the grid's operating point or a stored snapshot."
            " Store a dispatch as a snapshot, and study that"
        )
    return "they change the units' parameters" if given.parameters else None


def _listed(
    name: str, snapshot: str | None, events: tuple[Event, ...], t_end_s: float
) -> ListedRun:
    events = tuple(event for event in events if event.at_s <= t_end_s) or events
    delay_s = max(LEAD_IN_S - min(event.at_s for event in events), 0)
    events, t_end_s = shifted(events, delay_s, 9), round(t_end_s + delay_s, 9)
    changes_s = change_times(Scenario(events=events), t_end_s)
    shortest_s = min((later - earlier for earlier, later in pairwise(changes_s)), default=t_end_s)
    tens = math.ceil(round(FRAMES_BETWEEN_EVENTS / shortest_s / 10, 6))
    return ListedRun(
        name=name,
        snapshot=snapshot,
        t_end_s=t_end_s,
        frames_per_s=min(max(10 * tens, FRAMES_PER_S), MOST_FRAMES_PER_S),
        events=events,
    )
