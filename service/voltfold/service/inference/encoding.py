"""A result as JSON or as npz. The JSON is described by `api/schemas/rollouts.py`."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray

from voltfold.service.inference.npz import NpzWriter, Piece, Pieces, Summed
from voltfold.service.inference.predictor import Result

_PREFIXES = {"polar": "", "sources": "source_", "units": "unit_", "branches": "branch_"}

P = TypeVar("P")


class Encoder(Protocol[P]):
    """Writes one reply from the results of consecutive slices of its scenarios."""

    def prepare(self, result: Result) -> P:
        """The slow part, which any thread may do, in any order."""

    def add(self, part: P) -> Pieces: ...

    def finish(self) -> Iterator[Piece]: ...


class JsonEncoder:
    """By orjson straight from the arrays, which is many times faster than through pydantic."""

    def __init__(self) -> None:
        self._begun = False

    def prepare(self, result: Result) -> tuple[bytes, bytes]:
        header, entries = _header(result) | {"engine": result.engine}, _entries(result)
        option = orjson.OPT_SERIALIZE_NUMPY
        return orjson.dumps(header, option=option), orjson.dumps(entries, option=option)

    def add(self, part: tuple[bytes, bytes]) -> Pieces:
        header, entries = part
        before = b"," if self._begun else header[:-1] + b',"rollouts":['
        self._begun = True
        return [before, memoryview(entries)[1:-1]]

    def finish(self) -> Iterator[Piece]:
        yield b"]}"


class _Arrays(NamedTuple):
    header: dict[str, Any]
    voltages: NDArray[Any]
    summed: Summed  # the same
    by_scenario: dict[str, NDArray[Any]]


class NpzEncoder:
    """The voltages go out as they come. All else has to wait until they are through."""

    def __init__(self, scenarios: int) -> None:
        self._scenarios, self._writer = scenarios, NpzWriter()
        self._header: dict[str, Any] = {}
        self._kept: list[dict[str, NDArray[Any]]] = []

    def prepare(self, result: Result) -> _Arrays:
        header = _header(result)
        if not result.bus_ids:
            header["bus_ids"] = np.zeros(0, dtype=str)  # or NumPy would take them for numbers
        if result.rollouts.devices.estimated:
            header["source_buses"] = [source.bus for source in result.rollouts.grid.sources]
        return _Arrays(header, result.voltages, Summed.of(result.voltages), _columns(result))

    def add(self, part: _Arrays) -> Pieces:
        pieces: Pieces = []
        if not self._kept:
            shape = self._scenarios, *part.voltages.shape[1:]
            pieces.append(self._writer.begin("voltages", part.voltages.dtype, shape))
        self._header |= part.header
        self._kept.append(part.by_scenario)
        return [*pieces, self._writer.summed_rows(part.summed)]

    def finish(self) -> Iterator[Piece]:
        writer, kept = self._writer, self._kept
        yield writer.end()
        for name, values in self._header.items():
            yield from writer.array(name, values)
        if len(kept) == 1:
            for name, values in kept[0].items():
                yield from writer.array(name, values)
        else:
            for name in dict.fromkeys(name for part in kept for name in part):
                yield from writer.stacked(name, [self._of(part, name) for part in kept])
        yield writer.close()

    def _of(self, part: dict[str, NDArray[Any]], name: str) -> NDArray[Any]:
        """A slice without a history has no parameters."""
        if name in part:
            return part[name]
        return np.full((len(part["status"]), len(self._header["source_buses"])), np.nan)


def to_json(result: Result) -> Pieces:
    return _whole(JsonEncoder(), result)


def to_npz(result: Result) -> Pieces:
    return _whole(NpzEncoder(len(result.inside)), result)


def _whole(encoder: Encoder[P], result: Result) -> Pieces:
    return [*encoder.add(encoder.prepare(result)), *encoder.finish()]


def _entries(result: Result) -> list[dict[str, Any]]:
    rollouts, traces = result.rollouts, result.rollouts.traces
    grid = rollouts.grid
    groups = dict(result.extras)
    parts = {"re": result.voltages.real, "im": result.voltages.imag}
    groups["voltages"] = parts | groups.pop("polar", {})
    entries, trust = [], result.trust
    for k, outcome in enumerate(rollouts.outcomes):
        entry: dict[str, Any] = {"status": outcome.status}
        if outcome.status != "ok":
            entry |= {"detail": outcome.detail, "stopped_at_s": outcome.stopped_at_s}
        elif outcome.detail:
            entry["detail"] = outcome.detail
        entry |= {
            "max_residual_pu": traces.max_residual_pu[k],
            "start_correction_pu": rollouts.start_correction_pu[k],
            "start_offset_mw": rollouts.start_offset_mw[k],
            "trust": {
                "level": trust[k],
                "reasons": result.reasons.get(k, []),
                "error_estimate": result.error_estimate[k],
            },
            "dead_buses": [grid.bus_ids[row] for row in rollouts.timelines[k].dead_rows.tolist()],
            "load_break_at_s": traces.load_break_at_s[k],  # infinity becomes null
        }
        if k in rollouts.devices.estimated:
            entry["parameters"] = rollouts.devices.estimated[k]
        for group, arrays in groups.items():
            entry[group] = {name: np.ascontiguousarray(a[k]) for name, a in arrays.items()}
        entries.append(entry)
    return entries


def _columns(result: Result) -> dict[str, NDArray[Any]]:
    rollouts, traces, outcomes = result.rollouts, result.rollouts.traces, result.rollouts.outcomes
    dead, reasons = np.zeros((len(outcomes), rollouts.grid.size), dtype=bool), [""] * len(outcomes)
    for k, timeline in enumerate(rollouts.timelines):
        if len(rows := timeline.dead_rows):
            dead[k, rows] = True
    for k, sentences in result.reasons.items():
        reasons[k] = " ".join(sentences)
    arrays: dict[str, NDArray[Any]] = {
        "engine": np.full(len(outcomes), result.engine),
        "status": np.array([outcome.status for outcome in outcomes]),
        "detail": np.array([outcome.detail or "" for outcome in outcomes]),
        "stopped_at_s": np.array([outcome.stopped_at_s for outcome in outcomes], dtype=float),
        "max_residual_pu": traces.max_residual_pu,
        "start_correction_pu": rollouts.start_correction_pu,
        "start_offset_mw": rollouts.start_offset_mw,
        "trust": np.array(result.trust),
        "trust_reasons": np.array(reasons),
        "error_estimate": result.error_estimate,
        "dead_buses": dead if result.rows is None else dead[:, result.rows],
        "load_break_at_s": np.where(
            np.isinf(traces.load_break_at_s), np.nan, traces.load_break_at_s
        ),
    }
    for group, named in result.extras.items():
        arrays |= {_PREFIXES[group] + name: array for name, array in named.items()}
    return arrays | _estimated(result)


def _estimated(result: Result) -> dict[str, NDArray[Any]]:
    """The parameters of scenarios with a history, each (scenario, source); NaN for the others."""
    rollouts = result.rollouts
    arrays: dict[str, NDArray[Any]] = {}
    for k, by_bus in rollouts.devices.estimated.items():
        for column, source in enumerate(rollouts.grid.sources):
            for name, value in by_bus.get(source.bus, {}).items():
                if name not in arrays:
                    shape = len(rollouts.outcomes), len(rollouts.grid.sources)
                    arrays[name] = np.full(shape, np.nan)
                arrays[name][k, column] = value
    return arrays


def _header(result: Result) -> dict[str, Any]:
    grid = result.rollouts.grid
    header: dict[str, Any] = {
        **result.origin,
        "bus_ids": result.bus_ids,
        "time_s": result.rollouts.time_s,
    }
    if "sources" in result.extras:
        header["source_buses"] = [source.bus for source in grid.sources]
    if "units" in result.extras:
        header["unit_ids"] = [unit.name for unit in result.rollouts.units.units]
    if "branches" in result.extras:
        header["branch_ids"] = [branch.id for branch in grid.branches]
    return header
