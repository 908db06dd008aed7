"""Which candidate becomes production."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.network.same_grid import same_grid
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.train import held_out_error
from voltfold.service.registry import promotion
from voltfold.service.registry.promotion import publish
from voltfold.service.registry.store import PRODUCTION, ModelVersion

GOOD, FAIR, POOR, USELESS = 0.02, 0.05, 0.1, 30.0  # how far the gains are off


def outcome(models, candidate, name="mine"):
    """The verdict's reason, and the number of the production version after it."""
    version, verdict = publish(models, name, candidate)
    assert verdict.promoted == (models.production(name) == version)
    assert version.number in models.versions(name)  # kept either way
    return verdict.reason, models.aliases(name).get(PRODUCTION)


def while_scoring(monkeypatch, event):
    """Makes `event` happen once, in the middle of a comparison with production."""
    score, pending = promotion.held_out_error, [event]

    def interrupted(*arguments):
        while pending:
            pending.pop()()
        return score(*arguments)

    monkeypatch.setattr(promotion, "held_out_error", interrupted)


def test_a_first_version_must_clearly_beat_nothing_changes(models, candidate):
    reason, production = outcome(models, candidate(USELESS))
    assert ("needs 25% or less" in reason, production) == (True, None)
    assert outcome(models, candidate(POOR))[1] == 2


def test_a_worse_candidate_is_not_promoted_and_an_equal_or_better_one_is(models, candidate, add):
    add(FAIR, PRODUCTION)
    reason, production = outcome(models, candidate(POOR))
    assert (": worse than" in reason, "mine@1" in reason, production) == (True, True, 1)
    assert outcome(models, candidate(FAIR))[1] == 3
    assert outcome(models, candidate(GOOD))[1] == 4


@pytest.mark.parametrize(("actual", "claimed", "winner"), [(POOR, 1e-9, 2), (GOOD, 0.2, 1)])
def test_production_is_scored_again_whatever_its_card_claims(
    models, candidate, add, actual, claimed, winner
):
    validation = candidate(actual).card.validation.model_copy(update={"typical_error": claimed})
    add(actual, PRODUCTION, validation=validation)
    assert outcome(models, candidate(FAIR))[1] == winner


def test_a_model_of_another_grid_does_not_take_over(models, candidate):
    reason, production = outcome(models, candidate(), "ieee14-droop")
    assert ("another grid" in reason, production) == (True, 1)


def test_a_shorter_horizon_does_not_take_over(models, candidate):
    reason, production = outcome(models, candidate(), "ieee14")
    assert ("up to 10 s and this one to 1 s" in reason, production) == (True, 1)


def test_a_dense_model_does_not_take_over_from_a_bus_local_one(models, candidate, add):
    add(POOR, PRODUCTION)
    best = candidate()
    dense = replace(best, model=replace(best.model, architecture="dense"))
    verdict = promotion.judge(models, "mine", dense, {})
    assert (verdict.promoted, "this one dense" in verdict.reason) == (False, True)


def test_a_model_of_the_simulator_does_not_take_over_from_one_of_recordings(models, candidate, add):
    add(POOR, PRODUCTION, dataset="measured")
    reason, production = outcome(models, candidate())
    assert ("recordings 'measured'" in reason, production) == (True, 1)


def test_a_model_without_an_encoder_does_not_take_over_from_one_with(models, candidate):
    fleet = models.load(models.resolve("ieee14-fleet"))
    weights = models.load(models.resolve("ieee14-droop")).weights
    plain = replace(candidate(), model=Surrogate(fleet.grid, "bus-local", weights))
    verdict = promotion.judge(models, "ieee14-fleet", plain, {})
    assert (verdict.promoted, "has an encoder" in verdict.reason) == (False, True)


@pytest.mark.parametrize(("recorded", "winner"), [(POOR, 2), (GOOD, 1)])
def test_with_recordings_the_model_closer_to_them_wins(models, candidate, add, recorded, winner):
    """Against the simulator, the production version would win both times."""
    add(GOOD, PRODUCTION)
    plant, time_s = candidate(recorded).model, sample_times(1, 0.02)
    starts = Sampler(plant.grid, 0).starts(5)
    voltages = plant.roll_out(list(map(Scenario, starts)), time_s).voltages
    dataset = Dataset("measured", tuple(Run(str(k), time_s, v) for k, v in enumerate(voltages)))
    ours = candidate(POOR, dataset="measured")
    scores = {"typical_error": held_out_error(ours.model, 10, dataset)}
    card = ours.card.model_copy(
        update={"validation": ours.card.validation.model_copy(update=scores)}
    )
    ours = replace(ours, card=card, dataset=dataset)
    assert outcome(models, ours)[1] == winner


def test_an_unreadable_production_version_is_not_replaced_unasked(models, candidate, add, data_dir):
    add(POOR, PRODUCTION)
    (data_dir / "models/mine/versions/1/weights.safetensors").write_bytes(b"")
    reason, production = outcome(models, candidate())
    assert ("mine@1 cannot be read" in reason, production) == (True, 1)


@pytest.mark.parametrize("how", ["rollback", "alias"])
def test_retraining_does_not_undo_a_rollback(models, candidate, add, how):
    first, _ = add(POOR, PRODUCTION), add(FAIR, PRODUCTION)
    models.roll_back("mine") if how == "rollback" else models.set_alias(PRODUCTION, first)
    reason, production = outcome(models, candidate(FAIR + 1e-7))
    assert ("repeats mine@2" in reason, production) == (True, 1)
    assert outcome(models, candidate(GOOD))[1] == 4


def test_a_candidate_is_judged_again_after_a_rollback_during_its_scoring(
    models, candidate, add, monkeypatch
):
    add(GOOD, PRODUCTION)
    add(POOR, PRODUCTION)
    while_scoring(monkeypatch, lambda: models.roll_back("mine"))
    reason, production = outcome(models, candidate(FAIR))
    assert ("of mine@1" in reason, production) == (True, 1)


def test_a_candidate_does_not_overwrite_a_better_one_promoted_during_its_scoring(
    models, candidate, add, monkeypatch
):
    add(POOR, PRODUCTION)
    while_scoring(monkeypatch, lambda: publish(models, "mine", candidate(GOOD)))
    assert outcome(models, candidate(FAIR))[1] == 2


def test_aliases_that_move_during_every_scoring_do_not_hold_a_candidate_up(
    models, candidate, add, monkeypatch
):
    rivals, scored = [add(POOR, PRODUCTION), add(FAIR)], []

    def score_while_production_moves(*arguments):
        scored.append(models.production("mine"))
        assert len(scored) <= len(rivals)
        models.set_alias(PRODUCTION, rivals[len(scored) % 2])
        return held_out_error(*arguments)

    monkeypatch.setattr(promotion, "held_out_error", score_while_production_moves)
    reason, production = outcome(models, candidate(GOOD))
    assert ("of mine@1" in reason, production, scored) == (True, 3, rivals)


def test_of_racing_candidates_the_best_ends_in_production(models, candidate):
    racers = [candidate(off) for off in (POOR, GOOD, FAIR)]
    with ThreadPoolExecutor(3) as pool:
        versions = [found for found, _ in pool.map(lambda c: publish(models, "mine", c), racers)]
    assert sorted(version.number for version in versions) == [1, 2, 3]
    assert models.production("mine") == versions[1]


@pytest.mark.parametrize("alias", [None, PRODUCTION])
def test_a_job_cut_off_around_its_promotion_ends_with_one_promoted_version(
    models, candidate, alias
):
    made = candidate()
    saved = models.add("mine", made.model, made.card, "job-1")
    if alias:
        models.set_alias(alias, saved)
    version, verdict = publish(models, "mine", made, "job-1")
    assert (version, verdict.promoted) == (ModelVersion("mine", 1), True)
    assert (models.versions("mine"), models.production("mine")) == ([1], saved)


def test_grids_are_the_same_up_to_rounding_and_names():
    grid = BUILTIN_GRIDS["ieee14-droop"]()
    copy = load_grid(dump_grid(grid))
    assert same_grid(grid, replace(copy, name="x", operating_point=copy.operating_point + 1e-13))
    first, *rest = grid.sources
    device = first.device.model_copy(update={"k_p": 1.001 * first.device.k_p})
    for change in (
        {"operating_point": grid.operating_point * np.exp(1e-6j)},
        {"branches": grid.branches[1:]},
        {"loads": replace(grid.loads, break_pu=0.5)},
        {"sources": (replace(first, device=device), *rest)},
    ):
        assert not same_grid(grid, replace(grid, **change))
