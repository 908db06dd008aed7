"""What users ask of a model of a plugin system."""

from typing import Annotated

import numpy as np
from pydantic import ConfigDict, Field

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import sample_count, sample_times
from voltfold.grid_cases.strict import Strict
from voltfold.models.systems.model import History, SystemModel, SystemScenario
from voltfold.service.at_most import AtMost
from voltfold.service.inference.array_forms import Many
from voltfold.service.inference.requests import Horizon
from voltfold.service.limits import limits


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
