"""A trained model of a constrained system, as it is served."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.constrained.flow import Flow
from voltfold.models.systems.constrained.runs import VALIDATION, draw_starts, times_until
from voltfold.models.systems.constrained.validation import (
    HELD_OUT_RUNS,
    WATCHED_SAMPLES,
    largest_residual,
)
from voltfold.models.systems.model import SystemModel, SystemScenario, Trajectory

DEFECT_LIMIT = "defect_limit"
MOST_HORIZONS = 50
SMALL_CORRECTION = 1e-2  # of a start's largest number: as of rounding to two decimals
SCENARIOS_AT_ONCE = 256
_NO_START = "No state near the given one was found that meets the constraints."
_UNBOUNDED = "The state grew without bound."
_STALLED = "The state changes too fast to follow, or the constraints are singular there."


class ConstrainedModel(SystemModel):
    def __init__(self, card: SystemCard, flow: Flow, defect_limit: float) -> None:
        self.card, self.flow, self.defect_limit = card, flow, defect_limit

    @property
    def weights(self) -> dict[str, Tensor]:
        limit = torch.tensor(self.defect_limit, dtype=torch.float64)
        network = {name: t.float() for name, t in self.flow.network.state_dict().items()}
        return network | {DEFECT_LIMIT: limit}

    def example(self) -> SystemScenario:
        return SystemScenario(draw_starts(self.flow.system, HELD_OUT_RUNS, VALIDATION)[0].numpy())

    def roll_out(self, scenarios: Sequence[SystemScenario], time_s: Reals) -> list[Trajectory]:
        longest_s = MOST_HORIZONS * self.card.validation.horizon_s
        if time_s[-1] > longest_s:
            raise InputError(
                "t_end_s",
                f"can be {longest_s:g} s at most, {MOST_HORIZONS} times as long as this model was"
                " validated for.",
            )
        for index, scenario in enumerate(scenarios):
            if scenario.history is not None or scenario.parameters:
                name = "parameters" if scenario.history is None else "history"
                raise InputError(
                    f"scenarios[{index}].{name}",
                    f"only hybrid systems take this; give {self.card.system!r} a state alone.",
                )
        given = torch.tensor(np.array([scenario.state for scenario in scenarios], dtype=float))
        return [
            trajectory
            for some in given.split(SCENARIOS_AT_ONCE)
            for trajectory in self._trajectories(some, torch.tensor(time_s))
        ]

    def _trajectories(self, given: Tensor, time_s: Tensor) -> list[Trajectory]:
        flow, t_end_s = self.flow, float(time_s[-1])
        start = flow.consistent(given)
        # Trust is judged at times of its own, so that it does not depend on `dt_s`.
        watched_s = times_until(t_end_s, WATCHED_SAMPLES)
        all_s, places = torch.cat([time_s, watched_s]).unique(return_inverse=True)
        solutions = flow.run(start, all_s)
        states, watched = (solutions.states[:, some] for some in places.tensor_split([len(time_s)]))
        reached = solutions.states.isfinite().all(dim=2).sum(dim=1).tolist()
        residual, defect = largest_residual(flow, states), flow.defect(watched)
        correction = (start - given).abs().amax(dim=1)
        moved = correction > SMALL_CORRECTION * given.abs().amax(dim=1)
        trajectories = []
        for k, count in enumerate(reached):
            trajectory = Trajectory(states[k].numpy(), doubts=self._doubts(t_end_s))
            if count == 0:
                trajectories.append(_stopped(trajectory, "no_solution", _NO_START, 0.0))
                continue
            trajectory = replace(
                trajectory, max_residual=float(residual[k]), start_correction=float(correction[k])
            )
            if moved[k]:
                trajectory = _doubted(
                    trajectory,
                    f"The start is off the constraints, and was moved by {correction[k]:.3g} to"
                    " meet them.",
                )
            if count < len(all_s):
                detail = _UNBOUNDED if solutions.unbounded[k] else _STALLED
                trajectory = _stopped(trajectory, "diverged", detail, float(all_s[count - 1]))
            elif defect[k] > self.defect_limit:
                trajectory = _doubted(trajectory, self._too_rough(float(defect[k])))
            trajectories.append(trajectory)
        return trajectories

    def _doubts(self, t_end_s: float) -> tuple[str, ...]:
        horizon_s = self.card.validation.horizon_s
        if t_end_s <= horizon_s:
            return ()
        return (
            f"The rollout runs to {t_end_s:g} s, but the model was validated only up to"
            f" {horizon_s:g} s.",
        )

    def _too_rough(self, defect: float) -> str:
        if self.defect_limit == 0:
            return "The model followed none of its held-out runs well; train it for longer."
        size = f"by {defect:.2%}" if defect < 1 else "by more than their size"
        return (
            f"Along this rollout the learned rates are off the system's own {size}; the held-out"
            f" runs vouch for up to {self.defect_limit:.2%}."
        )


def _doubted(trajectory: Trajectory, doubt: str) -> Trajectory:
    return replace(trajectory, doubts=(*trajectory.doubts, doubt))


def _stopped(
    trajectory: Trajectory, status: Literal["diverged", "no_solution"], detail: str, at_s: float
) -> Trajectory:
    failed = replace(trajectory, status=status, detail=detail, stopped_at_s=at_s)
    return _doubted(failed, "The rollout failed, and the model was not validated on failures.")
