"""What the service asks of a plugin, whatever its kind.

Authors fill in a `ConstrainedPlugin` or a `HybridPlugin`, which supply all of this.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.strict import Strict
from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.progress import Progress
from voltfold.models.systems.card import SystemCard, SystemKind
from voltfold.models.systems.model import SystemModel

if TYPE_CHECKING:
    from torch import Tensor

API_VERSION = 1

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Work:
    """The surroundings of long work."""

    progress: Progress = field(default_factory=Progress)
    checkpoints: Checkpoints = NO_CHECKPOINTS
    device: str = "cpu"
    measurements: Path | None = None  # a folder of measured data, which only the operator names

    def part(self, start: float, end: float) -> "Work":
        """For a step that counts its own share of the progress from 0 to 1."""
        return replace(self, progress=self.progress.part(start, end))


@dataclass(frozen=True, kw_only=True)
class SystemPlugin(ABC):
    kind: ClassVar[SystemKind]

    name: str  # the same as its entry point's
    description: str
    api_version: int  # the `API_VERSION` that it was written for, as a literal number

    @property
    @abstractmethod
    def settings(self) -> type[Strict]:
        """The fields of a `train` job beside `kind`, `model` and `system`. All have defaults."""

    def check(self, settings: Any, work: Work) -> None:  # noqa: B027 (optional)
        """Raises `InputError` if training cannot work. Quick, as a client waits."""

    @abstractmethod
    def train(self, settings: Any, work: Work) -> SystemModel:
        """A validated model. `settings` is an instance of `self.settings`."""

    @abstractmethod
    def restore(self, card: SystemCard, weights: dict[str, "Tensor"]) -> SystemModel:
        """May raise anything if the two do not fit: they can come from an uploaded archive."""

    @abstractmethod
    def held_out_error(self, model: SystemModel, card: SystemCard, work: Work) -> float:
        """The typical error of `model` on the runs that the model of `card` was validated on."""

    @abstractmethod
    def difference(self, card: SystemCard, rival: SystemCard) -> str | None:
        """Why a lower error would not let the model of `card` stand in for that of `rival`.

        A clause such as "that one has 4 arms and this one 2", or None if it would.
        """

    def check_augmentation(self, model: SystemModel, ranges: Ranges, work: Work) -> None:
        """Raises `InputError` if `augment` cannot work. Quick, as a client waits."""
        raise InputError(
            "model",
            f"is a model of {self.name!r}, which has no expert to augment with; only hybrid"
            " systems do.",
        )

    def augment(
        self, model: SystemModel, ranges: Ranges, work: Work, *, seed: int, epochs: int | None
    ) -> SystemModel:
        """A new validated model, whose encoder covers `ranges`.

        Parameters that `ranges` leaves out, and `epochs` if None, get the plugin's defaults.
        """
        raise NotImplementedError(f"{self.name} passed check_augmentation but cannot augment.")
