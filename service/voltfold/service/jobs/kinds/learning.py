"""What the jobs that make a model share. Each gives one version, however often it is attempted."""

from importlib.metadata import version as release_of

from voltfold.models.checkpoints import Checkpoints
from voltfold.models.progress import Progress
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.records import Document
from voltfold.service.registry.promotion import Candidate, SystemCandidate, publish
from voltfold.service.registry.store import ModelStore, ModelVersion

LEARNING_SHARE = 0.9  # of the progress; the rest is the comparison with production


def saved_earlier(models: ModelStore, attempt: Attempt, name: str) -> ModelVersion | None:
    if saved := models.made_by(name, attempt.job_id):
        attempt.note(f"An earlier attempt has already saved {saved}.")
    return saved


def resumed(attempt: Attempt, *inputs: str) -> tuple[Progress, Checkpoints]:
    """With the checkpoints that this release made from the same `inputs`."""
    checkpoints = attempt.checkpoints(release_of("voltfold"), *inputs)
    return attempt.progress.part(0, LEARNING_SHARE), checkpoints


def published(
    models: ModelStore, attempt: Attempt, name: str, candidate: Candidate | SystemCandidate
) -> Document:
    """Saves it, promotes it if it deserves that, and gives the job's result."""
    attempt.progress.report(LEARNING_SHARE, "comparing with production")
    version, verdict = publish(models, name, candidate, attempt.job_id, attempt.commit)
    return {
        "model": str(version),
        "promoted": verdict.promoted,
        "reason": verdict.reason,
        "typical_error": candidate.error,
    }
