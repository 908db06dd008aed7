"""A model's numbered versions: folders that never change once they are written."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import (
    Stored,
    UnreadableError,
    opening,
    reading,
    unless_damaged,
)
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.model_file import (
    Model,
    ModelCard,
    read_card,
    read_model,
    verified_files,
)
from voltfold.models.systems.model import SystemModel
from voltfold.service.errors import NotFoundError
from voltfold.service.storage.files import (
    check_case,
    checked_name,
    is_name,
    locked,
    names_in,
)
from voltfold.service.storage.grids import GridStore
from voltfold.service.storage.inspection import problem_with

T = TypeVar("T")

ORIGIN = "origin.json"
# Each of these is version 1 of its name, in every data directory.
PRETRAINED = Path(__file__).parent.parent / "pretrained"


@dataclass(frozen=True)
class ModelVersion:
    name: str
    number: int

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"


class Origin(Stored):
    """How a version got into this registry."""

    job: str | None = None
    imported: bool = False
    """Its card's scores are the archive's word; they were not measured here."""


class Versions:
    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir / "models"
        self._pretrained, self._grids = names_in(PRETRAINED), GridStore(data_dir)

    def names(self) -> list[str]:
        return [
            name
            for name in sorted({*self._pretrained, *names_in(self._root)})
            if is_name(name) and self.versions(name)
        ]

    def versions(self, name: str) -> list[int]:
        return sorted({*[1] * (name in self._pretrained), *self._stored_versions(name)})

    def existing_versions(self, name: str) -> list[int]:
        if versions := self.versions(name):
            return versions
        if name in self._grids.names():
            raise NotFoundError(
                "model",
                f"there is no model {name!r}, only a grid. Train a model of it, or wait for its"
                f" training to end. The models are {some_of(self.names(), 12)}.",
            )
        raise NotFoundError(
            "model", f"there is no model {name!r}; there are {some_of(self.names(), 12)}."
        )

    def unreadable(self, name: str) -> dict[int, str]:
        """The versions with a file that is damaged or newer, and what is wrong."""
        found = {v: problem_with(v, self._folder(v), self._check_files) for v in self._all(name)}
        return {version.number: problem for version, problem in found.items() if problem}

    def trained_on(self, grid: str) -> list[ModelVersion]:
        found = []
        for version in (version for name in self.names() for version in self._all(name)):
            with suppress(UnreadableError, NotFoundError):
                card = self.any_card(version)
                found += [version] * (card.kind == "grid" and card.grid == grid)
        return found

    def made_by(self, name: str, job_id: str) -> ModelVersion | None:
        for version in reversed(self._all(name)):
            with suppress(UnreadableError, NotFoundError):
                if self.origin(version).job == job_id:
                    return version
        return None

    def load_any(self, version: ModelVersion) -> Model:
        return self.read(version, lambda folder: _load(folder, folder.stat().st_mtime_ns))

    def any_card(self, version: ModelVersion) -> ModelCard:
        return self.read(version, read_card)

    def load(self, version: ModelVersion) -> Surrogate:
        """Of a grid, like `card`; a model of a plugin system is refused."""
        if isinstance(model := self.load_any(version), SystemModel):
            raise _other_subject(version, model.card, "a grid")
        return model

    def card(self, version: ModelVersion) -> GridCard:
        card = self.any_card(version)
        if card.kind != "grid":
            raise _other_subject(version, card, "a grid")
        return card

    def load_of_system(self, version: ModelVersion, system: str) -> SystemModel:
        model = self.load_any(version)
        if not isinstance(model, SystemModel) or model.card.system != system:
            raise _other_subject(version, self.any_card(version), f"the system {system!r}")
        return model

    def newest_card(self, name: str) -> ModelCard | None:
        """Of those that can be read."""
        for version in reversed(self._all(name)):
            with suppress(UnreadableError, NotFoundError):
                return self.any_card(version)
        return None

    def origin(self, version: ModelVersion) -> Origin:
        return self.read(version, _read_origin)

    def read(self, version: ModelVersion, reader: Callable[[Path], T]) -> T:
        folder = self._folder(version)
        try:
            with reading(f"Model {version}"), opening("folder"):
                return reader(folder)
        except UnreadableError:
            if not folder.is_dir():
                raise NotFoundError(
                    "model", f"there is no {version}; see GET /v1/models/{version.name}."
                ) from None
            raise

    def locked(self, name: str) -> AbstractContextManager[None]:
        """For several changes, or a look and a change, that nobody may come between."""
        if not (home := self._home(name)).exists():  # a lock makes the folder
            check_case(name, self.names(), "model")
        return locked(home)

    def _sound(self, version: ModelVersion) -> bool:
        with unless_damaged(), suppress(NotFoundError):
            self.read(version, read_model)
            return True
        return False

    def _check_files(self, version: ModelVersion) -> None:
        self.read(version, verified_files)
        self.origin(version)

    def _refuse_newer(self, version: ModelVersion) -> None:
        with unless_damaged(), suppress(NotFoundError):
            self.any_card(version)
            self.origin(version)

    def _all(self, name: str) -> list[ModelVersion]:
        return [ModelVersion(name, number) for number in self.versions(name)]

    def _stored_versions(self, name: str) -> list[int]:
        return [int(n) for n in names_in(self._home(name) / "versions") if n.isdecimal()]

    def _home(self, name: str) -> Path:
        return self._root / checked_name(name, "model")

    def _folder(self, version: ModelVersion) -> Path:
        stored = self._home(version.name) / "versions" / str(version.number)
        # A user's own version 1 stays theirs if a later release ships a model of that name.
        if version.number == 1 and version.name in self._pretrained and not stored.is_dir():
            return PRETRAINED / version.name
        return stored


@lru_cache(maxsize=32)
def _load(folder: Path, written_ns: int) -> Model:
    return read_model(folder)


def _other_subject(version: ModelVersion, card: ModelCard, wanted: str) -> InputError:
    route = "rollouts" if card.kind == "grid" else f"systems/{card.system}/rollouts"
    route += " or /estimates" * (card.kind == "hybrid")
    return InputError(
        "model",
        f"{version} is a model of {card.subject}, not of {wanted}. Name another model, or ask"
        f" this one at POST /v1/{route}.",
    )


def _read_origin(folder: Path) -> Origin:
    return Origin() if folder.parent == PRETRAINED else Origin.load(folder, ORIGIN)
