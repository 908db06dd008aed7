"""The records that a hybrid plugin is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from voltfold.models.hybrid.system import Box

Range = tuple[float, float]
# From times (row,), states (row, state...) and parameters (row, parameter) to the states' rates.
Rates = Callable[[Tensor, Tensor, Tensor], Tensor]
# From (row, ..., inputs) to (row, ..., outputs). Each row's z_a is already bound.
Network = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Parameter:
    """One part of z_e. It counts as positive if its wide range is."""

    name: str
    training: Range  # what the real runs are expected to cover
    wide: Range  # what augmentation covers, unless a job says otherwise

    @property
    def positive(self) -> bool:
        return self.wide[0] > 0


def on_the_state(network: Network, y: Tensor, z_e: Tensor) -> Tensor:
    """The same network at each point of a field; a plain state is a single point."""
    return network(y.movedim(1, -1)).movedim(-1, 1)


@dataclass(frozen=True)
class Correction:
    """F_a: a network, and how it enters the equations.

    Whatever F_a can mimic of the expert, z_e cannot be told from. `rates` is the place to rule
    that out, and to say which equations are exact.
    """

    inputs: int
    outputs: int
    rates: Callable[[Network, Tensor, Tensor], Tensor] = on_the_state  # given y and z_e
    codes: int = 1  # the size of z_a; 0 if all runs are of one and the same system


@dataclass(frozen=True)
class Segments:
    """Training integrates short segments side by side, each from an observed state."""

    intervals: int = 5  # between samples, in a segment
    count: int = 8  # from each run; the first starts where the run does
    windows: int = 1  # how many times each run is cut up


@dataclass(frozen=True)
class Budget:
    runs: int = 1000
    epochs: int = 40
    batch_size: int = 50
    learning_rate: float = 1e-2
    encoder_width: int = 64
    correction_width: int = 32
    copies: int = 8  # synthetic runs for each real one
    augmentation_epochs: int = 75
    held_out_runs: int = 200


def box_of(ranges: Sequence[Range]) -> Box:
    return Box([float(low) for low, _ in ranges], [float(high) for _, high in ranges])
