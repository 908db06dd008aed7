"""Training on recordings. The learner's grid holds assumed devices, unlike those that were run."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from small_grids import ring, simulated
from voltfold.grid_cases.devices.governors.generic_governor import GenericGovernor
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.unit import Plant, PlantUnit
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, SetpointStep, TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.recorded import pooled, replay
from voltfold.models.grid.training.split import split_runs
from voltfold.models.grid.training.train import train
from voltfold.models.progress import Progress


def unknown_ring():
    return replace(
        ring(), sources=tuple(replace(s, device=Droop(), assumed=True) for s in ring().sources)
    )


def recorded(scenarios, noise_pu=0.0, grid=None):
    """At 100 Hz, with one frame in five missing."""
    rng, rollouts, runs = (
        np.random.default_rng(0),
        simulated(grid or ring(), scenarios, 3, 0.01),
        [],
    )
    for index, (scenario, v) in enumerate(zip(scenarios, rollouts.voltages, strict=True)):
        kept = (rng.random(len(v)) > 0.2) | np.isin(np.arange(len(v)), [0, len(v) - 1])
        v = v + noise_pu * (rng.standard_normal(v.shape) + 1j * rng.standard_normal(v.shape))
        runs.append(Run(f"run {index}", rollouts.time_s[kept], v[kept], scenario.events))
    return Dataset("runs", tuple(runs), noise_pu)


@cache
def disturbances():
    s = Sampler(ring(), 3)
    events = [(make(0.215, 0.4),) for make in (s.load_step, s.setpoint_step) for _ in range(3)]
    events += [(s.source_trip(0.5),), (TripBranch(at_s=0, branch="6"),)]
    events += [
        (Fault(at_s=0.105, clear_s=0.205, bus=b, x_pu=x),)
        for b, x in (("4", 1), ("2", 0), ("5", 0))
    ]
    return [*(Scenario(events=e) for e in events), *map(Scenario, s.starts(3, 0.5))]


def unseen_outages(grid=None):
    return recorded(
        [Scenario(events=(TripBranch(at_s=0.1, branch=b),)) for b in "123"], grid=grid
    ).runs


@pytest.mark.parametrize(("noise_pu", "allowed"), [(0, 2e-3), (1e-4, 2e-2)])
def test_machines_are_learned_from_ragged_runs_of_every_event(noise_pu, allowed):
    dataset = recorded(disturbances(), noise_pu)
    model, card = train(unknown_ring(), TrainingSettings(), Progress(), dataset=dataset)
    result = replay(model, unseen_outages(), 0)
    assert pooled(result).worse < allowed
    learned = [card.source_parameters[bus]["x_pu"] for bus in "123"]
    assert learned == pytest.approx([0.3, 0.15, 0.25], rel=10 * allowed)
    assert (card.dataset, card.dynamics_assumed) == ("runs", False)
    assert (card.validation.held_out_runs[0], card.validation.horizon_s) == ("run 4", 3)
    assert result.inside.any()
    assert not model.trust(model.roll_out([Scenario()], sample_times(4, 1))).inside[0]


def with_third(device):
    first, second, third = ring().sources
    return replace(ring(), sources=(first, second, replace(third, device=device)))


def test_each_source_gets_the_simplest_kind_that_fits_and_its_own_parameters():
    governor = GenericGovernor(droop_pu=0.04, valve_s=0.3, reheater_s=0)
    grid = with_third(ClassicalMachine(inertia_s=4, damping_pu=2, governor=governor))
    dataset = recorded(disturbances(), grid=grid)
    model, card = train(unknown_ring(), TrainingSettings(), Progress(), dataset=dataset)
    assert card.source_kinds == {
        "1": "classical machine",
        "2": "droop inverter",
        "3": "classical machine, governor",
    }
    assert card.source_parameters["3"]["inertia_s"] == pytest.approx(4, rel=0.01)
    assert card.source_parameters["3"]["governor.droop_pu"] == pytest.approx(0.04, rel=0.05)
    assert "governor.opening_pu_per_s" not in card.source_parameters["3"]
    assert pooled(replay(model, unseen_outages(grid), 0)).worse < 0.005


def test_a_correction_takes_up_what_no_expert_covers():
    """Two unlike machines on one bus."""
    units = {
        id: PlantUnit(device=ClassicalMachine(inertia_s=inertia_s, damping_pu=10, x_pu=0.3))
        for id, inertia_s in (("a", 2), ("b", 7))
    }
    grid, errors = with_third(Plant(units=units)), {}
    for halves in ("expert", "both"):
        dataset = recorded(disturbances()[:11], grid=grid)
        model, _ = train(
            unknown_ring(), TrainingSettings(), Progress(), dataset=dataset, halves=halves
        )
        errors[halves] = pooled(replay(model, unseen_outages(grid), 0)).swing
    assert errors["both"] < min(0.01, errors["expert"] / 2)


def test_what_no_recording_showed_is_outside():
    """Load steps of one second, after a long wait."""
    steps = [LoadStep(at_s=2, bus=bus, dp_mw=mw) for bus in "245" for mw in (-8, 8)]
    dataset = recorded([Scenario(events=(step,)) for step in steps])
    model, _ = train(unknown_ring(), TrainingSettings(), Progress(), dataset=dataset)
    asked = [
        LoadStep(at_s=2, bus="4", dp_mw=3),
        LoadStep(at_s=0.1, bus="4", dp_mw=0.1),
        SetpointStep(at_s=2, bus="3", dp_mw=0.1),
    ]
    rollouts = model.roll_out([Scenario(events=(event,)) for event in asked], sample_times(3, 1))
    trust = model.trust(rollouts)
    assert trust.inside.tolist() == [True, False, False]
    assert "2.9 s after its first disturbance" in trust.reasons[1][0]
    assert "bus 3: no recording confirms" in trust.reasons[2][0]


def test_runs_in_which_nothing_moves_take_no_part():
    runs = recorded([Scenario(), *disturbances()[:5]], 1e-4)
    assert sorted(run.name for part in split_runs(runs)[::2] for run in part) == [
        f"run {k}" for k in range(1, 6)
    ]


def test_set_point_steps_alone_cannot_reveal_an_impedance():
    steps = [Scenario(events=(SetpointStep(at_s=0.2, bus="1", dp_mw=mw),)) for mw in range(1, 7)]
    with pytest.raises(InputError, match="a trip, a load step or a fault"):
        train(unknown_ring(), TrainingSettings(), Progress(), dataset=recorded(steps))


def parts_of(split):
    folds = [
        [r for r, own in zip(split.fitting, split.folds, strict=True) if own == k] for k in range(3)
    ]
    return [*folds, split.held_out]


def empty_runs(branches):
    return tuple(
        Run(
            str(k),
            np.arange(2.0),
            np.array([[1], [0.9]]),
            (TripBranch(at_s=0, branch=str(b)),) * bool(b),
        )
        for k, b in enumerate(branches)
    )


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 12), max_size=30), st.lists(st.integers(0, 12), max_size=30))
def test_added_runs_move_no_earlier_run_and_an_outage_stays_in_one_part(first, added):
    runs = empty_runs([0] * 5 + first + added)
    before, after = (parts_of(split_runs(Dataset("d", r))) for r in (runs[: 5 + len(first)], runs))
    assert all(set(old) <= set(new) and old for old, new in zip(before, after, strict=True))
    outages = [{event.branch for run in part for event in run.events} for part in after]
    assert sum(map(len, outages)) == len(set().union(*outages))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 6), min_size=6, max_size=20))
def test_no_run_that_an_older_model_learned_from_is_ever_held_out(branches):
    """Each run differs from the others, but at first too few branches trip to group by those."""
    runs = tuple(
        replace(run, events=(*run.events, LoadStep(at_s=0, bus="4", dp_mw=k + 1)))
        for k, run in enumerate(empty_runs(branches))
    )
    learned = set()
    for count in range(5, len(runs) + 1):
        split = split_runs(Dataset("d", runs[:count]))
        learned |= set(split.fitting)
        assert split.held_out
        assert learned.isdisjoint(split.held_out)


def test_what_cannot_work_is_refused_at_once():
    with pytest.raises(InputError, match="has 4 different disturbances, and training needs 5"):
        train(ring(), TrainingSettings(), Progress(), dataset=Dataset("d", empty_runs([0] * 4)))
    with pytest.raises(InputError, match="architecture: does not apply"):
        train(ring(), TrainingSettings(architecture="dense"), Progress(), dataset=Dataset("d", ()))
