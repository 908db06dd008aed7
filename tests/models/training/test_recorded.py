"""Training on recordings. The learner's grid holds assumed devices, unlike those that were run."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from small_grids import ring, simulated
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.learned.neural_droop import W_RATE, W
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.runs import Dataset, Run
from voltfold.grid_cases.scenarios.events import Fault, LoadStep, SetpointStep, TripBranch
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.device_law import DeviceLaw
from voltfold.models.grid.surrogate.local_weights import device_law
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.cleaning import clean_runs
from voltfold.models.grid.training.growing import first_guess
from voltfold.models.grid.training.recorded import groups
from voltfold.models.grid.training.recorded.choice import worth_its_size
from voltfold.models.grid.training.recorded.loop import miss_slopes, run_loop
from voltfold.models.grid.training.recorded.loop_tapes import couple, loop_tape
from voltfold.models.grid.training.recorded.machine_form import (
    with_machine_states,
    with_own_networks,
)
from voltfold.models.grid.training.recorded.modes import mode_penalties
from voltfold.models.grid.training.recorded.scoring import replay
from voltfold.models.grid.training.split import split_runs
from voltfold.models.grid.training.tapes import record_tapes
from voltfold.models.grid.training.train import train
from voltfold.models.grid.training.vectors import Vectors
from voltfold.models.progress import Progress

IMPEDANCE = np.array([[0, 0.3], [0, 0.15], [0, 0.25]])


def unknown_ring():
    return replace(
        ring(), sources=tuple(replace(s, device=Droop(), assumed=True) for s in ring().sources)
    )


def recorded(scenarios, noise_pu=0.0):
    """At 100 Hz, with one frame in five missing."""
    rng, rollouts, runs = np.random.default_rng(0), simulated(ring(), scenarios, 3, 0.01), []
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


def unseen_outages():
    return recorded([Scenario(events=(TripBranch(at_s=0.1, branch=b),)) for b in "123"]).runs


@pytest.mark.parametrize(("noise_pu", "allowed"), [(0, 2e-3), (1e-4, 2e-2)])
def test_machines_are_learned_from_ragged_runs_of_every_event(noise_pu, allowed):
    dataset = recorded(disturbances(), noise_pu)
    model, card = train(unknown_ring(), TrainingSettings(), Progress(), dataset=dataset)
    result = replay(model, unseen_outages(), 0)
    assert max(result.swing_error, result.drift_error) < allowed
    learned = [card.source_parameters[bus]["x_pu"] for bus in "123"]
    assert learned == pytest.approx(IMPEDANCE[:, 1], rel=10 * allowed)
    assert (card.dataset, card.dynamics_assumed) == ("runs", False)
    assert (card.validation.held_out_runs[0], card.validation.horizon_s) == ("run 4", 3)
    assert result.comparison.inside.any()
    assert not model.envelope.inside(model.roll_out([Scenario()], sample_times(4, 1)))[0]


def test_sources_fitted_in_groups_make_one_model(monkeypatch):
    monkeypatch.setattr(groups, "MOST_IN_ONE_LOOP", 2)
    monkeypatch.setattr(groups, "GROUP_SIZE", 2)
    model, _ = train(
        unknown_ring(), TrainingSettings(), Progress(), dataset=recorded(disturbances())
    )
    result = replay(model, unseen_outages(), 0)
    assert max(result.swing_error, result.drift_error) < 1e-2


def test_machines_with_governors_get_hidden_states():
    weights = with_machine_states(first_guess(IMPEDANCE, 1, (26.0, 1.0, 0.1, 2.0)), np.ones((3, 5)))
    weights["linear"][:, W_RATE, W + 2] = torch.tensor([-30.0, -10.0, -20.0])
    machines, time_s = Surrogate(ring(), "bus-local", weights).fine, sample_times(2, 0.02)

    def runs_of(scenarios):
        voltages = machines.roll_out(scenarios, time_s).voltages
        return [Run(str(k), time_s, voltages[k], s.events) for k, s in enumerate(scenarios)]

    dataset = Dataset("runs", tuple(runs_of([disturbances()[k] for k in (0, 1, 8, 2, 3, 7)])))
    model, card = train(unknown_ring(), TrainingSettings(), Progress(), dataset=dataset)
    result = replay(model, runs_of([Scenario(events=(TripBranch(at_s=0.1, branch="2"),))]), 0)
    assert card.hidden_states == 6
    assert max(result.swing_error, result.drift_error) < 0.01


def test_a_source_taken_out_of_its_group_has_the_tape_it_would_have_alone():
    runs = clean_runs(ring(), recorded(disturbances()[6:9]).runs, 0, Progress())
    for part in groups.Groups.of(ring(), runs, Progress()).apart().parts:
        assert part.grid.sources == (ring().sources[part.members[0]],)
        for tape, (run, at_rest) in zip(part.tapes, runs, strict=True):
            for ours, alone in zip(
                tape, loop_tape(ring(), run, at_rest, part.members), strict=True
            ):
                assert ours == pytest.approx(alone, rel=1e-9, abs=1e-9)


def test_one_lucky_run_does_not_make_a_larger_model_worth_its_size():
    simpler = np.array([9.0, 1, 1, 1])
    assert not worth_its_size(np.array([3, 1.2, 1.2, 1.2]), simpler)
    assert worth_its_size(0.6 * simpler, simpler)
    assert worth_its_size(np.array([0.1, 1, 1, 1]), np.array([90.0, 1, 1, 1]))  # a limiter, say
    assert worth_its_size(np.array([0.6]), np.array([1.0]))
    unstable = np.full(4, np.inf)
    assert worth_its_size(simpler, unstable)
    assert not worth_its_size(unstable, simpler)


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
    assert model.envelope.inside(rollouts).tolist() == [True, False, False]
    assert "2.9 s after its first disturbance" in model.envelope.reasons(rollouts, 1)[0]
    assert "bus 3: no recording confirms" in model.envelope.reasons(rollouts, 2)[0]


def test_events_at_the_very_start_reveal_the_impedances():
    trips = [Scenario(events=(TripBranch(at_s=0, branch=branch),)) for branch in "123456"]
    _, impedance = record_tapes(unknown_ring(), recorded(trips).runs, 3)
    assert impedance == pytest.approx(IMPEDANCE, abs=1e-6)


def test_runs_in_which_nothing_moves_take_no_part():
    runs = recorded([Scenario(), *disturbances()[:5]], 1e-4)
    assert sorted(run.name for part in split_runs(runs) for run in part) == [
        f"run {k}" for k in range(1, 6)
    ]


def test_set_point_steps_alone_cannot_reveal_an_impedance():
    steps = [Scenario(events=(SetpointStep(at_s=0.2, bus="1", dp_mw=mw),)) for mw in range(1, 7)]
    with pytest.raises(InputError, match="a trip, a load step or a fault"):
        train(unknown_ring(), TrainingSettings(), Progress(), dataset=recorded(steps))


def some_weights():
    rng, sizes = np.random.default_rng(0), np.full((3, 10), 0.3)
    weights = with_machine_states(first_guess(IMPEDANCE, 1, (26.0, 1.5, 0.05, 1.0)), sizes)
    weights = with_own_networks(weights, sizes, rng)
    return weights | {
        name: weights[name] + 0.01 * torch.tensor(rng.standard_normal(weights[name].shape))
        for name in ("linear", "output")
    }


@pytest.mark.parametrize("run", [0, 11], ids=["from rest", "from a perturbed start"])
def test_the_loops_derivatives_match_finite_differences(run):
    grid, weights = ring(), some_weights()
    tape = loop_tape(grid, recorded(disturbances()).runs[run], run == 0, np.arange(3)).until(1)
    vectors = Vectors(weights)
    folded = vectors.folded(*vectors.of(weights))

    def loop(parameters):
        parts, hidden, output = vectors.unpacked(parameters)
        z = parts[:, 0] + 1j * parts[:, 1]
        at_rest = np.c_[np.zeros(3), np.angle(grid.emf_pu(z / grid.ratings_pu))].ravel()
        arguments = tape, couple(grid, tape, z), hidden, output
        return *arguments, run_loop(at_rest, *arguments)

    move = 1e-6 * np.random.default_rng(1).standard_normal(folded.shape)
    move[:, :2] = 0  # the impedance also moves the coupling, which is of second order near the data
    change = (loop(folded + move)[-1].misses - loop(folded)[-1].misses)[tape.check_steps[:, -1]]
    predicted = np.einsum("csmp,sp->cm", miss_slopes(*loop(folded)), move)
    assert np.linalg.norm(predicted - change) < 0.01 * np.linalg.norm(change)


def test_the_penalty_on_a_growing_mode_has_the_right_slopes():
    law = device_law(ring(), first_guess(IMPEDANCE, 1, (26.0, -0.5, 0.05, 1.0)))
    move = 1e-7 * np.random.default_rng(2).standard_normal(law.output_weights.shape)
    penalties, slopes = mode_penalties(ring(), law)
    moved = DeviceLaw(law.impedance_pu, law.hidden_weights, law.output_weights + move)
    change = mode_penalties(ring(), moved)[0].sum() - penalties.sum()
    assert len(penalties) == 5
    assert (slopes * move[:, :, :-1]).sum() == pytest.approx(change, rel=1e-3)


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
    before, after = (split_runs(Dataset("d", r)) for r in (runs[: 5 + len(first)], runs))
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
        learned |= {*split.fitting, *split.selection}
        assert split.held_out
        assert learned.isdisjoint(split.held_out)


def test_what_cannot_work_is_refused_at_once():
    with pytest.raises(InputError, match="has 4 different disturbances, and training needs 5"):
        train(ring(), TrainingSettings(), Progress(), dataset=Dataset("d", empty_runs([0] * 4)))
    with pytest.raises(InputError, match="architecture: does not apply"):
        train(ring(), TrainingSettings(architecture="dense"), Progress(), dataset=Dataset("d", ()))
