"""A small damped pendulum, from training to what its users are told."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from voltfold.grid_cases.errors import InputError
from voltfold.models.progress import Progress
from voltfold.models.systems.hybrid import damped_pendulum, double_pendulum, plugin, rlc
from voltfold.models.systems.hybrid.decoder import STARTS, STARTS_S, cut_windows
from voltfold.models.systems.hybrid.parts import Budget, Parameter, Segments
from voltfold.models.systems.hybrid.sources import Measurements, Runs
from voltfold.models.systems.hybrid.training.runs import runs_of
from voltfold.models.systems.hybrid.training.scoring import score
from voltfold.models.systems.model import History, SystemScenario
from voltfold.models.systems.plugin import Work

PENDULUM = replace(
    damped_pendulum.plugin,
    run_samples=81,
    segments=Segments(intervals=3, count=8),
    budget=Budget(runs=400, epochs=40, encoder_width=32, correction_width=8, held_out_runs=60),
)
TINY = Budget(runs=8, epochs=2, encoder_width=8, correction_width=4, copies=2, held_out_runs=8)
OMEGA, HISTORY_S = "omega_rad_s", 0.1 * np.arange(50)


@cache
def plain():
    return PENDULUM.train(PENDULUM.settings(), Work())


@cache
def augmented():
    return PENDULUM.augment(plain(), {}, Work(), seed=0, epochs=50)


def swinging(omega, time_s=HISTORY_S, damping=0.2):
    def rates(t, y):
        return [y[1], -(omega**2) * np.sin(y[0]) - damping * y[1]]

    return solve_ivp(rates, (0, time_s[-1]), [1.0, 0.0], t_eval=time_s, rtol=1e-9, atol=1e-9).y.T


def history_of(omega, time_s=HISTORY_S, **options):
    return History(time_s, swinging(omega, time_s, **options))


def rolled_out(model, scenario, t_end_s=3.0):
    return model.roll_out([scenario], np.linspace(0, t_end_s, 31))[0]


def test_without_labels_it_learns_the_frequency_and_the_friction():
    figures = plain().card.validation.figures
    assert figures["parameter_error"] < min(0.04, figures["mean_guess_parameter_error"] / 4)
    runs = runs_of(PENDULUM, "validation", 60, None)
    frictionless = plain().learner.system.replay(runs.observed[:, 0], 81, runs.z_e, None)
    found = score(plain().learner, runs)
    assert found.log_mse < replace(found, predicted=frictionless).log_mse - 2


def test_augmentation_mends_the_shifted_error_and_leaves_the_decoder_and_the_old_model_alone():
    runs = runs_of(PENDULUM, "test", 60, None)
    after = score(augmented().learner, runs).parameter_error
    assert after < min(0.1, score(plain().learner, runs).parameter_error / 3)
    changed = {
        name.split(".")[0]
        for name, weights in plain().learner.state_dict().items()
        if not torch.equal(weights, augmented().weights[name])
    }
    assert changed == {"encoder", "multiplier"}
    assert augmented().card.ranges == {OMEGA: (0.5, 3.5)}
    assert PENDULUM.difference(augmented().card, plain().card) is None
    assert "covers omega_rad_s from 0.5" in PENDULUM.difference(plain().card, augmented().card)


def test_a_wrong_estimate_is_never_passed_as_inside():
    outcomes = [(omega, plain().estimate(history_of(omega))) for omega in np.linspace(0.5, 5, 16)]
    wrong = [found for omega, found in outcomes if abs(found.parameters[OMEGA] / omega - 1) > 0.1]
    assert all(found.trust_reasons for found in wrong)
    # The dangerous ones, which land within the validated range, only the replay can catch.
    plausible = [found for found in wrong if 1.5 < found.parameters[OMEGA] < 3.1]
    assert plausible
    assert all("does not reproduce the history" in found.trust_reasons[0] for found in plausible)
    assert not plain().estimate(history_of(2.2)).trust_reasons
    assert not augmented().estimate(history_of(1.0)).trust_reasons


@pytest.mark.parametrize("states", [np.zeros((50, 2)), np.ones((50, 2)), swinging(2, damping=-0.6)])
def test_a_history_that_no_such_pendulum_would_show_is_outside(states):
    estimate = augmented().estimate(History(HISTORY_S, states))
    assert estimate.trust_reasons
    assert np.isfinite([estimate.misfit, *estimate.parameters.values()]).all()


def test_a_rollout_goes_on_from_the_end_of_its_history():
    whole = swinging(1.1, 0.1 * np.arange(80))
    found = rolled_out(augmented(), SystemScenario(history=History(HISTORY_S, whole[:50])))
    assert (found.status, found.trust_reasons) == ("ok", ())
    assert found.parameters[OMEGA] == pytest.approx(1.1, rel=0.04)
    assert np.abs(found.states - whole[49:]).max() < 0.1 * np.abs(whole[49] - whole[49:]).max()


@pytest.mark.parametrize(("later_omega", "outside"), [(2.0, False), (3.0, True)])
def test_a_long_history_is_continued_only_if_its_end_is_of_the_same_system(later_omega, outside):
    def rates(t, y):
        return [y[1], -((2.0 if t < 8 else later_omega) ** 2) * np.sin(y[0]) - 0.2 * y[1]]

    time_s = np.linspace(0, 14, 141)
    states = solve_ivp(rates, (0, 14), [1.0, 0.0], t_eval=time_s, rtol=1e-9, atol=1e-9).y.T
    found = rolled_out(augmented(), SystemScenario(history=History(time_s, states)))
    assert found.parameters[OMEGA] == pytest.approx(2, rel=0.04)
    assert ["does not reproduce" in reason for reason in found.trust_reasons] == [True] * outside


@settings(max_examples=5, deadline=None, derandomize=True)
@given(step_s=st.floats(0.01, 0.1), turn=st.sampled_from([0.0, 7.5]))
def test_the_estimate_ignores_how_finely_the_history_is_sampled_and_when_it_starts(step_s, turn):
    time_s = np.arange(0, 5.1, step_s)
    found = augmented().estimate(History(time_s + turn, swinging(2, time_s)))
    assert found.parameters == pytest.approx(augmented().estimate(history_of(2)).parameters, 1e-3)


@pytest.mark.parametrize(
    ("state", "omega", "t_end_s", "reason"),
    [
        ([0.8, 0], 2.0, 8, None),
        ([0.8, 0], 2.0, 9, "validated only up to 8 s"),
        ([0.8, 0], 0.7, 3, "omega_rad_s is 0.7"),
        ([0.0, 9], 2.0, 3, "Variable 0 of the state"),
    ],
)
def test_a_rollout_says_what_it_was_not_validated_on(state, omega, t_end_s, reason):
    found = rolled_out(plain(), SystemScenario(np.array(state), parameters={OMEGA: omega}), t_end_s)
    assert found.parameters == {OMEGA: omega}
    assert found.trust_reasons == () if reason is None else reason in " ".join(found.trust_reasons)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (SystemScenario(np.ones(2), parameters={"g": 1.0}), "parameters: .*it has omega_rad_s"),
        (SystemScenario(np.ones(2), parameters={OMEGA: 0.0}), "parameters.omega_rad_s: must be"),
        (SystemScenario(history=history_of(2, HISTORY_S[:49])), "history.time_s: .*at least 4.9"),
        (SystemScenario(history=history_of(2, 2 * HISTORY_S)), "history.time_s: .*0.1 s at most"),
        (SystemScenario(history=History(np.zeros(1), np.ones((1, 2)))), "history.time_s"),
        (SystemScenario(history=History(HISTORY_S, np.full((50, 2), 1e99))), "history.states"),
    ],
)
def test_a_bad_scenario_is_refused_by_its_field(scenario, message):
    with pytest.raises(InputError, match=rf"^scenarios\[1\]\.{message}"):
        plain().roll_out([plain().example(), scenario], np.array([0, 1.0]))


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"g": (1, 2)}, "has no parameter 'g'"),
        ({OMEGA: (2, 1)}, "low below high"),
        ({OMEGA: (-1, 2)}, "must be positive"),
        ({OMEGA: (1, 500)}, "must lie within"),
    ],
)
def test_bad_ranges_are_refused_before_any_work(ranges, message):
    with pytest.raises(InputError, match=f"^ranges.*{message}"):
        PENDULUM.check_augmentation(plain(), ranges, Work())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": ()}, "at least one parameter"),
        ({"parameters": (Parameter("w", (1, 3), (2, 4)),)}, "within the wide one"),
        ({"history_samples": 300}, "a history into"),
        ({"estimates_start": True}, "its own summary"),
    ],
)
def test_a_plugin_that_cannot_work_says_so_when_it_is_made(change, message):
    with pytest.raises(ValueError, match=message):
        replace(PENDULUM, **change)


def test_a_model_is_not_restored_from_a_card_that_is_not_its_systems():
    card = plain().card
    for change in ({"ranges": {"g": (1, 2)}}, {"details": card.details | {"sample_s": 0.2}}):
        with pytest.raises(ValueError, match="not th"):
            PENDULUM.restore(card.model_copy(update=change), plain().weights)


def test_training_never_reads_the_labels_of_real_runs(monkeypatch):
    tiny = replace(PENDULUM, budget=TINY)

    def weights():
        model = tiny.train(tiny.settings(method="hvae"), Work())
        return tiny.augment(model, {}, Work(), seed=0, epochs=2).weights

    def unlabelled(system, split, *others, **options):
        runs = runs_of(system, split, *others, **options)
        return runs._replace(z_e=runs.z_e * torch.nan) if split == "training" else runs

    usual = weights()
    monkeypatch.setattr(plugin, "runs_of", unlabelled)
    torch.testing.assert_close(weights(), usual, rtol=0, atol=0)


class Memory(dict):
    load, save = dict.get, dict.__setitem__


@pytest.mark.parametrize("share", [0.45, 0.9])
def test_an_augmentation_that_resumes_ends_with_the_same_weights(share):
    def crash(done, stage, loss):
        if done >= share:
            raise InterruptedError

    def weights(work):
        return tiny.augment(model, {}, work, seed=0, epochs=4).weights

    tiny, memory = replace(PENDULUM, budget=TINY), Memory()
    model = tiny.train(tiny.settings(), Work())
    with pytest.raises(InterruptedError):
        weights(Work(Progress(crash), memory))
    assert "labels" in memory
    torch.testing.assert_close(weights(Work(checkpoints=memory)), weights(Work()), rtol=0, atol=0)


def test_segments_keep_the_time_of_the_circuits_source():
    """Without its resistor the true circuit is the expert, which must then replay each segment."""
    lossless = replace(rlc.plugin.source, missing=lambda y, *_: 0 * y)
    circuit = replace(rlc.plugin, source=lossless, budget=TINY)
    runs = runs_of(circuit, "training", 4, None)
    windows = cut_windows(circuit, runs.observed, torch.Generator().manual_seed(0))
    model = circuit.train(circuit.settings(method="expert"), Work())
    assert windows[STARTS_S].max() > 15
    assert torch.equal(windows[STARTS][:, 0], runs.observed[:, 0])
    predicted = model.learner.system.predict(windows, runs.z_e, None)
    assert torch.allclose(predicted, windows["observed"], atol=1e-4)

    # A rollout that goes on from a history does too.
    true, time_s = runs.observed[0].double().numpy(), 0.1 * np.arange(201)
    known = dict(zip(circuit.names, runs.z_e[0].tolist(), strict=True))
    scenario = SystemScenario(history=History(time_s[13:70], true[13:70]), parameters=known)
    found = rolled_out(model, scenario)
    assert np.abs(found.states - true[69:100]).max() < 1e-4
    assert "does not reproduce" not in " ".join(found.trust_reasons)


def test_a_history_of_angles_alone_is_continued_on_its_own_turn(tmp_path):
    def read(folder, split):
        rng = torch.Generator().manual_seed(0)
        return Runs(0.1 * torch.randn(8, 20, 2, generator=rng), torch.randn(8, 2, generator=rng))

    system = replace(double_pendulum.plugin, source=Measurements(read=read, about=""), budget=TINY)
    model = system.train(system.settings(), Work(measurements=tmp_path))
    assert all(-4 < low < high < 4 for low, high in model.card.ranges.values())  # as measured

    def continued(turns):
        angles = np.full((15, 2), 0.1) + 2 * np.pi * np.c_[turns, np.zeros(15)]
        scenario = SystemScenario(history=History(0.01 * np.arange(15), angles))
        model.check_sizes([scenario])
        return rolled_out(model, scenario, 0.15)

    usual, wrapped = continued(np.zeros(15)), continued(np.arange(15) > 9)
    assert np.allclose(wrapped.states - usual.states, [2 * np.pi, 0, 0, 0], atol=1e-5)
    assert "runs for 0.24 s" in " ".join(usual.trust_reasons)
    with pytest.raises(InputError, match="part of its state"):
        rolled_out(model, SystemScenario(np.zeros(4), parameters={"upper_rate_rad_s": 1.0}), 0.1)
