"""The `augment` job: a fleet model's encoder, taught wider ranges and promoted if it is better."""

from importlib.metadata import version as release_of
from typing import Literal

from voltfold.models.grid.fleet.settings import AugmentSettings
from voltfold.models.grid.fleet.training import augment_fleet, check_augmentable
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.kinds.spec import JobSpec
from voltfold.service.jobs.records import Document, Use
from voltfold.service.promotion import Candidate, publish
from voltfold.service.store.models import ModelStore, ModelVersion
from voltfold.service.store.stores import Stores

AUGMENTING_SHARE = 0.9  # of the progress; the rest is the comparison with production


class AugmentJob(AugmentSettings, JobSpec):
    kind: Literal["augment"]
    model: str
    """The version to start from, as it is when the job starts: `name` (its production version),
    `name@3` or `name@alias`. That name gets the new version."""

    @property
    def name(self) -> str:
        return self.model.partition("@")[0]

    @property
    def settings(self) -> AugmentSettings:
        return AugmentSettings(
            **{name: getattr(self, name) for name in AugmentSettings.model_fields}
        )

    def uses(self) -> tuple[Use, ...]:
        return (Use(kind="model", name=self.name),)

    def check(self, stores: Stores) -> None:
        self.checked_version(stores.models)

    def checked_version(self, models: ModelStore) -> ModelVersion:
        version = models.resolve(self.model)
        check_augmentable(models.load(version), models.card(version), self.settings)
        return version

    def run(self, stores: Stores, attempt: Attempt) -> Document:
        models = stores.models
        if saved := models.made_by(self.name, attempt.job_id):
            attempt.note(f"An earlier attempt has already saved {saved}.")
            model, card = models.load(saved), models.card(saved)
        else:
            start = self.checked_version(models)
            model, card = models.load(start), models.card(start)
            attempt.note(f"Augmenting {start}.")
            checkpoints = attempt.checkpoints(
                release_of("voltfold"), card.weights_digest, self.settings.model_dump_json()
            )
            progress = attempt.progress.part(0, AUGMENTING_SHARE)
            model, card = augment_fleet(model, card, self.settings, progress, checkpoints)
        attempt.progress.report(AUGMENTING_SHARE, "comparing with production")
        candidate = Candidate(model, card, card.validation.typical_error)
        version, verdict = publish(models, self.name, candidate, attempt.job_id, attempt.commit)
        assert card.fleet is not None
        return {
            "model": str(version),
            "promoted": verdict.promoted,
            "reason": verdict.reason,
            "typical_error": candidate.error,
            "parameter_error": card.fleet.parameter_error,
            "ranges": card.fleet.ranges.model_dump(mode="json"),
        }
