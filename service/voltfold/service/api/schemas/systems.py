"""Requests to a model of a plugin system, and its replies."""

from typing import Annotated, Any, Literal

import numpy as np
import orjson
from pydantic import ConfigDict, Field

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import sample_count, sample_times
from voltfold.grid_cases.strict import Strict
from voltfold.models.systems.card import SystemKind
from voltfold.models.systems.model import History, SystemModel, SystemScenario, Trajectory
from voltfold.service.api.schemas.rollouts import TrustReport, trust_report
from voltfold.service.inference.array_forms import Many
from voltfold.service.inference.npz import Pieces, zipped
from voltfold.service.inference.requests import Horizon
from voltfold.service.limits import AtMost, limits

_NUMBERS = "stopped_at_s", "max_residual", "start_correction"


class HistoryIn(Strict):
    time_s: Annotated[
        Many[float], Field(min_length=2), AtMost(lambda limits: limits.system_samples)
    ]
    states: Many[Many[float]]
    """Time by state."""

    def history(self) -> History:
        if len(self.states) != len(self.time_s):
            raise InputError(
                "states",
                f"has {len(self.states)} rows; give one for each of time_s's {len(self.time_s)}.",
            )
        for index, state in enumerate(self.states):
            if len(state) != len(self.states[0]):
                raise InputError(f"states[{index}]", "must be as long as the first row.")
        time_s = np.array(self.time_s)
        if (np.diff(time_s) <= 0).any():
            raise InputError("time_s", "must rise from each sample to the next.")
        return History(time_s, np.array(self.states))


class SystemScenarioIn(Strict):
    state: Annotated[list[float] | None, Field(fail_fast=True)] = None
    """At t = 0. The model's card has the layout."""
    history: HistoryIn | None = None
    """Hybrid models only, in place of `state`: the rollout goes on from its end."""
    parameters: dict[str, float] | None = None
    """Hybrid models only: of the expert."""

    def for_model(self, model: SystemModel) -> SystemScenario:
        parameters = self.parameters or {}
        if self.history is not None:
            if self.state is not None:
                raise InputError("state", "cannot go with a history, whose end is the start.")
            try:
                return SystemScenario(None, self.history.history(), parameters)
            except InputError as error:
                raise error.within("history") from None
        if self.state is None:
            raise InputError("state", f"is required: {model.card.state_layout}.")
        return SystemScenario(np.array(self.state), None, parameters)

    @classmethod
    def of(cls, scenario: SystemScenario) -> "SystemScenarioIn":
        state, history = scenario.state, scenario.history
        return cls(
            state=None if state is None else state.tolist(),
            history=None
            if history is None
            else HistoryIn(time_s=history.time_s.tolist(), states=history.states.tolist()),
            parameters=scenario.parameters or None,
        )


class SystemRolloutRequest(Strict):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"model": "swing", "t_end_s": 2, "scenarios": [{"state": [1, 0, 0, 0]}]}]
        }
    )

    model: str
    """`name` (its production version), `name@3` or `name@alias`."""
    t_end_s: Horizon | None = None
    """By default, as long as the model was validated for."""
    dt_s: Annotated[float, Field(ge=1e-6)] | None = None
    """Spaces the output only. By default, a hundredth of `t_end_s`."""
    scenarios: Annotated[
        Many[SystemScenarioIn], Field(min_length=1), AtMost(lambda limits: limits.system_scenarios)
    ]

    def times_for(self, model: SystemModel) -> Reals:
        t_end_s = self.t_end_s or model.card.validation.horizon_s
        dt_s = self.dt_s or t_end_s / 100
        samples = sample_count(t_end_s, dt_s)
        limits().system_samples.check(samples, "dt_s")
        values = len(self.scenarios) * samples * model.card.state_size
        # For npz too: these replies are not sent in slices.
        limits().json_values.check(values, "scenarios", "raise dt_s, or send fewer at a time")
        return sample_times(t_end_s, dt_s)

    def scenarios_for(self, model: SystemModel) -> list[SystemScenario]:
        scenarios = []
        for index, scenario in enumerate(self.scenarios):
            try:
                scenarios.append(scenario.for_model(model))
            except InputError as error:
                raise error.within(f"scenarios[{index}]") from None
        model.check_sizes(scenarios)
        return scenarios


class SystemEstimateRequest(HistoryIn):
    model: str

    def history_for(self, model: SystemModel) -> History:
        history = self.history()
        model.check_size(history.states, "states")
        return history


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


def to_json(header: dict[str, Any], runs: list[Trajectory]) -> Pieces:
    entries = []
    for run in runs:
        given = {name: getattr(run, name) for name in ("status", "detail", *_NUMBERS, "parameters")}
        entries.append(
            {name: value for name, value in given.items() if value is not None}
            | {"trust": trust_report(run.trust_reasons), "states": np.ascontiguousarray(run.states)}
        )
    return [orjson.dumps(header | {"rollouts": entries}, option=orjson.OPT_SERIALIZE_NUMPY)]


def to_npz(header: dict[str, Any], runs: list[Trajectory]) -> Pieces:
    arrays = header | {
        "states": np.stack([run.states for run in runs]),
        "status": [run.status for run in runs],
        "detail": [run.detail or "" for run in runs],
        "trust": [trust_report(run.trust_reasons)["level"] for run in runs],
        "trust_reasons": [" ".join(run.trust_reasons) for run in runs],
    }
    for name in _NUMBERS:
        arrays[name] = np.array([getattr(run, name) for run in runs], dtype=float)
    for name in dict.fromkeys(name for run in runs for name in run.parameters or ()):
        arrays[f"parameter_{name}"] = [(run.parameters or {}).get(name, np.nan) for run in runs]
    return zipped(arrays)


class SystemEntry(Strict):
    name: str
    kind: SystemKind
    description: str
    package: str
    """The installed distribution that offers it."""
    settings: dict[str, Any]
    """The JSON schema of a `train` job's fields beside `kind`, `model` and `system`."""


class SystemList(Strict):
    systems: list[SystemEntry]
    broken: dict[str, str]
    """Plugins that are installed but cannot be used, and why."""
