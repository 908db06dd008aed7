"""events.json: where each run starts, and what happened in it."""

import json
from collections import Counter
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.text import decoded, storable

FILE = "events.json"
EXAMPLE = '{"run_01.csv": [{"type": "trip_branch", "at_s": 0.2, "branch": "7"}]}'
MAX_EVENTS = 1000  # per run
NOT_EVENTS = "voltages", "admittance", "parameters", "history", "dispatch"
FOR_THE_SIMULATOR = "name", "t_end_s", "frames_per_s"  # a study's export has these too
_EVENTS = TypeAdapter(tuple[Event, ...])


class Listed(NamedTuple):
    events: tuple[Event, ...]
    snapshot: str | None = None


EventsByRun = dict[str, Listed]


def read_events(content: bytes) -> EventsByRun:
    """By run name. A list, or the body of a simulation request, names its runs "0", "1", ..."""
    document = read_json(content, FILE)
    if isinstance(document, dict) and isinstance(document.get("scenarios"), list):
        document = [
            _of_scenario(index, each, document) for index, each in enumerate(document["scenarios"])
        ]
    if isinstance(document, list):
        is_one_run = any(isinstance(each, dict) and "type" in each for each in document)
        document = {str(k): run for k, run in enumerate([document] if is_one_run else document)}
    if not isinstance(document, dict):
        raise InputError(FILE, f"must give each run's list of events, like {EXAMPLE}.")
    return {storable(run): _listed(f"{FILE}[{run!r}]", each) for run, each in document.items()}


def read_json(content: bytes, field: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(field, f"has the key {key!r} twice in one object; keep one.")
        return dict(pairs)

    try:
        return json.loads(decoded(content), object_pairs_hook=without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(field, f"is not valid JSON: {error}.") from None


def _of_scenario(index: int, scenario: Any, request: dict[str, Any]) -> Any:
    if not isinstance(scenario, dict):
        return scenario
    for name in NOT_EVENTS:
        if scenario.get(name) or (name == "dispatch" and request.get(name)):
            raise InputError(
                f"{FILE}.scenarios[{index}].{name}",
                "a recorded run must start at the operating point of the grid or of a stored"
                " snapshot, and be disturbed by events alone; leave this run out.",
            )
    snapshot = scenario.get("snapshot") or request.get("snapshot")
    return {"events": scenario.get("events", []), "snapshot": snapshot}


def _listed(field: str, run: Any) -> Listed:
    if not isinstance(run, dict) or "events" not in run:
        return Listed(_checked(field, run))
    for key in run.keys() - {*Listed._fields, *FOR_THE_SIMULATOR}:
        raise InputError(f"{field}.{key}", "is not a known field; a run has events and a snapshot.")
    if not isinstance(snapshot := run.get("snapshot"), str | None):
        raise InputError(f"{field}.snapshot", "must be the name of a stored snapshot.")
    return Listed(_checked(f"{field}.events", run["events"]), snapshot or None)


def _checked(field: str, events: Any) -> tuple[Event, ...]:
    if not isinstance(events, list):
        raise InputError(
            field,
            f"must be a list of events, as in {EXAMPLE}, or an object of events and snapshot.",
        )
    if len(events) > MAX_EVENTS:
        raise InputError(field, f"has {len(events):,} events; the limit is {MAX_EVENTS:,}.")
    try:
        return _EVENTS.validate_python(events)
    except ValidationError as error:
        # A misspelt field is also a missing one; the misspelling is the more useful news.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        index, *steps = first["loc"]
        path = "".join(f".{step}" for step in steps[1:])  # the first is the event's type
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            problem = "is not a known field; check its spelling"
        raise InputError(f"{field}[{index}]{path}", f"{problem}.") from None
