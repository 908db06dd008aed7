"""An answer as JSON or as npz. The JSON is described by the models in `api/replies.py`."""

import io
import zipfile
from typing import Any

import numpy as np
import orjson
from numpy.lib import format as npy

from voltfold.models.grid.fleet.settings import NAMES
from voltfold.service.answers import Answer

NPZ = "application/x-npz"
Pieces = list[memoryview]  # of a file, in order. They point into the answer's arrays.


def to_json(answer: Answer) -> Pieces:
    """By orjson straight from the arrays, which is many times faster than through pydantic."""
    rollouts, traces = answer.rollouts, answer.rollouts.traces
    grid = rollouts.grid
    groups = dict(answer.extras)
    parts = {"re": rollouts.voltages.real.copy(), "im": rollouts.voltages.imag.copy()}
    groups["voltages"] = parts | groups.pop("polar", {})
    entries, trust = [], answer.trust
    for k, outcome in enumerate(rollouts.outcomes):
        entry: dict[str, Any] = {"status": outcome.status}
        if outcome.status != "ok":
            entry |= {"detail": outcome.detail, "stopped_at_s": outcome.stopped_at_s}
        entry |= {
            "max_residual_pu": traces.max_residual_pu[k],
            "start_correction_pu": rollouts.start_correction_pu[k],
            "trust": {"level": trust[k], "reasons": answer.reasons.get(k, [])},
            "dead_buses": [grid.bus_ids[row] for row in rollouts.timelines[k].dead_rows],
            "load_break_at_s": traces.load_break_at_s[k],  # infinity becomes null
        }
        if k in rollouts.devices.estimated:
            entry["parameters"] = rollouts.devices.estimated[k]
        for group, arrays in groups.items():
            entry[group] = {name: np.ascontiguousarray(a[k]) for name, a in arrays.items()}
        entries.append(entry)
    document = _header(answer) | {"rollouts": entries}
    return [memoryview(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))]


def to_npz(answer: Answer) -> Pieces:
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
        "trust": answer.trust,
        "trust_reasons": [" ".join(answer.reasons.get(k, [])) for k in range(len(dead))],
        "dead_buses": dead,
        "load_break_at_s": np.where(
            np.isinf(traces.load_break_at_s), np.nan, traces.load_break_at_s
        ),
    }
    prefixes = {"polar": "", "sources": "source_", "branches": "branch_"}
    for group, named in answer.extras.items():
        arrays |= {prefixes[group] + name: array for name, array in named.items()}
    return zipped(arrays | _estimated(answer))


def _estimated(answer: Answer) -> dict[str, Any]:
    """The parameters of scenarios with a history, each (scenario, source); NaN for the others."""
    rollouts, arrays = answer.rollouts, dict[str, Any]()
    for k, by_bus in rollouts.devices.estimated.items():
        if not arrays:
            shape = len(rollouts.outcomes), len(by_bus)
            arrays = {name: np.full(shape, np.nan) for name in NAMES}
            arrays["source_buses"] = list(by_bus)
        for name in NAMES:
            arrays[name][k] = [own[name] for own in by_bus.values()]
    return arrays


class _Collector(io.RawIOBase):
    """A file that keeps what it is given without copying it."""

    def __init__(self) -> None:
        self.pieces: Pieces = []

    def write(self, data: Any) -> int:
        self.pieces.append(memoryview(data))
        return len(self.pieces[-1])


def zipped(arrays: dict[str, Any]) -> Pieces:
    """What `np.savez` writes, without the two copies that it makes of each array."""
    file = _Collector()
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            array = np.asarray(values, order="C")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                member.write(array.reshape(-1).view(np.uint8).data)
    return file.pieces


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
