"""events.json: what happened in each run."""

import json
from collections import Counter
from typing import Any

from pydantic import TypeAdapter, ValidationError

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.text import decoded, storable

FILE = "events.json"
EXAMPLE = '{"run_01.csv": [{"type": "trip_branch", "at_s": 0.2, "branch": "7"}]}'
MAX_EVENTS = 1000  # per run
NOT_EVENTS = "voltages", "admittance", "parameters", "history"
_EVENTS = TypeAdapter(tuple[Event, ...])

EventsByRun = dict[str, tuple[Event, ...]]


def read_events(content: bytes) -> EventsByRun:
    """By run name. A list, or the body of a simulation request, names its runs "0", "1", ..."""
    try:
        document = json.loads(decoded(content), object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(FILE, f"is not valid JSON: {error}.") from None
    if isinstance(document, dict) and isinstance(document.get("scenarios"), list):
        for index, scenario in enumerate(document["scenarios"]):
            for name in NOT_EVENTS if isinstance(scenario, dict) else ():
                if scenario.get(name):
                    raise InputError(
                        f"{FILE}.scenarios[{index}].{name}",
                        "a recorded run must start with the grid as it is, at its operating point,"
                        " and be disturbed by events alone; leave this run out.",
                    )
        document = [
            s.get("events", []) if isinstance(s, dict) else s for s in document["scenarios"]
        ]
    if isinstance(document, list):
        document = {str(index): events for index, events in enumerate(document)}
    if not isinstance(document, dict):
        raise InputError(FILE, f"must give each run's list of events, like {EXAMPLE}.")
    return {storable(run): _checked(run, events) for run, events in document.items()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(FILE, f"has the key {key!r} twice in one object; keep one.")
    return dict(pairs)


def _checked(run: str, events: Any) -> tuple[Event, ...]:
    field = f"{FILE}[{run!r}]"
    if not isinstance(events, list):
        raise InputError(field, f"must be a list of events, as in {EXAMPLE}.")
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
