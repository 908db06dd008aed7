"""The aliases that point at a model's versions, and the way back from production."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import (
    Stored,
    read_file,
    reading,
    unless_damaged,
)
from voltfold.grid_cases.wording import some_of
from voltfold.models.model_file import (
    read_model,
)
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.registry.versions import ModelVersion, Versions
from voltfold.service.storage.files import (
    checked_name,
    if_there_is_room,
    locked,
    make_empty_file,
    remove_folder,
    replace_file,
)

PRODUCTION = "production"
STATE = "aliases.json"
# Before a number or an alias, in the name of an empty file or folder. It stands for a change to
# the state until there is room to write it.
DELETED, _REMOVED = "deleted-version-", "removed-alias-"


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


class AliasedVersions(Versions):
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
            remove_folder(home / "versions" / f"{DELETED}{number}")
        for alias in _marked(home, _REMOVED):
            (home / f"{_REMOVED}{alias}").unlink()
        return state

    def _deleted(self, name: str) -> list[int]:
        return [int(n) for n in _marked(self._home(name) / "versions", DELETED) if n.isdecimal()]


def _marked(folder: Path, mark: str) -> list[str]:
    try:
        names = [path.name for path in folder.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [name.removeprefix(mark) for name in names if name.startswith(mark)]
