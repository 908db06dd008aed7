"""Answers about plugin systems: their shape for the API docs, and their encoding."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import orjson

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.strict import Strict
from voltfold.models.systems.model import Trajectory
from voltfold.service.api.schemas.rollouts import TrustReport, trust_report
from voltfold.service.inference.npz import Pieces, zipped

_NUMBERS = "stopped_at_s", "max_residual", "start_correction"


class SystemRolloutOut(Strict):
    status: Literal["ok", "diverged", "no_solution"]
    detail: str | None = None
    """Unless the status is `ok`, like `stopped_at_s`."""
    stopped_at_s: float | None = None
    max_residual: float | None = None
    """Of a constrained system: the largest violation of any constraint, in any returned sample."""
    start_correction: float | None = None
    """The most that a number of the given state had to move to meet the constraints."""
    parameters: dict[str, float] | None = None
    """Of a hybrid system's expert, as given or estimated."""
    trust: TrustReport
    states: list[list[float | None]]
    """Time by state; null after a stop."""


class SystemRolloutReply(Strict):
    model: str
    """The version that answered."""
    system: str
    time_s: list[float]
    rollouts: list[SystemRolloutOut]


class SystemEstimateReply(Strict):
    model: str
    parameters: dict[str, float]
    misfit: float | None
    """Of replaying the history: the RMS error as a share of that of "nothing changes"."""
    trust: TrustReport


@dataclass(frozen=True, eq=False)
class SystemAnswer:
    model: str
    system: str
    time_s: Reals
    trajectories: list[Trajectory]

    def to_json(self) -> Pieces:
        entries = []
        for each in self.trajectories:
            entry = {
                name: getattr(each, name) for name in ("status", "detail", *_NUMBERS, "parameters")
            }
            entries.append(
                {name: value for name, value in entry.items() if value is not None}
                | {
                    "trust": trust_report(each.trust_reasons),
                    "states": np.ascontiguousarray(each.states),
                }
            )
        document = self._header() | {"rollouts": entries}
        return [orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)]

    def to_npz(self) -> Pieces:
        runs = self.trajectories
        arrays = self._header() | {
            "states": np.stack([each.states for each in runs]),
            "status": [each.status for each in runs],
            "detail": [each.detail or "" for each in runs],
            "trust": [trust_report(each.trust_reasons)["level"] for each in runs],
            "trust_reasons": [" ".join(each.trust_reasons) for each in runs],
        }
        for name in _NUMBERS:
            arrays[name] = np.array([getattr(each, name) for each in runs], dtype=float)
        for name in dict.fromkeys(name for each in runs for name in each.parameters or ()):
            arrays[f"parameter_{name}"] = [(r.parameters or {}).get(name, np.nan) for r in runs]
        return zipped(arrays)

    def _header(self) -> dict[str, Any]:
        return {"model": self.model, "system": self.system, "time_s": self.time_s}
