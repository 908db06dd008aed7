"""The model registry: immutable numbered versions, and aliases that point at them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import (
    Stored,
    UnreadableError,
    opening,
    read_file,
    reading,
    unless_damaged,
)
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.model_file import (
    MANIFEST,
    Model,
    ModelCard,
    model_files,
    parse_card,
    read_card,
    read_model,
    verified_files,
)
from voltfold.models.systems.model import SystemModel
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.storage.files import (
    check_case,
    checked_name,
    create_folder,
    if_there_is_room,
    is_name,
    locked,
    make_empty_file,
    names_in,
    remove_folder,
    rename,
    replace_file,
)
from voltfold.service.storage.grids import GridStore
from voltfold.service.storage.inspection import problem_with

T = TypeVar("T")

PRODUCTION = "production"
STATE, ORIGIN = "aliases.json", "origin.json"
# Before a number or an alias, in the name of an empty file or folder. It stands for a change to
# the state until there is room to write it.
_DELETED, _REMOVED = "deleted-version-", "removed-alias-"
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


class ModelState(Stored):
    """All that can change about a name. It is one file, so that a change is whole."""

    aliases: dict[str, int]
    earlier_production: tuple[int, ...] = ()
    """What rollbacks return to, the last one first in line."""
    rolled_back: tuple[int, ...] = ()
    """Versions that somebody took out of production for an earlier one."""
    highest_deleted: int = 0
    """A number is never given out twice."""

    def way_back(self, is_sound: Callable[[int], bool]) -> tuple[int, ...]:
        """The earlier production versions, up to the last that can take over from the present."""
        earlier, present = self.earlier_production, self.aliases.get(PRODUCTION)
        while earlier and (earlier[-1] == present or not is_sound(earlier[-1])):
            earlier = earlier[:-1]
        return earlier


class ModelStore:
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

    def state(self, name: str) -> ModelState:
        # It is written before the first version, so that a lost one is not taken for no aliases.
        home = self._home(name)
        removed = _marked(home, _REMOVED)  # first: a mark goes only once the state has its change
        if (home / STATE).exists() or self._stored_versions(name):
            way_out = "Restore it from a backup, or set an alias to start its aliases afresh."
            with reading(f"The {STATE} of {name!r}", way_out):
                state = ModelState.read(read_file(home, STATE))
        else:
            state = ModelState(aliases={PRODUCTION: 1} if name in self._pretrained else {})
        if not removed:
            return state
        aliases = {alias: n for alias, n in state.aliases.items() if alias not in removed}
        return state.model_copy(update={"aliases": aliases})

    def aliases(self, name: str) -> dict[str, int]:
        return self.state(name).aliases

    def production(self, name: str) -> ModelVersion | None:
        number = self.aliases(name).get(PRODUCTION)
        return None if number is None else ModelVersion(name, number)

    def resolve(self, reference: str) -> ModelVersion:
        """`name` for its production version, `name@3` or `name@alias`."""
        name, at, tag = reference.partition("@")
        numbers = {str(number): number for number in self.existing_versions(name)}
        if tag in numbers:  # whatever has become of the aliases
            return ModelVersion(name, numbers[tag])
        known, tag = numbers | self.aliases(name), tag if at else PRODUCTION
        if tag not in known:
            choices = some_of([f"{name}@{other}" for other in reversed(known)])
            raise NotFoundError(
                "model", f"{name!r} has no version {tag[:80]!r}; ask for one of {choices}."
            )
        return ModelVersion(name, known[tag])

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

    def check_name_for(self, name: str, system: str | None) -> None:
        """Whether it can take a model of that system or, with None, of a grid.

        A name's versions all answer the same route, so that no alias can break its clients.
        """
        self.state(name)  # or nothing could be saved
        check_case(name, self.names(), "model")
        for version in self._all(name)[-1:]:
            self._refuse_newer(version)
        if (card := self.newest_card(name)) and card.system != system:
            raise ConflictError(
                "model", f"{name!r} holds models of {card.subject}; choose another name."
            )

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

    def add(
        self, name: str, model: Model, card: ModelCard, job_id: str | None = None
    ) -> ModelVersion:
        return self.add_files(name, model_files(model, card), Origin(job=job_id))

    def add_files(self, name: str, files: Mapping[str, bytes], origin: Origin) -> ModelVersion:
        with self.locked(name):
            self.check_name_for(name, parse_card(files[MANIFEST]).system)
            state = self.state(name)
            if not (self._home(name) / STATE).exists() or self._deleted(name):
                state = self._save(name, state)
            # An alias may outlast its version's folder, and must not come to mean the new one.
            highest = max([state.highest_deleted, *state.aliases.values(), *self.versions(name)])
            version = ModelVersion(name, highest + 1)
            create_folder(self._folder(version), {**files, ORIGIN: origin.dump()})
        return version

    def set_alias(self, alias: str, version: ModelVersion) -> None:
        if not checked_name(alias, "alias")[0].isalpha():
            raise InputError("alias", "must start with a letter, or it would read as a version.")
        self.existing_versions(version.name)  # a misspelt name must not leave a folder behind
        with self.locked(version.name):
            self.read(version, read_model)  # past the cache: every replica must manage it
            state = ModelState(aliases={})
            with unless_damaged():
                state = self.state(version.name)
            earlier, present = state.earlier_production, state.aliases.get(PRODUCTION)
            if alias != PRODUCTION:
                self._save(version.name, state, aliases=state.aliases | {alias: version.number})
            elif present != version.number:
                earlier = (*earlier, present) if present else earlier
                going_back = present and present > version.number
                self._serve(version, state, earlier, rejected=present if going_back else None)

    def remove_alias(self, name: str, alias: str) -> None:
        with self._changing(name, to_free=True) as state:
            if alias not in state.aliases:
                raise NotFoundError(
                    "alias", f"{name!r} has no alias {alias[:80]!r}; see GET /v1/models/{name}."
                )
            self._without_aliases(name, state, [alias])

    def rollback_version(self, name: str) -> int | None:
        """What a rollback would return to, as far as the files' checksums tell."""
        sound = set(self.versions(name)) - set(self.unreadable(name))
        way_back = self.state(name).way_back(sound.__contains__)
        return way_back[-1] if way_back else None

    def roll_back(
        self, name: str, from_version: int | None = None, to_version: int | None = None
    ) -> ModelVersion:
        """Returns production to the last version before this one that can still be served.

        The two versions are what the caller expects. If either is wrong, nothing changes.
        """
        with self._changing(name) as state:
            present = state.aliases.get(PRODUCTION)
            way_back = state.way_back(lambda number: self._sound(ModelVersion(name, number)))
            if from_version not in (None, present):
                serving = f"{name}@{present} is" if present else "no version is"
                raise ConflictError(
                    "from_version",
                    f"{serving} in production now, not {name}@{from_version}. Nothing was changed.",
                )
            if not way_back:
                raise ConflictError(
                    "model",
                    f"{name!r} has no earlier production version to return to; pick a version"
                    f" with PUT /v1/models/{name}/aliases/{PRODUCTION}.",
                )
            version = ModelVersion(name, way_back[-1])
            if to_version not in (None, version.number):
                raise ConflictError(
                    "to_version",
                    f"a rollback now leads to {version}, not to {name}@{to_version}. Nothing was"
                    " changed.",
                )
            self._serve(version, state, way_back[:-1], rejected=present)
            return version

    def delete(self, name: str, number: int | None = None, *, with_aliases: bool = False) -> None:
        """One version, or all. If any of them has to stay, none goes."""
        with self._changing(name, to_free=True) as state:
            numbers = self.versions(name) if number is None else [number]
            doomed = [self.resolve(f"{name}@{n}") for n in numbers]
            if name in self._pretrained and 1 in numbers:
                raise ConflictError("model", f"{name}@1 is built in and cannot be deleted.")
            in_use = [alias for alias, target in state.aliases.items() if target in numbers]
            if in_use and not with_aliases:
                raise ConflictError(
                    "model",
                    f"{name}@{state.aliases[in_use[0]]} is in use as {in_use[0]!r}; move that"
                    f" alias, or remove it with DELETE /v1/models/{name}/aliases/{in_use[0]}.",
                )
            for version in doomed:
                self._refuse_newer(version)
            if in_use:
                state = self._without_aliases(name, state, in_use)
            for version in doomed:
                mark = rename(self._folder(version), f"{_DELETED}{version.number}")
                for file in list(mark.iterdir()) if mark.is_dir() and not mark.is_symlink() else ():
                    remove_folder(file)
            with if_there_is_room():
                self._save(name, state)

    @contextmanager
    def _changing(self, name: str, *, to_free: bool = False) -> Iterator[ModelState]:
        self.existing_versions(name)  # a misspelt name must not leave a folder behind
        with locked(self._home(name), to_free=to_free):
            self.existing_versions(name)
            yield self.state(name)

    def _without_aliases(self, name: str, state: ModelState, removed: list[str]) -> ModelState:
        aliases = {alias: n for alias, n in state.aliases.items() if alias not in removed}
        with if_there_is_room():
            return self._save(name, state, aliases=aliases)
        for alias in removed:
            make_empty_file(self._home(name) / f"{_REMOVED}{alias}")
        return self.state(name)

    def _serve(
        self,
        version: ModelVersion,
        state: ModelState,
        earlier: tuple[int, ...],
        rejected: int | None,
    ) -> None:
        unwanted = {*state.rolled_back, rejected or version.number} - {version.number}
        self._save(
            version.name,
            state,
            aliases=state.aliases | {PRODUCTION: version.number},
            earlier_production=earlier,
            rolled_back=tuple(sorted(unwanted)),
        )

    def _save(self, name: str, state: ModelState, **changes: Any) -> ModelState:
        home, deleted = self._home(name), self._deleted(name)
        highest = max([state.highest_deleted, *deleted])
        state = state.model_copy(update=changes | {"highest_deleted": highest})
        replace_file(home / STATE, state.dump())
        for number in deleted:
            remove_folder(home / "versions" / f"{_DELETED}{number}")
        for alias in _marked(home, _REMOVED):
            (home / f"{_REMOVED}{alias}").unlink()
        return state

    def _deleted(self, name: str) -> list[int]:
        return [int(n) for n in _marked(self._home(name) / "versions", _DELETED) if n.isdecimal()]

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


def _marked(folder: Path, mark: str) -> list[str]:
    try:
        names = [path.name for path in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [name.removeprefix(mark) for name in names if name.startswith(mark)]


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
