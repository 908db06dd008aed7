"""A trained model of a constrained system, as it is served."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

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
    MONITORED_SAMPLES,
    largest_residual,
)
from voltfold.models.systems.model import SystemModel, SystemScenario, Trajectory
from voltfold.models.systems.times import Times, check_length, length_reasons

DEFECT_LIMIT = "defect_limit"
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
        t_end_s = float(time_s[-1])
        check_length(t_end_s, self.card.validation.horizon_s)
        for index, scenario in enumerate(scenarios):
            if scenario.history is not None or scenario.parameters:
                name = "parameters" if scenario.history is None else "history"
                raise InputError(
                    f"scenarios[{index}].{name}",
                    f"only hybrid systems take this; give {self.card.system!r} a state alone.",
                )
        given = torch.tensor(np.array([scenario.state for scenario in scenarios], dtype=float))
        times = Times.of(time_s, times_until(t_end_s, MONITORED_SAMPLES))
        too_long = tuple(length_reasons(t_end_s, self.card.validation.horizon_s))
        return [
            trajectory
            for some in given.split(SCENARIOS_AT_ONCE)
            for trajectory in self._trajectories(some, times, too_long)
        ]

    def _trajectories(
        self, given: Tensor, times: Times, trust_reasons: tuple[str, ...]
    ) -> Iterator[Trajectory]:
        flow = self.flow
        start = flow.consistent(given)
        solutions = flow.run(start, times.all_s)
        states = solutions.states[:, times.asked]
        reached = solutions.states.isfinite().all(dim=2).sum(dim=1).tolist()
        residual = largest_residual(flow, states)
        defect = flow.defect(solutions.states[:, times.monitored])
        correction = (start - given).abs().amax(dim=1)
        moved = correction > SMALL_CORRECTION * given.abs().amax(dim=1)
        for k, count in enumerate(reached):
            trajectory = Trajectory(states[k].numpy(), trust_reasons=trust_reasons)
            if count == 0:
                yield trajectory.stopped("no_solution", _NO_START, 0.0)
                continue
            trajectory = replace(
                trajectory, max_residual=float(residual[k]), start_correction=float(correction[k])
            )
            if moved[k]:
                trajectory = trajectory.with_reasons(
                    f"The start is off the constraints, and was moved by {correction[k]:.3g} to"
                    " meet them."
                )
            if count < len(times.all_s):
                detail = _UNBOUNDED if solutions.unbounded[k] else _STALLED
                trajectory = trajectory.stopped("diverged", detail, float(times.all_s[count - 1]))
            elif defect[k] > self.defect_limit:
                trajectory = trajectory.with_reasons(self._too_rough(float(defect[k])))
            yield trajectory

    def _too_rough(self, defect: float) -> str:
        if self.defect_limit == 0:
            return "The model followed none of its held-out runs well; train it for longer."
        size = f"by {defect:.2%}" if defect < 1 else "by more than their size"
        return (
            f"Along this rollout the learned rates are off the system's own {size}; the held-out"
            f" runs vouch for up to {self.defect_limit:.2%}."
        )
