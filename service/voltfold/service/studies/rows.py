"""A study's table, one row for each scenario, as JSON and as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal

import orjson
from pydantic import TypeAdapter

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import name_of
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.text import decoded
from voltfold.models.grid.screening.clearing import Clearing
from voltfold.models.grid.screening.criteria import KINDS
from voltfold.models.grid.screening.modes import Mode
from voltfold.models.grid.screening.verdicts import VERDICTS, Finding, Verdict
from voltfold.models.grid.simulation.rollouts import Status
from voltfold.service.studies.study import Named

_ROWS_AT_ONCE = 500
_EVENTS = TypeAdapter(list[Event])
_SIMULATORS_SHARE_IN_1 = 5e-6
# A spreadsheet would take a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


class Row(Strict):
    """A metric is null if there is nothing to measure, or if the run is too short to show it."""

    scenario: int
    """Its number, from 0."""
    name: str
    snapshot: str | None
    """The stored one that it starts from, before any `dispatch`."""
    verdict: Verdict
    severity: float | None
    """The most that is used of the room between rest and a limit. Null: beyond measure."""
    broken: list[str]
    """Names of limits, and `islanded`, `lost_load`, `pole_slip` or `collapse`."""
    reasons: list[str]
    status: Status
    trust: Literal["inside", "outside"]
    judged_by: Literal["model", "simulator"]
    lost_load_mw: float
    vm_min_pu: float | None
    vm_min_bus: str | None
    vm_min_bus_name: str | None
    vm_min_at_s: float | None
    vm_min_limit_pu: float | None
    """At that bus. With limits by voltage level, it is the bus that comes nearest its own."""
    vm_max_pu: float | None
    vm_max_bus: str | None
    vm_max_bus_name: str | None
    vm_max_at_s: float | None
    vm_max_limit_pu: float | None
    recovery_s: float | None
    recovery_bus: str | None
    recovery_bus_name: str | None
    recovery_at_s: float | None
    frequency_min_hz: float | None
    frequency_min_bus: str | None
    frequency_min_bus_name: str | None
    frequency_min_at_s: float | None
    frequency_max_hz: float | None
    frequency_max_bus: str | None
    frequency_max_bus_name: str | None
    frequency_max_at_s: float | None
    rocof_hz_per_s: float | None
    rocof_bus: str | None
    rocof_bus_name: str | None
    rocof_at_s: float | None
    angle_spread_degree: float | None
    angle_spread_bus: str | None
    angle_spread_bus_name: str | None
    angle_spread_at_s: float | None
    damping_percent: float | None
    damping_bus: str | None
    damping_bus_name: str | None
    damping_at_s: float | None
    settling_s: float | None
    settling_bus: str | None
    settling_bus_name: str | None
    settling_at_s: float | None
    loading_percent: float | None
    loading_branch: str | None
    loading_branch_name: str | None
    loading_at_s: float | None
    envelope_margin_pu: float | None
    """With a recovery envelope: the least that a voltage stays above it."""
    envelope_bus: str | None
    envelope_bus_name: str | None
    envelope_at_s: float | None
    mode_damping_percent: float | None
    """On request: of the least damped mode after the events, which `mode` describes."""
    mode_frequency_hz: float | None
    mode: Mode | None
    critical_clearing_s: float | None
    """On request: the longest that the fault may last and be secure."""
    insecure_clearing_s: float | None
    """The shortest that was found insecure."""
    ranges: dict[str, tuple[float | None, float | None]]
    """For each metric that has a limit, where the truth lies. Null is an open end."""
    events: list[Event]
    parameters: dict[str, dict[str, float]] | None
    error_share: float
    """Behind its `ranges`: a metric may be off by this share of how far its quantity moved."""


_EMPTY: dict[str, Any] = dict.fromkeys(Row.model_fields)
_PLACES = {
    name: (
        kind.place,
        *(f"{kind.stem}_{end}" for end in (kind.place, f"{kind.place}_name", "at_s")),
    )
    for name, kind in KINDS.items()
    if kind.place
}


def row_json(
    grid: Grid,
    number: int,
    named: Named,
    finding: Finding,
    limited: Iterable[str],
    clearing: Clearing | None,
) -> bytes:
    """A `Row`, written without pydantic for speed. orjson writes NaN and infinity as null."""
    name, snapshot, scenario = named
    row = _EMPTY | {
        "scenario": number,
        "name": name,
        "snapshot": snapshot,
        "verdict": finding.verdict,
        "severity": finding.severity,
        "broken": finding.broken,
        "reasons": finding.reasons,
        "status": finding.status,
        "trust": "inside" if finding.inside else "outside",
        "judged_by": "simulator" if finding.simulated else "model",
        "lost_load_mw": finding.lost_load_mw,
        "vm_min_limit_pu": finding.limits.get("vm_min_pu"),
        "vm_max_limit_pu": finding.limits.get("vm_max_pu"),
    }
    for metric, (value, _, _, id, at_s) in finding.readings.items():
        row[metric] = value
        if at_s >= 0:
            kind, where, where_name, when = _PLACES[metric]
            row[where], row[where_name], row[when] = id, name_of(grid, kind, id), at_s
    if finding.mode:
        row["mode_frequency_hz"], row["mode"] = finding.mode.frequency_hz, finding.mode.model_dump()
    row["critical_clearing_s"], row["insecure_clearing_s"] = clearing or (None, None)
    row["ranges"] = {metric: finding.readings[metric][1:3] for metric in limited}
    row["events"] = [event.model_dump() for event in scenario.events]
    row["parameters"] = scenario.parameters
    row["error_share"] = finding.error_share
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


def migrated(stored: bytes, models_share: float) -> bytes:
    """From format 1, in which all that the model judged had the summary's `error_share`."""
    row = _EMPTY | orjson.loads(stored)
    row["error_share"] = models_share if row["judged_by"] == "model" else _SIMULATORS_SHARE_IN_1
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


def as_csv(rows: Iterable[bytes]) -> Iterator[str]:
    """Text is quoted, and never starts like a formula. Nested fields are JSON."""
    columns, rows = list(Row.model_fields), iter(rows)
    yield ",".join(columns) + "\r\n"
    while some := [orjson.loads(row) for row in islice(rows, _ROWS_AT_ONCE)]:
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(column, row[column]) for column in columns] for row in some)
        yield text.getvalue()


def from_csv(content: bytes, field: str) -> list[dict[str, Any]]:
    """What a comparison needs of a table that `as_csv` wrote."""
    try:
        return [
            {
                "scenario": int(line["scenario"]),
                "name": line["name"],
                "snapshot": line.get("snapshot") or None,
                "verdict": VERDICTS[VERDICTS.index(line["verdict"])],
                "severity": float(line["severity"]) if line["severity"] else None,
                "reasons": [line["reasons"]],
                "events": _EVENTS.dump_python(_EVENTS.validate_json(line["events"])),
            }
            for line in csv.DictReader(io.StringIO(decoded(content)))
        ]
    except (KeyError, TypeError, ValueError, csv.Error):
        raise InputError(field, "must be a study's table, as --out saved it.") from None


def _cell(column: str, value: Any) -> Any:
    if column in ("broken", "reasons"):
        value = " ".join(value)
    elif isinstance(value, list | dict):
        value = orjson.dumps(value).decode()
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "\n"))
    ):
        return f"'{value}"
    return value
