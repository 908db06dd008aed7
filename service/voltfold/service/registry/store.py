"""The model registry. Adding or deleting a version concerns both its files and the aliases."""

from collections.abc import Mapping

from voltfold.models.model_file import (
    MANIFEST,
    Model,
    ModelCard,
    model_files,
    parse_card,
)
from voltfold.service.errors import ConflictError
from voltfold.service.registry.aliases import DELETED, PRODUCTION, STATE, AliasedVersions
from voltfold.service.registry.versions import ORIGIN, PRETRAINED, ModelVersion, Origin
from voltfold.service.storage.files import (
    check_case,
    create_folder,
    if_there_is_room,
    remove_folder,
    rename,
)

__all__ = ["PRETRAINED", "PRODUCTION", "ModelStore", "ModelVersion", "Origin"]


class ModelStore(AliasedVersions):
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
                mark = rename(self._folder(version), f"{DELETED}{version.number}")
                for file in list(mark.iterdir()) if mark.is_dir() and not mark.is_symlink() else ():
                    remove_folder(file)
            with if_there_is_room():
                self._save(name, state)
