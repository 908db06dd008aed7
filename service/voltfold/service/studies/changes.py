"""Which verdicts differ between two studies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import orjson
from pydantic import ValidationError

from voltfold.grid_cases.limit import Limit
from voltfold.grid_cases.network.elements import in_any_order
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.verdicts import VERDICTS, Verdict
from voltfold.service.jobs.records import Document, Job
from voltfold.service.jobs.store import JobStore
from voltfold.service.studies.settings import StudySettings
from voltfold.service.studies.summary import Summary

MOST_ROWS = Limit(100_000, "rows", "compare the two CSV files instead")
JOBS_AT_ONCE = 200
Kind = Literal["worse", "new", "better", "gone"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_OF_THE_LIST = "contingencies", "elements", "fault", "monte_carlo"
_OF_THE_VERDICT = "limits", "recovery_envelope", "voltage_levels", "measures"


class Side(Strict):
    """A contingency's row in one of the studies."""

    scenario: int
    name: str
    snapshot: str | None
    verdict: Verdict
    severity: float | None
    reasons: list[str]


class Change(Strict):
    change: Kind
    name: str
    before: Side | None
    now: Side | None


class Changes(Strict):
    since: str | None
    """The earlier study. Null if there is none to compare with."""
    counts: dict[Kind | Literal["unchanged"], int]
    changes: list[Change]
    """Those that got worse come first."""
    notes: list[str]
    """What else differs between the studies, and may be the cause."""


def compared(
    now: Iterable[Mapping[str, Any]], before: Iterable[Mapping[str, Any]], since: str | None
) -> Changes:
    """Of rows, the worst first. Those with the same events are the same contingency.

    Studies of the same snapshots are compared at each. Otherwise a contingency's worst row counts.
    """
    tables = [
        [
            (_events_key(row), Side(**{name: row[name] for name in Side.model_fields}))
            for row in rows
        ]
        for rows in (now, before)
    ]
    snapshots = [{side.snapshot for _, side in table} for table in tables]
    by_snapshot = snapshots[0] == snapshots[1]
    names: dict[tuple[int, bytes], set[str]] = defaultdict(set)
    for k, table in enumerate(tables):
        for events, side in table:
            names[k, events].add(side.name)
    ours, theirs = keyed = dict[object, Side](), dict[object, Side]()
    for table, found in zip(tables, keyed, strict=True):
        for events, side in table:
            by_name = len(names[0, events]) > 1 or len(names[1, events]) > 1
            found.setdefault((events, by_name and side.name, by_snapshot and side.snapshot), side)
    changes = [
        Change(
            change=kind,
            name=(ours.get(key) or theirs[key]).name,
            before=theirs.get(key),
            now=ours.get(key),
        )
        for key in ours | theirs
        if (kind := _kind(theirs.get(key), ours.get(key)))
    ]
    counts = Counter(change.change for change in changes)
    return Changes(
        since=since,
        counts={
            **{kind: counts[kind] for kind in KINDS},
            "unchanged": len(ours | theirs) - len(changes),
        },
        changes=sorted(changes, key=lambda change: KINDS.index(change.change)),
        notes=[],
    )


def _events_key(row: Mapping[str, Any]) -> bytes:
    events = (
        event | ({"branch": in_any_order(event["branch"])} if "branch" in event else {})
        for event in row["events"]
    )
    return b"".join(sorted(orjson.dumps(each, option=orjson.OPT_SORT_KEYS) for each in events))


def _kind(before: Side | None, now: Side | None) -> Kind | None:
    if before is None or now is None:
        return "new" if now else "gone"
    if before.verdict == now.verdict:
        return None
    return "worse" if VERDICTS.index(now.verdict) < VERDICTS.index(before.verdict) else "better"


def other_differences(now: Summary, before: Summary) -> list[str]:
    notes = []
    if now.model != before.model:
        was, own = (each.model or "the grid's own devices" for each in (before, now))
        notes.append(f"The earlier study ran on {was}, and this one on {own}.")
    if any(getattr(now, name) != getattr(before, name) for name in _OF_THE_VERDICT):
        notes.append("The studies' limits or measures differ.")
    if now.t_end_s != before.t_end_s:
        notes.append(
            f"The earlier study's runs took {before.t_end_s:g} s, and these {now.t_end_s:g} s."
        )
    return notes


def previous_study(jobs: JobStore, job: Job) -> Job | None:
    """The last that succeeded before it, of its model's name or grid, with its contingencies."""
    wanted, offset = _standard_part(job.request), 0
    while (page := jobs.page(JOBS_AT_ONCE, offset, "succeeded")).total > offset:
        for other in page.jobs:
            is_earlier = other.created < job.created and other.request.get("kind") == "study"
            if is_earlier and _standard_part(other.request) == wanted:
                ours, theirs = (_own_part(jobs.get(each.id).request) for each in (job, other))
                if ours == theirs:
                    return other
        offset += JOBS_AT_ONCE
    return None


def _standard_part(request: Document) -> object:
    """What a brief request shows."""
    owns = [bool(request.get(name)) for name in ("scenarios", "contingency_list", "redispatch")]
    subject = str(request.get("model") or "").partition("@")[0], request.get("grid")
    fields = {name: request[name] for name in _OF_THE_LIST if name in request}
    if not (fields.get("contingencies") or fields.get("monte_carlo")):
        fields["contingencies"] = "n-1"
    try:
        return subject, owns, StudySettings.model_validate(fields).model_dump()
    except ValidationError:  # a field is too long for the brief request
        return subject, owns, fields


def _own_part(request: dict[str, Any]) -> object:
    """Listed scenarios are the same contingencies from any start."""
    listed = [each.get("events") for each in request.get("scenarios", ())]
    return listed, request.get("contingency_list")
