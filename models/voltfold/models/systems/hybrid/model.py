"""A trained model of a hybrid system, as it is served."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.models.hybrid.learner import Learner
from voltfold.models.ode.solver import Solutions, solve
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.hybrid import trust
from voltfold.models.systems.hybrid.decoder import Decoder, summarise
from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.hybrid.training.scoring import misfits
from voltfold.models.systems.hybrid.trust import Envelope
from voltfold.models.systems.model import (
    History,
    SystemEstimate,
    SystemModel,
    SystemScenario,
    Trajectory,
)
from voltfold.models.systems.times import Times, check_length, length_reasons
from voltfold.models.threads import stop_if_abandoned

TOLERANCE = 1e-5
FEWEST_STEPS, STEPS_PER_SAMPLE = 200, 10
_STOPPED = "The state grew without bound, or changes too fast to follow."
JITTER = 0.01  # of a sample's spacing
LARGEST_VALUE = 1e12  # the encoder squares them


class Resampled(NamedTuple):
    observed: Tensor  # (1, time, measured state...)
    start_s: float


class _Reading(NamedTuple):
    z_e: Tensor  # (parameter,)
    z_a: Tensor  # (code,)
    replayed: Tensor  # (time, state...)
    misfit: float
    trust_reasons: tuple[str, ...]


class _Start(NamedTuple):
    state: Tensor
    z_e: Tensor
    z_a: Tensor
    time_s: float = 0.0  # on the expert's clock
    elapsed_s: float = 0.0  # for which the model has run already
    trust_reasons: tuple[str, ...] = ()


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

    def estimate(self, history: History) -> SystemEstimate:
        reading = self._read(resampled(self.system, history), {})
        parameters = self._named(reading.z_e)
        reasons = (
            *trust.about_model(self.card.validation.typical_error),
            *trust.about_parameters(parameters, self.card.ranges),
            *reading.trust_reasons,
        )
        return SystemEstimate(parameters, reasons, reading.misfit)

    def roll_out(self, scenarios: Sequence[SystemScenario], time_s: Reals) -> list[Trajectory]:
        check_length(float(time_s[-1]), self.system.horizon_s)
        starts = []
        for index, scenario in enumerate(scenarios):
            stop_if_abandoned()
            try:
                starts.append(self._start(scenario))
            except InputError as error:
                raise error.within(f"scenarios[{index}]") from None
        monitored_s = torch.linspace(0, time_s[-1], self.system.run_samples, dtype=torch.float64)
        times, trajectories = Times.of(time_s, monitored_s), []
        for rows in self.system.batches(len(starts)):
            solutions = self._solve(starts[rows], times.all_s)
            for start, states in zip(starts[rows], solutions.states[..., :-1], strict=True):
                trajectories.append(self._trajectory(start, states, times))
        return trajectories

    def _start(self, scenario: SystemScenario) -> _Start:
        system, given = self.system, scenario.parameters
        self._check_parameters(given)
        if scenario.history is None:
            state = torch.tensor(scenario.state, dtype=torch.float64).view(system.state_shape)
            z_e = self._with(state.new_tensor(system.typical_parameters), given)
            return _Start(state, z_e, self.envelope.typical_code)
        try:
            if system.estimates_start:
                return self._estimated_end(scenario.history)
            return self._measured_end(scenario.history, given)
        except InputError as error:
            raise error.within("history") from None

    def _measured_end(self, history: History, given: dict[str, float]) -> _Start:
        system, end_s = self.system, float(history.time_s[-1])
        reading = self._read(resampled(system, history), given)
        if (
            not reading.trust_reasons
            and end_s - history.time_s[0] > system.horizon_s + system.sample_s
        ):
            # The system may have changed since the beginning, which is all that has been read.
            ending = resampled(system, history, last=system.run_samples)
            reading = self._replay(ending, reading.z_e, reading.z_a)
        state = torch.tensor(history.states[-1], dtype=torch.float64).view(system.state_shape)
        return _Start(state, reading.z_e, reading.z_a, end_s, 0.0, reading.trust_reasons)

    def _estimated_end(self, history: History) -> _Start:
        """A part of the state is not measured, so the model runs through the last samples."""
        system, end_s = self.system, float(history.time_s[-1])
        ending = resampled(system, history, last=system.history_samples)
        z_e, z_a, replayed, _, reasons = self._read(ending, {})
        reasons += tuple(trust.about_parameters(self._named(z_e), self.card.ranges))
        state = replayed[-1]
        for angle in system.angles:  # back onto the turn that the history ends on
            turns = (history.states[-1, angle] - state[angle]) / (2 * math.pi)
            state[angle] += 2 * math.pi * turns.round()
        return _Start(state, z_e, z_a, end_s, end_s - ending.start_s, reasons)

    def _read(self, window: Resampled, given: dict[str, float]) -> _Reading:
        encoding = self.encoder.encode(summarise(self.system, *window))
        return self._replay(window, self._with(encoding.z_e[0], given), encoding.z_a[0])

    def _replay(self, window: Resampled, z_e: Tensor, z_a: Tensor) -> _Reading:
        """An encoder out of its depth still answers smoothly; replaying the history shows it."""
        observed, start_s = window
        samples = observed.shape[1]
        replayed = self.decoder.integrate(
            observed[:, 0], observed.new_tensor([start_s]), samples, z_e[None], z_a[None]
        )
        misfit = misfits(self.system, self.decoder.measured(replayed), observed)[0, -1].item()
        reasons = trust.about_misfit(misfit, self.envelope.misfit_limits[samples - 1].item())
        return _Reading(z_e, z_a, replayed[0], misfit, tuple(reasons))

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

    def _trajectory(self, start: _Start, states: Tensor, times: Times) -> Trajectory:
        system, reached = self.system, int(states.isfinite().all(dim=1).sum())
        parameters = None if system.estimates_start else self._named(start.z_e)
        trajectory = Trajectory(states[times.asked].numpy(), parameters=parameters).with_reasons(
            *trust.about_model(self.card.validation.typical_error),
            *trust.about_parameters(parameters or {}, self.card.ranges),
            *start.trust_reasons,
            *length_reasons(start.elapsed_s + float(times.all_s[-1]), system.horizon_s),
        )
        if reached < len(times.all_s):
            return trajectory.stopped("diverged", _STOPPED, float(times.all_s[max(0, reached - 1)]))
        seen = states[times.monitored].unflatten(1, system.state_shape)
        return trajectory.with_reasons(*trust.about_states(system, seen, self.envelope.limits))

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


def resampled(system: HybridDefinition, history: History, *, last: int | None = None) -> Resampled:
    """At the model's spacing: from the first sample for at most a run, or the `last` so many."""
    time_s, sample_s = history.time_s, system.sample_s
    if np.abs(history.states).max() > LARGEST_VALUE:
        raise InputError("states", f"must stay within {LARGEST_VALUE:g}; check their units.")
    shortest_s = (system.history_samples - 1) * sample_s
    gaps = np.diff(time_s, prepend=time_s[0]) / sample_s
    if gaps.max() > 1 + JITTER or gaps.sum() + JITTER < system.history_samples - 1:
        raise InputError(
            "time_s", f"must cover at least {shortest_s:g} s, in steps of {sample_s:g} s at most."
        )
    if last is not None:
        start_s, samples = time_s[-1] - (last - 1) * sample_s, last
    else:
        start_s, samples = time_s[0], min(system.run_samples, 1 + int(gaps.sum() + JITTER))
    states = history.states[:, : np.prod(system.observed_shape)].astype(float)
    states = states.reshape(len(time_s), *system.observed_shape)
    states[:, list(system.angles)] = np.unwrap(states[:, list(system.angles)], axis=0)
    wanted_s = start_s + sample_s * np.arange(samples)
    near = (wanted_s[0] - 4 * sample_s < time_s) & (time_s < wanted_s[-1] + 4 * sample_s)
    observed = CubicSpline(time_s[near], states[near])(wanted_s)
    return Resampled(torch.tensor(observed)[None], float(start_s))
