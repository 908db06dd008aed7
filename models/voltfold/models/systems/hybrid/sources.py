"""Where a hybrid system's runs come from: a simulator, or a folder of measurements."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from voltfold.models.hybrid.system import Box
from voltfold.models.systems.hybrid.parts import Range

Split = Literal["training", "validation", "test"]


class Runs(NamedTuple):
    observed: Tensor  # (run, time, measured state...), from t = 0
    z_e: Tensor  # (run, parameter): only ever for scoring


@dataclass(frozen=True, kw_only=True)
class Simulator:
    """The true system: the expert and what it misses."""

    # From states, z_e and the hidden parameters (row, hidden) to the rates that the expert misses.
    missing: Callable[[Tensor, Tensor, Tensor], Tensor]
    hidden: Box
    starts: Callable[[int, torch.Generator], Tensor]  # that many states
    shifted: tuple[Range, ...]  # z_e of the test runs
    steps_per_sample: int = 4


@dataclass(frozen=True, kw_only=True)
class Measurements:
    read: Callable[[Path, Split], Runs]  # raises `InputError` if the folder will not do
    about: str  # which files the folder must hold, as a noun phrase
