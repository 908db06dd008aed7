"""What the author of a hybrid plugin says about the system."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Generator, Tensor

from voltfold.grid_cases.errors import InputError
from voltfold.models.systems.hybrid.parts import Budget, Correction, Parameter, Rates, Segments
from voltfold.models.systems.hybrid.sources import Measurements, Simulator
from voltfold.models.systems.plugin import SystemPlugin

VALUES_AT_ONCE = 2**15  # in a batch of states; more would fall out of the processor's cache


@dataclass(frozen=True, kw_only=True)
class HybridDefinition(SystemPlugin):
    state_shape: tuple[int, ...]  # the variables, then the axes of a field if they have any
    state_layout: str  # in words, for the flattened state
    parameters: tuple[Parameter, ...]
    expert: Rates
    correction: Correction
    source: Simulator | Measurements

    sample_s: float
    run_samples: int
    history_samples: int  # how many of them the encoder reads
    fitted_samples: int | None = None  # how many training fits; all by default
    noise: float = 0.0  # the deviation of each observed value
    steps_per_sample: int = 1  # of Runge-Kutta, in training; rollouts choose their own

    # z_e is the end of the starting state, which is not measured, and not a constant of the expert.
    estimates_start: bool = False
    angles: tuple[int, ...] = ()  # variables that the dynamics see only up to whole turns
    # From histories (run, time, measured state...) to what the encoder reads (run, feature). By
    # default, the second moments of the states, their rates and the expert's rates.
    summary: Callable[[Tensor], Tensor] | None = None
    # That many first observations for augmentation, if those of the real runs are too few kinds.
    other_starts: Callable[[int, Generator], Tensor] | None = None

    segments: Segments = field(default_factory=Segments)
    budget: Budget = field(default_factory=Budget)

    def __post_init__(self) -> None:
        if flaw := self._flaw():
            raise ValueError(f"The hybrid plugin {self.name!r} cannot work: {flaw}.")

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @property
    def typical_parameters(self) -> list[float]:
        return [sum(parameter.training) / 2 for parameter in self.parameters]

    @property
    def observed_shape(self) -> tuple[int, ...]:
        if self.estimates_start:
            return (self.state_shape[0] - len(self.parameters),)
        return self.state_shape

    @property
    def codes(self) -> int:
        """The encoder has one even if F_a takes none."""
        return max(1, self.correction.codes)

    @property
    def state_size(self) -> int:
        return math.prod(self.state_shape)

    @property
    def horizon_s(self) -> float:
        return round((self.run_samples - 1) * self.sample_s, 12)

    def batches(self, count: int) -> list[slice]:
        """Splits that many states into batches."""
        size = max(1, VALUES_AT_ONCE // self.state_size)
        return [slice(first, first + size) for first in range(0, count, size)]

    def check_value(self, name: str, value: float, within: str) -> None:
        """Of a parameter that a user gave in the field `within`."""
        if name not in self.names:
            known = ", ".join(self.names)
            raise InputError(within, f"{self.name} has no parameter {name[:80]!r}; it has {known}.")
        if value <= 0 and self.parameters[self.names.index(name)].positive:
            raise InputError(f"{within}.{name}", "must be positive.")

    def _flaw(self) -> str | None:
        if not self.parameters or len(set(self.names)) < len(self.parameters):
            return "it needs at least one parameter, and each its own name"
        for p in self.parameters:
            if not p.wide[0] <= p.training[0] < p.training[1] <= p.wide[1]:
                return f"the training range of {p.name} must rise, and lie within the wide one"
        fitted = self.fitted_samples or self.run_samples
        if not 0 < self.segments.intervals < self.history_samples <= fitted <= self.run_samples:
            return (
                "a segment must fit into a history, a history into the fitted samples, and those"
                " into a run"
            )
        if self.sample_s <= 0 or self.noise < 0:
            return "sample_s must be positive, and noise cannot be negative"
        if isinstance(self.source, Simulator) and len(self.source.shifted) != len(self.parameters):
            return "the simulator needs one shifted range for each parameter"
        if self.estimates_start and (self.summary is None or self.segments.count != 1):
            return "with estimates_start it needs its own summary, and one segment from each run"
        if self.estimates_start and (len(self.state_shape) > 1 or self.observed_shape[0] < 1):
            return "with estimates_start the state must be a vector with a measured part"
        return None
