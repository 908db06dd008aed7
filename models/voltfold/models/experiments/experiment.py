"""What an experiment is given, and what it reports. The command writes the files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from voltfold.grid_cases.arrays import Reals
from voltfold.models.progress import Progress

Cell = str | int | float | None  # None: not published, or does not apply


@dataclass(frozen=True)
class Setup:
    seeds: tuple[int, ...] = (0,)
    full: bool = False  # the paper's sizes, which want a GPU
    effort: float = 1.0  # multiplies the training budget; far below 1 only to try the code
    device: str = "cpu"
    measurements: Path | None = None  # a folder of measured data
    progress: Progress = field(default_factory=Progress)

    def scaled(self, budget: int) -> int:
        return max(1, round(budget * self.effort))


@dataclass(frozen=True)
class Table:
    """Published figures go in columns of their own, beside ours."""

    name: str  # of its file: lower case and dashes
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, tuple[Reals, Reals]]  # label to x and y; a label keeps its colour
    log_y: bool = False


@dataclass(frozen=True)
class Plot:
    name: str  # of its file
    panels: Sequence[Sequence[Panel]]  # by row


@dataclass(frozen=True)
class Report:
    budget: str  # in words: the sizes of data, networks and training
    tables: Sequence[Table]
    plots: Sequence[Plot] = ()
    notes: Sequence[str] = ()  # departures from the paper


@dataclass(frozen=True)
class Experiment:
    title: str
    run: Callable[[Setup], Report]  # raises `InputError` at once if it lacks its measurements
    seeds: int = 1  # how many, by default
