"""What the jobs that make a model share. Each gives one version, however often it is attempted."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version as release_of
from pathlib import Path

from pydantic import ValidationError

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.runs import Dataset
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.grid.estimation.settings import AugmentSettings
from voltfold.models.grid.training.train import held_out_error
from voltfold.models.model_file import Model, ModelCard
from voltfold.models.systems.plugin import Work
from voltfold.models.systems.registry import package_of
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.processes import MEASUREMENTS_VARIABLE
from voltfold.service.jobs.records import Document
from voltfold.service.registry.promotion import Candidate, publish
from voltfold.service.registry.store import ModelStore
from voltfold.service.validation_errors import M, as_input_error

LEARNING_SHARE = 0.9  # of the progress; the rest is the comparison with production

Trained = tuple[Model, ModelCard]


def settings_from(kind: type[M], given: Mapping[str, object]) -> M:
    """For fields that are known only once the plugin or the model is. Raises `InputError`."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        found = as_input_error(error.errors(), "settings", dict(given))
        if found.field in given and found.field not in kind.model_fields:
            known = ", ".join(kind.model_fields)
            raise type(found)(found.field, f"is not a setting here; there are {known}.") from None
        raise found from None


def measurements_folder() -> Path | None:
    """What a plugin may learn from. Only the operator names it, so no client can have it read."""
    named = os.environ.get(MEASUREMENTS_VARIABLE)
    return Path(named).expanduser() if named else None


def work_of(attempt: Attempt, *inputs: str, system: str | None = None) -> Work:
    """With the checkpoints that the same code made from the same `inputs` and measurements."""
    folder = measurements_folder()
    if system is not None:
        files = sorted(folder.iterdir()) if folder and folder.is_dir() else []
        stamps = [(file.name, file.lstat().st_size, file.lstat().st_mtime_ns) for file in files]
        inputs = system, package_of(system), repr(stamps), *inputs
    checkpoints = attempt.checkpoints(release_of("voltfold"), *inputs)
    return Work(attempt.progress.part(0, LEARNING_SHARE), checkpoints, attempt.device, folder)


def last_augmentation(models: ModelStore, name: str) -> AugmentSettings | None:
    """Of the version in production, unless that is a fleet model."""
    with suppress(UnreadableError, InputError):
        card = (version := models.production(name)) and models.any_card(version)
        if (
            card
            and card.kind == "grid"
            and card.encoder
            and card.encoder.augmentations
            and not card.fleet
        ):
            return card.encoder.augmentations[-1].model_copy(
                update={"learner": card.encoder.learner}
            )
    return None


def publish_once(
    models: ModelStore,
    attempt: Attempt,
    name: str,
    make: Callable[[], Trained],
    dataset: Dataset | None = None,
) -> Document:
    """Makes and saves a version, promotes it if it deserves that, and gives the job's result."""
    if saved := models.made_by(name, attempt.job_id):
        attempt.note(f"An earlier attempt has already saved {saved}.")
    model, card = (models.load_any(saved), models.any_card(saved)) if saved else make()
    if saved and card.kind == "grid" and not card.fleet and (dataset or not card.encoder):
        # The dataset may have grown since, and both sides must be scored on the same runs.
        error = held_out_error(models.load(saved), card.settings.horizon_s, dataset)
        validation = card.validation.model_copy(update={"typical_error": error})
        card = card.model_copy(update={"validation": validation})
    work = Work(device=attempt.device, measurements=measurements_folder())
    candidate = Candidate(model, card, dataset, work)
    attempt.progress.report(LEARNING_SHARE, "comparing with production")
    version, verdict = publish(models, name, candidate, attempt.job_id, attempt.commit)
    result: Document = {
        "model": str(version),
        "promoted": verdict.promoted,
        "reason": verdict.reason,
        "typical_error": candidate.error,
    }
    if card.kind != "grid":
        result |= card.validation.model_dump(mode="json", include={"figures"})
        result |= card.model_dump(mode="json", include={"ranges"}) if card.ranges else {}
    elif card.encoder:
        result |= card.encoder.model_dump(
            mode="json", include={"parameter_error", "ranges", "scale"}
        )
    return result
