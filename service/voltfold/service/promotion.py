"""Decides whether a new model version takes over from the one in production."""

from dataclasses import dataclass

from voltfold.models.grid.card import ModelCard
from voltfold.service.store.models import PRODUCTION, ModelStore, ModelVersion

CLEARLY_BETTER = 0.25  # of the RMS error of "nothing changes"


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str


def promote_if_good(models: ModelStore, version: ModelVersion) -> Verdict:
    present = models.aliases(version.name).get(PRODUCTION)
    rival = None if present is None else models.card(ModelVersion(version.name, present))
    verdict = judge(models.card(version), rival)
    if verdict.promoted:
        models.set_alias(PRODUCTION, version)
    return verdict


def judge(candidate: ModelCard, present: ModelCard | None) -> Verdict:
    error = candidate.validation.typical_error
    ours = f'Its typical error is {error:.3%} of that of "nothing changes"'
    if error > CLEARLY_BETTER:
        return Verdict(False, f"{ours}; production needs {CLEARLY_BETTER:.0%} or less.")
    if present is None:
        return Verdict(True, f"{ours}, and there was no production version.")
    setting = [
        (c.grid_digest, c.validation.horizon_s, set(c.validation.scores))
        for c in (candidate, present)
    ]
    if setting[0] != setting[1]:
        return Verdict(
            False, "It was validated on another grid, horizon or set than the production version."
        )
    theirs = present.validation.typical_error
    return Verdict(error <= theirs, f"{ours}; the production version's is {theirs:.3%}.")
