"""What every part of the benchmark is told."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from voltfold.grid_cases.scenarios.scenario import sample_times

T = TypeVar("T")

GRIDS = "ieee14-droop", "rts96"
T_END_S, DT_S = 10.0, 0.1
TIME_S = sample_times(T_END_S, DT_S)
SEED = 2048  # training and validation draw with pairs of numbers, so never with this


@dataclass(frozen=True)
class Setup:
    quick: bool
    repeats: int
    cache: Path
    retrain: bool
    figure: Path

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full
