"""An answer as JSON or as npz. The JSON is described by the models in `api/replies.py`."""

import io
from typing import Any

import numpy as np
import orjson

from voltfold.service.answers import Answer

NPZ = "application/x-npz"


def to_json(answer: Answer) -> bytes:
    """By orjson straight from the arrays, which is many times faster than through pydantic."""
    rollouts, traces = answer.rollouts, answer.rollouts.traces
    grid = rollouts.grid
    groups = dict(answer.extras)
    parts = {"re": rollouts.voltages.real.copy(), "im": rollouts.voltages.imag.copy()}
    groups["voltages"] = parts | groups.pop("polar", {})
    entries = []
    for k, outcome in enumerate(rollouts.outcomes):
        entry: dict[str, Any] = {"status": outcome.status}
        if outcome.status != "ok":
            entry |= {"detail": outcome.detail, "stopped_at_s": outcome.stopped_at_s}
        entry |= {
            "max_residual_pu": traces.max_residual_pu[k],
            "start_correction_pu": rollouts.start_correction_pu[k],
            "trust": {"level": _level(answer.inside[k]), "reasons": answer.reasons.get(k, [])},
            "dead_buses": [grid.bus_ids[row] for row in rollouts.timelines[k].dead_rows],
            "load_break_at_s": traces.load_break_at_s[k],  # infinity becomes null
        }
        for group, arrays in groups.items():
            entry[group] = {name: np.ascontiguousarray(a[k]) for name, a in arrays.items()}
        entries.append(entry)
    document = _header(answer) | {"rollouts": entries}
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def to_npz(answer: Answer) -> memoryview:
    rollouts, traces = answer.rollouts, answer.rollouts.traces
    dead = np.zeros((len(rollouts.outcomes), rollouts.grid.size), dtype=bool)
    for k, timeline in enumerate(rollouts.timelines):
        dead[k, timeline.dead_rows] = True
    arrays: dict[str, Any] = _header(answer) | {
        "voltages": rollouts.voltages,
        "status": [outcome.status for outcome in rollouts.outcomes],
        "detail": [outcome.detail or "" for outcome in rollouts.outcomes],
        "stopped_at_s": np.array([o.stopped_at_s for o in rollouts.outcomes], dtype=float),
        "max_residual_pu": traces.max_residual_pu,
        "start_correction_pu": rollouts.start_correction_pu,
        "trust": [_level(inside) for inside in answer.inside],
        "trust_reasons": [" ".join(answer.reasons.get(k, [])) for k in range(len(dead))],
        "dead_buses": dead,
        "load_break_at_s": np.where(
            np.isinf(traces.load_break_at_s), np.nan, traces.load_break_at_s
        ),
    }
    prefixes = {"polar": "", "sources": "source_", "branches": "branch_"}
    for group, named in answer.extras.items():
        arrays |= {prefixes[group] + name: array for name, array in named.items()}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getbuffer()


def _level(inside: bool) -> str:
    return "inside" if inside else "outside"


def _header(answer: Answer) -> dict[str, Any]:
    grid = answer.rollouts.grid
    header: dict[str, Any] = {
        **answer.origin,
        "bus_ids": grid.bus_ids,
        "time_s": answer.rollouts.time_s,
    }
    if "sources" in answer.extras:
        header["source_buses"] = [source.bus for source in grid.sources]
    if "branches" in answer.extras:
        header["branch_ids"] = [branch.id for branch in grid.branches]
    return header
