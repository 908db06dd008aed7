"""The model registry: immutable numbered versions, and aliases that point at them."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from voltfold.grid_cases.stored import Stored, UnreadableError
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.card import ModelCard
from voltfold.models.grid.model_file import model_files, read_card, read_model
from voltfold.models.grid.surrogate import Surrogate
from voltfold.service.errors import NotFoundError
from voltfold.service.store.files import checked_name, create_folder, names_in, replace_file

PRODUCTION = "production"
# Each of these is version 1 of its name, in every data directory.
PRETRAINED = Path(__file__).parent.parent / "pretrained"


@dataclass(frozen=True)
class ModelVersion:
    name: str
    number: int

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"


class _Alias(Stored):
    version: int


class ModelStore:
    def __init__(self, data_dir: Path) -> None:
        self._root = data_dir / "models"
        self._pretrained = names_in(PRETRAINED)

    def names(self) -> list[str]:
        return [
            name
            for name in sorted({*self._pretrained, *names_in(self._root)})
            if self.versions(name)
        ]

    def versions(self, name: str) -> list[int]:
        stored = names_in(self._root / checked_name(name, "model") / "versions")
        return sorted([1] * (name in self._pretrained) + [int(n) for n in stored if n.isdecimal()])

    def existing_versions(self, name: str) -> list[int]:
        if versions := self.versions(name):
            return versions
        raise NotFoundError(
            "model", f"there is no model {name!r}; there are {some_of(self.names(), 12)}."
        )

    def trained_on(self, grid: str) -> list[ModelVersion]:
        found = []
        for version in (
            ModelVersion(name, n) for name in self.names() for n in self.versions(name)
        ):
            with suppress(UnreadableError):
                found += [version] * (self.card(version).grid == grid)
        return found

    def aliases(self, name: str) -> dict[str, int]:
        folder = self._root / checked_name(name, "model") / "aliases"
        stored = {
            alias: _Alias.read((folder / alias).read_bytes()).version for alias in names_in(folder)
        }
        return ({PRODUCTION: 1} if name in self._pretrained else {}) | stored

    def resolve(self, reference: str) -> ModelVersion:
        """`name` for its production version, `name@3` or `name@alias`."""
        name, at, tag = reference.partition("@")
        known = {str(number): number for number in self.existing_versions(name)} | self.aliases(
            name
        )
        tag = tag if at else PRODUCTION
        if tag not in known:
            choices = some_of([f"{name}@{other}" for other in reversed(known)])
            raise NotFoundError(
                "model", f"{name!r} has no version {tag[:80]!r}; ask for one of {choices}."
            )
        return ModelVersion(name, known[tag])

    def load(self, version: ModelVersion) -> Surrogate:
        folder = self._folder(version)
        try:
            return _load(folder, folder.stat().st_mtime_ns)
        except UnreadableError as error:
            raise UnreadableError(f"Model {version} cannot be read: {error}.") from None

    def card(self, version: ModelVersion) -> ModelCard:
        try:
            return read_card(self._folder(version))
        except UnreadableError as error:
            raise UnreadableError(f"Model {version} cannot be read: {error}.") from None

    def add(self, name: str, model: Surrogate, card: ModelCard) -> ModelVersion:
        files = model_files(model, card)
        while True:
            version = ModelVersion(name, max(self.versions(name), default=0) + 1)
            try:
                create_folder(self._folder(version), files)
            except FileExistsError:  # another process took that number
                continue
            return version

    def set_alias(self, alias: str, version: ModelVersion) -> None:
        path = self._root / version.name / "aliases" / checked_name(alias, "alias")
        replace_file(path, _Alias(version=version.number).model_dump_json().encode())

    def _folder(self, version: ModelVersion) -> Path:
        if version.number == 1 and version.name in self._pretrained:
            return PRETRAINED / version.name
        return self._root / version.name / "versions" / str(version.number)


@lru_cache(maxsize=32)
def _load(folder: Path, written_ns: int) -> Surrogate:
    return read_model(folder)
