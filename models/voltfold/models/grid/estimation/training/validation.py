"""Scores an encoder on held-out windows, and sets what its intervals and its trust rest on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.estimation.estimator import DEVIATIONS, UNKNOWN, Estimator, Method
from voltfold.models.grid.estimation.settings import OF_THE_SWING, EncoderCard, Margin
from voltfold.models.grid.estimation.training.trials import (
    NOISE_FACTORS,
    USUAL_NOISE_PU,
    Plant,
    Trial,
    columns,
    draw_trials,
    drawn_multiples,
    with_multiples,
)
from voltfold.models.grid.surrogate.card import GridCard, Validation
from voltfold.models.grid.surrogate.errors import errors_between, outside_faults
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.held_out import held_out_scenarios
from voltfold.models.grid.training.simulated import VALIDATION
from voltfold.models.grid.training.validation import validate
from voltfold.models.progress import NO_PROGRESS, Progress

COVERAGE = 0.95
HELD_OUT_ROWS, FEWEST_WINDOWS, PER_FAMILY = 800, 10, 100
REAL_DOUBT = 0.01  # no real machine is just like its model, and a part of that looks like inertia
# A fit to recordings gets their curves more nearly right than the parameters behind them, and all
# members of its ensemble are of one kind. So its values are in doubt by at least this, and by this
# many times its usual error; and once they move far, its rollouts by so many times that error.
LEARNED_DOUBT, DOUBT_PER_ERROR, ERROR_FACTOR = 0.02, 3.0, 6.0
# Voltages show a regulator's gain only over its exciter's constants, which are learned too.
LEARNED_GAIN_DOUBT = 0.4


class Answers(NamedTuple):
    """Each is (trial, source, name), in the logarithm, and NaN where a source is too quiet."""

    errors: Reals
    deviations: Reals  # before any margin
    fit_deviations: Reals  # of the least-squares fit alone, and so the same for any encoder


def noises_pu(card: EncoderCard) -> list[float]:
    usual_pu = card.settings.noise_pu if card.settings else USUAL_NOISE_PU
    return [usual_pu * factor for factor in NOISE_FACTORS]


def _budget(card: EncoderCard) -> int:
    """An encoder that was trained in a hurry is validated in one."""
    last = card.augmentations[-1] if card.augmentations else card.settings
    return max(((last and last.runs) or 1000) // 4, FEWEST_WINDOWS)


def held_out_trials(model: Surrogate, card: GridCard) -> list[Trial]:
    """They depend on the model's units and its encoder's ranges, so two encoders can share them."""
    estimator = model.estimator
    count = min(
        max(HELD_OUT_ROWS // len(model.grid.sources), FEWEST_WINDOWS), _budget(estimator.card)
    )
    plant = Plant.behind(model, from_recordings=card.dataset is not None)
    noises = noises_pu(estimator.card)
    return list(draw_trials(plant, model.tuning, estimator.bounds, count, (VALIDATION, 2), noises))


def answers(
    estimator: Estimator, trials: list[Trial], method: Method, progress: Progress = NO_PROGRESS
) -> Answers:
    tuning = estimator.tuning
    errors, deviations, of_fit = np.full((3, len(trials), *tuning.values.shape), np.nan)
    for k, trial in enumerate(progress.through(trials, "validating")):
        found = estimator.estimate(tuning.grid, trial.window, method, checked=False)
        for source, each in found.sources.items():
            own = k, source, tuning.has[source]
            errors[own] = each.fit.logs(each.vector) - np.log(trial.multiples[own[1:]])
            deviations[own] = each.deviations
            of_fit[own] = np.abs(each.fit.log_covariance(each.posterior).diagonal()) ** 0.5
    return Answers(errors, deviations, of_fit)


def parameter_error(estimator: Estimator, found: Answers) -> float:
    """Of the swing's parameters, where a window shows them."""
    counted = (found.fit_deviations < UNKNOWN / 2) & np.isin(estimator.tuning.names, OF_THE_SWING)
    return float(np.abs(np.expm1(found.errors[counted])).mean()) if counted.any() else 1.0


def validated(model: Surrogate, card: GridCard, progress: Progress) -> tuple[Surrogate, GridCard]:
    assert model.encoder is not None
    trained = model.encoder
    estimator, (reading, refining, rolling) = model.estimator, progress.shared(2, 5, 3)
    trials = held_out_trials(model, card)
    both = (
        answers(estimator, trials, "encoder", reading),
        answers(estimator, trials, "refined", refining),
    )
    found = {
        "parameter_error": parameter_error(estimator, both[0]),
        "refined_parameter_error": parameter_error(estimator, both[1]),
        "margins": {
            name: tuple(_margin(each.errors[..., k], each.deviations[..., k]) for each in both)
            for k, name in enumerate(model.tuning.names)
        },
        "doubts": estimator.card.doubts or model.tuning.by_bus(_doubts(model, card).round(4)),
    }
    if estimator.card.settings:
        judged, validation = validate_fleet(model, estimator, rolling)
        model, card = (
            replace(model, envelope=judged.envelope),
            card.model_copy(update={"validation": validation}),
        )
    else:
        assert model.envelope is not None
        least = ERROR_FACTOR * model.envelope.calibration.least_error * (card.dataset is not None)
        found["rollout_error"] = round(max(_rollout_error(model, trials), least), 5)
    encoder = estimator.card.model_copy(update=found)
    return replace(model, encoder=trained._replace(card=encoder)), card.with_encoder(encoder)


def validate_fleet(
    model: Surrogate, like: Estimator, progress: Progress = NO_PROGRESS
) -> tuple[Surrogate, Validation]:
    """The usual validation of rollouts, with parameters from the ranges of `like` in each."""
    rng, count = np.random.default_rng((VALIDATION, 1)), min(PER_FAMILY, _budget(like.card))
    families = held_out_scenarios(model.grid, (VALIDATION,), count)
    for name, scenarios in families.items():
        # Some are drawn beyond the ends and moved onto them, as those are vouched for too.
        wider = like.bounds * (like.bounds[..., ::-1] / like.bounds) ** -0.15
        multiples = drawn_multiples(wider, len(scenarios), rng).clip(
            *like.bounds.transpose(2, 0, 1)
        )
        families[name] = [
            with_multiples(like.tuning, *each) for each in zip(scenarios, multiples, strict=True)
        ]
    return validate(replace(model, envelope=None, encoder=None), 10.0, progress, families)


def _margin(errors: Reals, deviations: Reals) -> Margin:
    """Noise and what the model has wrong show in different windows, so the surer and the less sure
    half of the estimates must each be covered by itself."""
    shown = deviations < UNKNOWN
    order = deviations[shown].argsort()
    if len(order) < 2 * FEWEST_WINDOWS:
        return Margin()
    needed, stated = np.abs(errors[shown][order]) / DEVIATIONS, deviations[shown][order]
    half = len(order) // 2
    factor = max(float(np.quantile(needed[half:] / stated[half:], COVERAGE)), 1.0)
    left = np.quantile(needed[:half] ** 2 - (factor * stated[:half]) ** 2, COVERAGE)
    return Margin(factor=round(factor, 2), floor=round(max(float(left), 1e-6) ** 0.5, 4))


def _doubts(model: Surrogate, card: GridCard) -> Reals:
    """(source, name), as on the card."""
    tuning, plant = model.tuning, Plant.behind(model, from_recordings=card.dataset is not None)
    least = np.where(tuning.has, REAL_DOUBT * ("inertia_s" in tuning.names), np.nan)
    if plant.tuning is not tuning:  # the simulator's own values are known
        true = plant.tuning.values[:, columns(plant.tuning, tuning)]
        return np.asarray(np.maximum(np.abs(np.log(true / tuning.values)), least))
    assert model.envelope is not None
    least = least.clip(
        min=max(LEARNED_DOUBT, DOUBT_PER_ERROR * model.envelope.calibration.least_error)
    )
    for source, unit, own in zip(
        tuning.units.source, tuning.units.units, tuning.scalings, strict=True
    ):
        if "avr_gain" in own and not unit.models["exciter"].record:
            least[source, tuning.names.index("avr_gain")] = LEARNED_GAIN_DOUBT
    return np.asarray(np.maximum(tuning.doubts(model.ensemble), least))


def _rollout_error(model: Surrogate, trials: list[Trial]) -> float:
    """What is left of the error of rollouts with the true parameters, beyond their estimate."""
    scenarios = [with_multiples(model.tuning, each.scenario, each.multiples) for each in trials]
    ours, true = (
        model.fine.roll_out(scenarios, trials[0].time_s),
        np.array([t.voltages for t in trials]),
    )
    counted, trust = outside_faults(ours.timelines, ours.time_s), model.fine.trust(ours)
    errors = errors_between(ours.voltages, true, true[:, 0], counted).worse
    assert ours.devices.added_error is not None
    left = errors**2 - trust.error**2 + ours.devices.added_error**2
    return float(max(np.quantile(np.append(left[trust.inside], 0), COVERAGE), 0) ** 0.5)
