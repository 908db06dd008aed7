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


class NotMeasuredError(Exception):
    """A part lacks something optional, which the message names."""


@dataclass(frozen=True)
class Setup:
    quick: bool
    repeats: int
    cache: Path
    retrain: bool
    figure: Path
    cases: tuple[Path, ...] = ()  # folders

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def case_file(self, name: str) -> Path:
        for folder in self.cases:
            if (folder / name).is_file():
                return folder / name
        raise NotMeasuredError(f"needs `{name}` in a folder that `--cases` names")
