"""What the service asks of a trained model of a plugin system, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.models.systems.card import SystemCard

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class History:
    """The observed states of one system. The numbers are finite and the times rise."""

    time_s: Reals  # (time,)
    states: Reals  # (time, state)


@dataclass(frozen=True, eq=False)
class SystemScenario:
    """Has a `state` or a `history`, never both. Only hybrid models take more than a state."""

    state: Reals | None = None  # (state,)
    history: History | None = None  # the rollout goes on from its end
    parameters: dict[str, float] = field(default_factory=dict)  # of the expert


@dataclass(frozen=True, eq=False)
class Trajectory:
    states: Reals  # (time, state); NaN after a stop
    status: Literal["ok", "diverged", "no_solution"] = "ok"
    detail: str | None = None  # with any other status than `ok`, like `stopped_at_s`
    stopped_at_s: float | None = None
    trust_reasons: tuple[str, ...] = ()  # why it is outside of what the model was validated on
    max_residual: float | None = None  # of the constraints, at the states returned
    start_correction: float | None = None  # how far the start was moved onto them
    parameters: dict[str, float] | None = None  # of the expert, as used

    def with_reasons(self, *trust_reasons: str) -> Self:
        return replace(self, trust_reasons=(*self.trust_reasons, *trust_reasons))

    def stopped(self, status: Literal["diverged", "no_solution"], detail: str, at_s: float) -> Self:
        failed = replace(self, status=status, detail=detail, stopped_at_s=at_s)
        return failed.with_reasons(
            "The rollout failed, and the model was not validated on failures."
        )


@dataclass(frozen=True)
class SystemEstimate:
    parameters: dict[str, float]
    trust_reasons: tuple[str, ...] = ()
    misfit: float | None = None  # replaying the history: the RMS error over "nothing changes"'s


class SystemModel(ABC):
    """Never changes once made, so that threads can share it."""

    card: SystemCard

    @property
    @abstractmethod
    def weights(self) -> dict[str, "Tensor"]:
        """With the card, all that `SystemPlugin.restore` gets."""

    @abstractmethod
    def roll_out(self, scenarios: Sequence[SystemScenario], time_s: Reals) -> list[Trajectory]:
        """`time_s` rises from 0. One scenario's fate never changes another's.

        Sizes have been checked against the card. Other mistakes raise `InputError`, with a field
        such as `scenarios[2].parameters`.
        """

    @abstractmethod
    def example(self) -> SystemScenario:
        """A scenario within what it was validated on; for warming up, and to show users."""

    def estimate(self, history: History) -> SystemEstimate:
        raise InputError(
            "model",
            f"is a model of {self.card.system!r}, which has no parameters to estimate; only hybrid"
            " systems do.",
        )

    def check_sizes(self, scenarios: Sequence[SystemScenario]) -> None:
        for index, scenario in enumerate(scenarios):
            if scenario.state is not None:
                self.check_size(scenario.state, f"scenarios[{index}].state")
            if scenario.history is not None:
                self.check_size(scenario.history.states, f"scenarios[{index}].history.states")

    def check_size(self, states: Reals, name: str) -> None:
        if (size := np.shape(states)[-1]) != self.card.state_size:
            raise InputError(
                name,
                f"has {size} numbers to a state, and this model takes {self.card.state_size}:"
                f" {self.card.state_layout}.",
            )


def try_out(model: SystemModel) -> Trajectory:
    """A short rollout of its example."""
    time_s = np.array([0, model.card.validation.horizon_s / 100])
    return model.roll_out([model.example()], time_s)[0]
