"""Training from recordings on a grid that states some of its units, and on an inverter."""

from functools import cache

import numpy as np
import pytest

from simulated_recordings import SEEN, recordings_of, tried
from stated_machines import SOLAR, three_machines, with_device, with_solar
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.machines.genrou import Genrou
from voltfold.grid_cases.devices.unit import Plant
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.stated import black_box
from voltfold.models.grid.training.fitting.selection import first_pass, site_of
from voltfold.models.grid.training.recorded import recorded_data
from voltfold.models.grid.training.train import train
from voltfold.models.model_file import model_files, read_model
from voltfold.models.progress import NO_PROGRESS

# Its amplifier is too fast for the usual steps of a playback.
EXCITER = {"type": "sexs", "amplifier_s": 0.004}
MACHINE = Genrou(damping_pu=3, exciter=EXCITER, governor={"type": "tgov1"})
SMALL = ClassicalMachine(inertia_s=3, damping_pu=8, x_pu=0.3)
PLANT = Plant(
    units={
        "A": {"device": SMALL},
        "G": {"device": MACHINE, "rating_share": 3},
        "B": {"device": SMALL},
    }
)


def grid_with(at_2=MACHINE, at_3=SOLAR):
    grid = with_device(with_device(three_machines(), "2", at_2), "3", at_3)
    return with_device(grid, "1", MACHINE)


@cache
def runs():
    return recordings_of(grid_with())


def trained(grid, dataset=None):
    return train(grid, TrainingSettings(), NO_PROGRESS, dataset=dataset or runs())


def test_stated_units_are_kept_as_they_are_and_found_to_match():
    model, card = trained(grid := grid_with())
    np.testing.assert_array_equal(model.units.parameters, grid.units.parameters)
    assert card.source_kinds["2"] == "GENROU, SEXS, TGOV1"
    assert card.validation.stated_errors.keys() == {"1:1", "2:1", "3:1"}
    assert max(card.validation.stated_errors.values()) < 0.02
    assert tried(model, grid)[1].inside.all()


def test_a_control_that_the_grid_lacks_is_learned_beside_the_stated_parts():
    model, card = trained(grid_with(MACHINE.model_copy(update={"governor": None})))
    assert card.source_kinds["2"] == "GENROU, SEXS, governor"
    assert (
        model.units.units[1].generator.model_copy(update={"governor": MACHINE.governor}) == MACHINE
    )
    assert tried(model, grid_with())[0].max() < 0.005


@pytest.mark.parametrize(("share", "is_refused"), [(1.04, False), (1.4, True)])
def test_a_wrong_unit_is_named_and_no_estimate_hides_it(share, is_refused):
    model, card = trained(grid_with(MACHINE.model_copy(update={"inertia_s": 5 * share})))
    stated = card.validation.stated_errors
    assert max(stated, key=stated.get) == "2:1"
    errors, trust = tried(model, grid_with())
    assert errors.min() > 0.002
    assert (errors <= trust.error)[trust.inside].all()
    assert trust.inside.any() != is_refused
    assert ("contradict what the grid states for unit 2:1" in str(trust.reasons)) == is_refused


def test_a_plant_keeps_its_stated_unit_and_learns_the_others_as_one(tmp_path):
    grid = grid_with(PLANT)
    model, card = trained(grid, recordings_of(grid))
    assert card.source_kinds["2"] == "G: GENROU, SEXS, TGOV1; A B: classical machine"
    for name, content in model_files(model, card).items():
        (tmp_path / name).write_bytes(content)
    model = read_model(tmp_path)
    assert model.units.units[1].generator == MACHINE
    trips = [[TripSource(at_s=0.1, bus="2", unit=id) for id in ids] for ids in ("G", "AB", [None])]
    assert tried(model, grid, list(map(tuple, trips)), 1.0)[0].max() < 0.005
    with pytest.raises(InputError, match="cannot trip one of them"):
        model.roll_out([Scenario(events=tuple(trips[1][:1]))], sample_times(1, 0.1))


def test_a_black_box_is_found_to_be_a_grid_following_inverter():
    grid = with_solar()
    data = recorded_data(grid, recordings_of(grid, SEEN[:8], 0.7), NO_PROGRESS).sources[2]
    search = first_pass(data, site_of(black_box(grid.sources[2]), data), 60, "both")
    unit = search.best.kind.unit(search.best.vector, search.site)
    assert unit.generator.follows_grid
    assert unit.generator.electrical_control.current_max_pu == pytest.approx(1.1, rel=0.05)
    assert search.error() < 0.02
