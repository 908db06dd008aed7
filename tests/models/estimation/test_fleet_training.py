"""Training and augmenting a fleet model, on a small budget."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from models.estimation.fleet_cases import GRID, LOW_INERTIA, measure
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.grid.estimation.model import by_bus
from voltfold.models.grid.estimation.settings import (
    AugmentSettings,
    FleetSettings,
    Ranges,
    WiderRanges,
)
from voltfold.models.grid.estimation.training.augmentation import augment_fleet, check_augmentable
from voltfold.models.grid.estimation.training.train import train_fleet
from voltfold.models.model_file import model_files, read_model
from voltfold.models.progress import Progress

SMALL = {"runs": 48, "epochs": 3}
WIDE = Ranges(k_p=(3.5, 9.5), tau_p_s=(0.4, 5.5))


@cache
def trained(learner):
    return train_fleet(GRID, FleetSettings(learner=learner, **SMALL), Progress())


@cache
def augmented(learner):
    return augment_fleet(*trained(learner), AugmentSettings(**SMALL), Progress())


def is_inside(model, values):
    scenario = Scenario(parameters=None if values is None else by_bus(GRID, values))
    return model.trust(model.roll_out([scenario], sample_times(1, 1))).inside[0]


@pytest.mark.parametrize("learner", ["aphynity", "hvae"])
def test_a_fleet_is_learned_without_labels(learner):
    model, card = trained(learner)
    assert card.fleet.refined_parameter_error < 0.03  # the middle of the range is off by 0.17
    assert card.validation.typical_error < 0.03
    assert model.estimate(measure(), refine=True).parameters == pytest.approx(LOW_INERTIA, rel=0.1)


@pytest.mark.parametrize("learner", ["aphynity", "hvae"])
def test_augmentation_leaves_the_decoders_weights_unchanged(learner):
    (before, _), (after, _) = trained(learner), augmented(learner)
    changed = {k for k, t in before.weights.items() if not torch.equal(t, after.weights[k])}
    assert any(name.startswith("encoder.") for name in changed)
    decoder = {f"system.{name}" for name in before.fleet.decoder.state_dict()}
    assert decoder <= set(before.weights) - changed
    assert np.array_equal(before.units.parameters, after.units.parameters)


def test_a_model_vouches_for_wider_ranges_only_once_it_is_augmented():
    (before, _), (after, card) = trained("hvae"), augmented("hvae")
    assert card.fleet.ranges == WIDE
    assert is_inside(before, np.tile([5.0, 3.0], (4, 1)))
    # The grid's own time constants, too, are below the training range.
    assert [is_inside(before, values) for values in (LOW_INERTIA, None)] == [False, False]
    assert [is_inside(after, values) for values in (LOW_INERTIA, None)] == [True, True]


def test_a_saved_model_keeps_its_encoder_and_its_card_cannot_claim_other_ranges(tmp_path):
    def saved(card):
        for name, content in model_files(model, card).items():
            (tmp_path / name).write_bytes(content)
        return read_model(tmp_path)

    model, card = trained("hvae")
    window = measure()
    assert np.array_equal(
        saved(card).estimate(window).parameters, model.estimate(window).parameters
    )
    for claim in (None, card.fleet.model_copy(update={"ranges": WIDE})):
        with pytest.raises(UnreadableError, match="disagree"):
            saved(card.model_copy(update={"fleet": claim}))


def test_ranges_that_are_left_out_stay_as_they_are():
    settings = AugmentSettings(ranges=WiderRanges(k_p=(3, 8)))
    assert check_augmentable(*trained("hvae"), settings) == Ranges(k_p=(3, 8), tau_p_s=(2, 5))
    assert check_augmentable(*augmented("hvae"), AugmentSettings()) == WIDE


def test_a_grid_of_other_devices_is_refused():
    with pytest.raises(InputError, match="bus 1 is not a droop inverter"):
        train_fleet(BUILTIN_GRIDS["ieee14"](), FleetSettings(), Progress())
    with pytest.raises(InputError, match="no sources"):
        train_fleet(replace(GRID, sources=()), FleetSettings(), Progress())
