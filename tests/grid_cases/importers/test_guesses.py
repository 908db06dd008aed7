"""A guessed frequency or rating is remembered, and nothing is built on it unawares."""

import json
from dataclasses import replace

import pandapower as pp
import pytest

from grid_cases.importers.samples import branch, bus, case, feeder, gen, read, reported
from grid_cases.recordings.samples import many_runs, simulator, trip
from service.stored.kept_data import KEPT
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.dynamics import Dynamics, with_dynamics
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.network.same_grid import same_grid
from voltfold.grid_cases.recordings.reading import read_upload

MACHINE = {"type": "classical", "inertia_s": 4, "damping_pu": 10, "x_pu": 0.3}
DROOP = {"type": "droop", "k_p": 9, "tau_p_s": 0.5, "k_q": 0.05, "tau_q_s": 1, "x_pu": 0.1}
PLANT = {"type": "plant", "units": {"a": {"device": DROOP}, "b": {"device": MACHINE}}}


def varied(grid, **dynamics):
    """By way of the store."""
    return with_dynamics(load_grid(dump_grid(grid)), Dynamics.model_validate(dynamics))


def with_second(*units):
    buses = [bus(1, 3), bus(2, 2, pd=80)]
    return read(case(buses, [gen(1, mbase=200), *units], [branch(1, 2)]), frequency_hz=60)


def net_without_frequency():
    net = feeder()
    pp.create_gen(net, 5, 1, vm_pu=1.03)
    document = json.loads(pp.to_json(net))
    del document["_object"]["f_hz"]
    return json.dumps(document)


@pytest.mark.parametrize("device", [MACHINE, {"type": "round_rotor"}, PLANT])
@pytest.mark.parametrize("text", [case, net_without_frequency])
def test_machines_need_a_stated_frequency(text, device):
    with pytest.raises(InputError, match=r"^frequency_hz: is required for machines.*Import the"):
        varied(read(text()), all=device)


def test_inverters_need_no_frequency_and_a_stated_one_is_no_guess():
    assert varied(read(case()), all=DROOP).frequency_assumed
    assert not varied(read(case(), frequency_hz=50), all=MACHINE).frequency_assumed
    assert not read(pp.to_json(feeder())).frequency_assumed
    assert same_grid(read(case()), read(case(), frequency_hz=50))


def test_recordings_need_a_stated_frequency():
    with pytest.raises(InputError, match=r"^frequency_hz: is required for recordings"):
        read_upload(many_runs([[trip(1)]]), read(simulator.case_file(), load_break_pu=0))


@pytest.mark.parametrize(
    ("units", "assumed"),
    [
        ([gen(2, 40, mbase=90)], False),
        ([gen(2, 20, mbase=50), gen(2, 20, mbase=40)], False),
        ([gen(2, 40)], True),  # from its output
        ([gen(2, 40, pmax=90)], True),
        ([gen(2, 40, mbase=60, pmax=90)], True),  # a nameplate below Pmax is not believed
        ([gen(2, 40, mbase=42)], True),  # raised to leave headroom
        ([gen(2, 20, mbase=90), gen(2, 20)], True),
    ],
)
def test_a_stated_device_stays_assumed_while_its_rating_is_an_estimate(units, assumed):
    grid = varied(with_second(*units), all=MACHINE)
    assert [source.assumed for source in grid.sources] == [False, assumed]
    assert reported(grid, "estimate", "ratings_mva", "(1): 2.") == assumed


def test_device_and_rating_may_be_stated_in_either_order():
    grid, device, rating = with_second(gen(2, 40)), {"all": MACHINE}, {"ratings_mva": {"2": 70}}
    for first, second in ((device, rating), (rating, device)):
        assert varied(grid, **first).sources[1].assumed
        both = varied(varied(grid, **first), **second)
        assert (both.dynamics_assumed, both.sources[1].rating_pu) == (False, 0.7)
        assert not reported(both, "ratings_mva")


def test_a_grid_of_the_first_release_has_its_guesses_too():
    grid = load_grid((KEPT / "0.1.0/data/grids/triangle/grid.json").read_bytes())
    with pytest.raises(InputError, match=r"^frequency_hz"):
        varied(grid, all=MACHINE)
    stated = varied(grid, all=DROOP, ratings_mva={"1": 125})
    assert [source.assumed for source in stated.sources] == [False, True]
    assert not varied(replace(stated, name="again"), ratings_mva={"2": 125}).dynamics_assumed
