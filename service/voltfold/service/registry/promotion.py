"""Decides whether a new model version takes over from the one in production."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.same_grid import same_grid
from voltfold.grid_cases.recordings.runs import Dataset
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.grid.estimation.training.validation import (
    answers,
    held_out_trials,
    parameter_error,
    validate_fleet,
)
from voltfold.models.grid.estimation.trust_reasons import beyond
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.train import held_out_error
from voltfold.models.model_file import Model, ModelCard, Tensors, weights_in
from voltfold.models.systems.plugin import Work
from voltfold.models.systems.registry import load_plugin
from voltfold.service.errors import NotFoundError
from voltfold.service.registry.store import PRODUCTION, ModelStore, ModelVersion

CLEARLY_BETTER = 0.25  # of the RMS error of "nothing changes"
# Training repeats itself only up to rounding. Errors, or weights, this close are the same.
SAME_ERROR, SAME_WEIGHTS = 1e-5, 1e-3
ENCODER_SLACK = 1.05  # two encoders that are as good differ by this much on the held-out windows
BY_HAND = "To serve it anyway, set the production alias yourself."


@dataclass(frozen=True)
class Verdict:
    promoted: bool
    reason: str


@dataclass(frozen=True)
class Candidate:
    model: Model
    card: ModelCard
    dataset: Dataset | None = None  # the recordings from which a grid's held-out set is taken
    work: Work = field(default_factory=Work)  # where a plugin system scores a rival

    @property
    def error(self) -> float:
        return self.card.validation.typical_error

    def against(self, models: ModelStore, present: ModelVersion) -> Verdict:
        """Scores `present` afresh: its stored error may be from other runs, or from an archive."""
        card = self.card
        if card.kind != "grid":
            plugin, other = load_plugin(card.system), models.load_of_system(present, card.system)
            if difference := plugin.difference(card, other.card):
                return _no_stand_in(present, difference)
            return _by_error(self.error, plugin.held_out_error(other, card, self.work), present)
        assert isinstance(self.model, Surrogate)
        rival, rival_card = models.load(present), models.card(present)
        if difference := _difference(self.model, card, self.dataset, rival, rival_card):
            return _no_stand_in(present, difference)
        if self.model.encoder and _same_weights(self.model.weights, rival.weights):
            verdict = Verdict(True, f"Its units are those of {present}.")
        elif card.fleet:
            theirs = validate_fleet(rival, self.model.estimator)[1].typical_error
            verdict = _by_error(self.error, theirs, present)
        else:
            theirs = held_out_error(rival, card.settings.horizon_s, self.dataset)
            verdict = _by_error(self.error, theirs, present)
        if not (verdict.promoted and self.model.encoder):
            return verdict
        by_encoder = _judge_encoder(self.model, card, rival, present)
        return Verdict(by_encoder.promoted, f"{verdict.reason} {by_encoder.reason}")


def publish(
    models: ModelStore,
    name: str,
    candidate: Candidate,
    job_id: str | None = None,
    before_writing: Callable[[], None] = lambda: None,
) -> tuple[ModelVersion, Verdict]:
    """Saves the candidate, and promotes it if it deserves that. A job gets one version at most.

    Scoring is slow, so it holds no lock, and a rollback never waits for it. If production has
    moved by the time the verdict is in, the candidate is judged again. Each rival is scored only
    once, or aliases that move more often than scoring takes would hold it up for ever.
    """
    scored: dict[ModelVersion, Verdict] = {}
    while True:
        state = models.state(name)
        verdict = judge(models, name, candidate, scored)
        with models.locked(name):
            if models.state(name) != state:
                continue
            before_writing()
            version = models.made_by(name, job_id) if job_id else None
            version = version or models.add(name, candidate.model, candidate.card, job_id)
            if models.production(name) == version:
                return version, Verdict(True, "It was promoted just before the job was cut off.")
            if verdict.promoted:
                models.set_alias(PRODUCTION, version)
            return version, verdict


def judge(
    models: ModelStore, name: str, candidate: Candidate, scored: dict[ModelVersion, Verdict]
) -> Verdict:
    """`scored` keeps the outcome against each rival, for the next call with this candidate."""
    ours = _stated(candidate.error)
    if not candidate.error <= CLEARLY_BETTER:
        return Verdict(False, f"{ours}; production needs {CLEARLY_BETTER:.0%} or less.")
    # Or the night's retraining on unchanged data would undo the evening's rollback.
    for rejected in (ModelVersion(name, number) for number in models.state(name).rolled_back):
        with suppress(UnreadableError, NotFoundError):
            if _same_weights(*map(weights_in, (candidate.model, models.load_any(rejected)))):
                return Verdict(False, f"It repeats {rejected}, which was rolled back. {BY_HAND}")
    present = models.production(name)
    if present is None:
        return Verdict(True, f"{ours}, and there was no production version.")
    try:
        scored[present] = scored.get(present) or candidate.against(models, present)
    except (UnreadableError, InputError) as problem:
        return Verdict(False, f"It could not be compared with {present}. {problem} {BY_HAND}")
    return scored[present]


def _stated(error: float) -> str:
    return f'Its typical error is {error:.3%} of that of "nothing changes"'


def _no_stand_in(present: ModelVersion, difference: str) -> Verdict:
    return Verdict(False, f"It cannot stand in for {present}: {difference}. {BY_HAND}")


def _by_error(error: float, theirs: float, present: ModelVersion) -> Verdict:
    worse = error > theirs * (1 + SAME_ERROR)
    outcome = "worse than" if worse else "no worse than"
    return Verdict(
        not worse,
        f"{_stated(error)}: {outcome} the {theirs:.3%} of {present} on the same held-out set.",
    )


def _judge_encoder(
    model: Surrogate, card: GridCard, rival: Surrogate, present: ModelVersion
) -> Verdict:
    ours = model.estimator.card.parameter_error
    stated = f"Its parameter error is {ours:.3%}"
    if not ours <= CLEARLY_BETTER:
        return Verdict(False, f"{stated}; production needs {CLEARLY_BETTER:.0%} or less.")
    if rival.encoder is None or not _same_weights(model.weights, rival.weights):
        return Verdict(True, f"{stated}.")
    found = answers(rival.estimator, held_out_trials(model, card), "encoder")
    theirs = parameter_error(rival.estimator, found)
    worse = ours > theirs * ENCODER_SLACK
    outcome = "worse than" if worse else "about as good as or better than"
    return Verdict(
        not worse, f"{stated}: {outcome} the {theirs:.3%} of {present} on the same windows."
    )


def _difference(
    model: Surrogate,
    card: GridCard,
    dataset: Dataset | None,
    rival: Surrogate,
    rival_card: GridCard,
) -> str | None:
    """What would make a lower error no sign of a better model for the present one's users."""
    if not same_grid(model.grid, rival.grid):
        return f"that one is a model of another grid, {rival_card.grid!r} as it was then"
    if model.architecture != rival.architecture:
        return (
            f"that one is {rival.architecture} and this one {model.architecture}, and"
            " the two are validated on different scenarios"
        )
    ours, theirs = card.encoder, rival_card.encoder
    if theirs and not ours:
        return "that one has an encoder, for estimates and histories, and this one has none"
    if bool(card.fleet) != bool(rival_card.fleet):
        return "only one is a fleet model, whose rollouts are validated with its encoder's ranges"
    has_same_units = _same_weights(model.weights, rival.weights)
    if theirs and theirs.stored and not has_same_units:
        return "that one holds estimated parameters, which no training run shows"
    if ours and theirs and not _covers(model, rival):
        return (
            f"that one is validated for {theirs.validated}, and this one only for {ours.validated}"
        )
    if ours and has_same_units:
        return None
    if dataset is not None:
        return None
    if rival_card.dataset is not None:
        return (
            f"that one learned from the recordings {rival_card.dataset!r}, and being closer to"
            " the simulator does not make this one closer to them"
        )
    horizon_s, rival_horizon_s = (c.validation.horizon_s for c in (card, rival_card))
    if horizon_s < rival_horizon_s:
        return f"that one is validated up to {rival_horizon_s:g} s and this one to {horizon_s:g} s"
    return None


def _covers(model: Surrogate, rival: Surrogate) -> bool:
    """Each range of the rival's encoder, as far as both have that parameter."""
    ours, theirs = model.tuning, rival.tuning
    for name in set(ours.names) & set(theirs.names):
        k, j = ours.names.index(name), theirs.names.index(name)
        ends = rival.estimator.bounds[:, j].T
        if name in rival.estimator.card.ranges.given:
            ends = ends * theirs.values[:, j] / ours.values[:, k]
        if (beyond(model.estimator.bounds[:, k], ends) & ours.has[:, k] & theirs.has[:, j]).any():
            return False
    return True


def _same_weights(one: Tensors, other: Tensors) -> bool:
    ours, theirs = ({k: np.array(t.tolist()) for k, t in each.items()} for each in (one, other))
    shapes = [{name: a.shape for name, a in weights.items()} for weights in (ours, theirs)]
    return shapes[0] == shapes[1] and all(
        np.linalg.norm(1.0 * a - theirs[name]) <= SAME_WEIGHTS * np.linalg.norm(a)
        for name, a in ours.items()
    )
