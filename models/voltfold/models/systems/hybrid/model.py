"""A trained model of a hybrid system, as it is served."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.models.hybrid.learner import Learner
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.constrained.integration import Solutions, solve
from voltfold.models.systems.hybrid import doubts
from voltfold.models.systems.hybrid.decoder import Decoder
from voltfold.models.systems.hybrid.histories import Stretch, stretch_of
from voltfold.models.systems.hybrid.scoring import misfits
from voltfold.models.systems.hybrid.summary import summarise
from voltfold.models.systems.hybrid.validation import Envelope
from voltfold.models.systems.model import Estimate, History, SystemModel, SystemScenario, Trajectory

TOLERANCE = 1e-5
FEWEST_STEPS, STEPS_PER_SAMPLE = 200, 10
MOST_HORIZONS = 50


class _Reading(NamedTuple):
    z_e: Tensor  # (parameter,)
    z_a: Tensor  # (code,)
    replayed: Tensor  # (time, state...)
    misfit: float
    doubts: tuple[str, ...]


class _Start(NamedTuple):
    state: Tensor
    z_e: Tensor
    z_a: Tensor
    time_s: float = 0.0  # on the expert's clock
    elapsed_s: float = 0.0  # for which the model has run already
    doubts: tuple[str, ...] = ()


class HybridModel(SystemModel):
    """`learner` is as it was trained and is stored. Serving uses a copy in float64."""

    def __init__(self, card: SystemCard, learner: Learner, envelope: Envelope) -> None:
        self.card, self.learner, self.envelope = card, learner, envelope
        served = deepcopy(learner).double().requires_grad_(False)
        assert isinstance(served.system, Decoder)
        self.decoder, self.encoder = served.system, served.encoder
        self.system = self.decoder.definition

    @property
    def weights(self) -> dict[str, Tensor]:
        return self.learner.state_dict() | self.envelope.as_weights()

    def example(self) -> SystemScenario:
        return SystemScenario(self.envelope.example.flatten().numpy().copy())

    def check_size(self, states: Reals, name: str) -> None:
        """A history may leave out what is not measured."""
        if np.ndim(states) == 1 or np.shape(states)[-1] != math.prod(self.system.observed_shape):
            super().check_size(states, name)

    def estimate(self, history: History) -> Estimate:
        reading = self._read(stretch_of(self.system, history), {})
        parameters = self._named(reading.z_e)
        reasons = (
            *doubts.about_model(self.card.validation.typical_error),
            *doubts.about_parameters(parameters, self.card.ranges),
            *reading.doubts,
        )
        return Estimate(parameters, reasons, reading.misfit)

    def roll_out(self, scenarios: Sequence[SystemScenario], time_s: Reals) -> list[Trajectory]:
        longest_s = MOST_HORIZONS * self.system.horizon_s
        if time_s[-1] > longest_s:
            raise InputError(
                "t_end_s",
                f"can be {longest_s:g} s at most, {MOST_HORIZONS} times as long as this model was"
                " validated for.",
            )
        starts = []
        for index, scenario in enumerate(scenarios):
            try:
                starts.append(self._start(scenario))
            except InputError as error:
                raise error.within(f"scenarios[{index}]") from None
        # Trust is judged at times of its own, so that it does not depend on `dt_s`.
        watched_s = torch.linspace(0, time_s[-1], self.system.run_samples, dtype=torch.float64)
        all_s, places = torch.cat([torch.tensor(time_s), watched_s]).unique(return_inverse=True)
        asked, watched = places.tensor_split([len(time_s)])
        trajectories = []
        for rows in self.system.lots(len(starts)):
            solutions = self._solve(starts[rows], all_s)
            for start, states in zip(starts[rows], solutions.states[..., :-1], strict=True):
                trajectories.append(self._trajectory(start, states, all_s, asked, watched))
        return trajectories

    def _start(self, scenario: SystemScenario) -> _Start:
        system = self.system
        self._check_parameters(scenario.parameters)
        if scenario.history is None:
            state = torch.tensor(scenario.state, dtype=torch.float64).view(system.state_shape)
            z_e = self._with(state.new_tensor(system.typical_parameters), scenario.parameters)
            return _Start(state, z_e, self.envelope.typical_code)
        history, end_s = scenario.history, float(scenario.history.time_s[-1])
        try:
            stretch = stretch_of(system, history, at_end=system.estimates_start)
        except InputError as error:
            raise error.within("history") from None
        z_e, z_a, replayed, _, reasons = self._read(stretch, scenario.parameters)
        if system.estimates_start:
            reasons += tuple(doubts.about_parameters(self._named(z_e), self.card.ranges))
            state = replayed[-1]
            for angle in system.angles:  # back onto the turn that the history ends on
                turns = (history.states[-1, angle] - state[angle]) / (2 * math.pi)
                state[angle] += 2 * math.pi * turns.round()
            return _Start(state, z_e, z_a, end_s, end_s - stretch.start_s, reasons)
        state = torch.tensor(history.states[-1], dtype=torch.float64).view(system.state_shape)
        return _Start(state, z_e, z_a, end_s, 0.0, reasons)

    def _read(self, stretch: Stretch, given: dict[str, float]) -> _Reading:
        """An encoder out of its depth still answers smoothly; replaying the history shows it."""
        system, (observed, start_s) = self.system, stretch
        encoding = self.encoder.encode(summarise(system, observed, start_s))
        z_e, samples = self._with(encoding.z_e[0], given)[None], observed.shape[1]
        replayed = self.decoder.integrate(
            observed[:, 0], observed.new_tensor([start_s]), samples, z_e, encoding.z_a
        )
        misfit = misfits(system, self.decoder.measured(replayed), observed)[0, -1].item()
        reasons = doubts.about_misfit(misfit, self.envelope.misfit_limits[samples - 1].item())
        return _Reading(z_e[0], encoding.z_a[0], replayed[0], misfit, tuple(reasons))

    def _solve(self, starts: Sequence[_Start], time_s: Tensor) -> Solutions:
        """The expert's clock is one more state, the last."""
        z_e, z_a = torch.stack([s.z_e for s in starts]), torch.stack([s.z_a for s in starts])
        first = torch.stack([start.state.flatten() for start in starts])
        offsets_s = first.new_tensor([start.time_s for start in starts])
        rate, shape = self.decoder.rate(z_e, z_a), self.system.state_shape
        ticks = first.new_ones(len(first), 1)

        def rates(u: Tensor) -> Tensor:
            own = rate(offsets_s + u[:, -1], u[:, :-1].unflatten(1, shape))
            return torch.cat([own.flatten(1), ticks], dim=1)

        samples = float(time_s[-1]) / self.system.sample_s
        most = FEWEST_STEPS + round(STEPS_PER_SAMPLE * self.system.steps_per_sample * samples)
        start = torch.cat([first, 0 * ticks], dim=1)
        return solve(rates, start, time_s, tolerance=TOLERANCE, max_steps=most)

    def _trajectory(
        self, start: _Start, states: Tensor, time_s: Tensor, asked: Tensor, watched: Tensor
    ) -> Trajectory:
        system, reached = self.system, int(states.isfinite().all(dim=1).sum())
        parameters = None if system.estimates_start else self._named(start.z_e)
        reasons = (
            *doubts.about_model(self.card.validation.typical_error),
            *doubts.about_parameters(parameters or {}, self.card.ranges),
            *start.doubts,
            *doubts.about_length(start.elapsed_s + float(time_s[-1]), system.horizon_s),
        )
        if reached < len(time_s):
            return Trajectory(
                states[asked].numpy(),
                "diverged",
                "The state grew without bound, or changes too fast to follow.",
                float(time_s[max(0, reached - 1)]),
                (*reasons, "The rollout failed, and the model was not validated on failures."),
                parameters=parameters,
            )
        seen = states[watched].unflatten(1, system.state_shape)
        reasons += tuple(doubts.about_states(system, seen, self.envelope.limits))
        return Trajectory(states[asked].numpy(), doubts=reasons, parameters=parameters)

    def _check_parameters(self, given: dict[str, float]) -> None:
        if given and self.system.estimates_start:
            raise InputError(
                "parameters", "of this system are a part of its state; give them there."
            )
        for name, value in given.items():
            self.system.check_value(name, value, "parameters")

    def _with(self, z_e: Tensor, given: dict[str, float]) -> Tensor:
        return z_e.new_tensor(list((self._named(z_e) | given).values()))

    def _named(self, z_e: Tensor) -> dict[str, float]:
        return dict(zip(self.system.names, z_e.tolist(), strict=True))
