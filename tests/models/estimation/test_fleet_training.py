"""Training and augmenting a fleet model, on a small budget."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from models.estimation.fleet_cases import GRID, LOW_INERTIA, by_bus, measure
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.grid.estimation.settings import (
    AugmentSettings,
    FleetSettings,
    Ranges,
)
from voltfold.models.grid.estimation.training.augmentation import augment_model
from voltfold.models.grid.estimation.training.fleet import train_fleet
from voltfold.models.grid.estimation.training.ranges import check_augmentable
from voltfold.models.model_file import model_files, read_model
from voltfold.models.progress import Progress

SMALL = {"runs": 24, "epochs": 3}
WIDE = Ranges(k_p=(3.5, 9.5), tau_p_s=(0.4, 5.5))


@cache
def trained():
    return train_fleet(GRID, FleetSettings(**SMALL), Progress())


@cache
def augmented():
    return augment_model(*trained(), AugmentSettings(**SMALL), Progress())


def is_inside(model, values):
    scenario = Scenario(parameters=None if values is None else by_bus(values))
    return model.trust(model.roll_out([scenario], sample_times(1, 1))).inside[0]


def test_a_fleet_is_learned_without_labels():
    model, card = trained()
    assert card.fleet.refined_parameter_error < 0.05  # the middle of the range is off by 0.17
    assert card.validation.typical_error < 0.03
    assert model.estimate(measure(), refine=True).parameters == pytest.approx(LOW_INERTIA, rel=0.1)


def test_augmentation_leaves_the_decoders_weights_unchanged():
    (before, _), (after, _) = trained(), augmented()
    assert not all((t == after.encoder.weights[k]).all() for k, t in before.encoder.weights.items())
    assert np.array_equal(before.units.parameters, after.units.parameters)


def test_a_model_vouches_for_wider_ranges_only_once_it_is_augmented():
    (before, _), (after, card) = trained(), augmented()
    assert card.fleet.ranges == WIDE
    assert is_inside(before, np.tile([5.0, 3.0], (4, 1)))
    # The grid's own time constants, too, are below the training range.
    assert [is_inside(before, values) for values in (LOW_INERTIA, None)] == [False, False]
    assert [is_inside(after, values) for values in (LOW_INERTIA, None)] == [True, True]


def test_a_saved_model_keeps_its_encoder_and_its_card_must_say_so(tmp_path):
    def saved(card):
        for name, content in model_files(model, card).items():
            (tmp_path / name).write_bytes(content)
        return read_model(tmp_path)

    model, card = trained()
    window = measure()
    assert np.array_equal(
        saved(card).estimate(window).parameters, model.estimate(window).parameters
    )
    with pytest.raises(UnreadableError, match="disagree"):
        saved(card.model_copy(update={"fleet": None, "encoder": None}))
    with pytest.raises(UnreadableError, match="does not fit"):
        saved(card.with_encoder(card.encoder.model_copy(update={"ranges": Ranges(k_p=(4, 6))})))


def test_ranges_that_are_left_out_stay_as_they_are():
    settings = AugmentSettings(ranges=Ranges(k_p=(3, 8)))
    (plain, plain_card), (wide, wide_card) = trained(), augmented()
    found = check_augmentable(plain, plain_card.encoder, settings).ranges
    assert found == Ranges(k_p=(3, 8), tau_p_s=(2, 5))
    assert check_augmentable(wide, wide_card.encoder, AugmentSettings()).ranges == WIDE


def test_a_grid_of_other_devices_is_refused():
    with pytest.raises(InputError, match="bus 1 is not a droop inverter"):
        train_fleet(BUILTIN_GRIDS["ieee14"](), FleetSettings(), Progress())
    with pytest.raises(InputError, match="no sources"):
        train_fleet(replace(GRID, sources=()), FleetSettings(), Progress())
