"""Training and rollouts of constrained systems, on a short lattice and a one-armed pendulum."""

from concurrent.futures import CancelledError
from contextvars import copy_context

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.scenario import sample_times
from voltfold.models.ode.neural import Method
from voltfold.models.ode.solver import solve
from voltfold.models.systems import fput, n_pendulum
from voltfold.models.systems.constrained.flow import Flow
from voltfold.models.systems.constrained.runs import TEST, draw_starts, simulate
from voltfold.models.systems.constrained.validation import defect_limit
from voltfold.models.systems.model import SystemScenario
from voltfold.models.systems.plugin import Work
from voltfold.models.threads import ABANDONED

SMALL = fput.FputSettings(segments=32, runs=12, epochs=12)
TIME_S = np.linspace(0, 25, 11)


@pytest.fixture(scope="module")
def lattice():
    return fput.plugin.train(SMALL, Work())


@pytest.fixture(scope="module")
def pendulum():
    return n_pendulum.plugin.train(n_pendulum.PendulumSettings(arms=1, runs=6, epochs=8), Work())


def one(model, state, time_s=TIME_S):
    return model.roll_out([SystemScenario(np.array(state, dtype=float))], np.array(time_s))[0]


def test_the_lattice_is_learned_and_its_energy_kept(lattice):
    system = lattice.flow.system
    (true,) = simulate(system, draw_starts(system, 1, TEST), torch.tensor(TIME_S))
    ours = one(lattice, true[0].numpy())
    assert np.linalg.norm(ours.states - true.numpy()) < 0.05 * (true - true[0]).norm()
    energy = system.energy(torch.tensor(ours.states))
    assert ours.max_residual == (energy - energy[0]).abs().max() < 1e-13
    assert (ours.status, ours.trust_reasons) == ("ok", ())


def test_a_stronger_pull_keeps_the_energy_better_and_the_projection_best(lattice):
    network, time_s = lattice.flow.network, torch.tensor(TIME_S)
    starts, errors = draw_starts(network.system, 2, TEST), []
    for method in Method("nde"), Method("snde", 1), Method("snde", 20), Method("pnde"):
        flow = Flow(network, method)
        errors.append(flow.residuals(flow.run(starts, time_s).states).abs().max().item())
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-6 * errors[-2]


def test_the_split_training_step_follows_the_stabilised_equation(lattice):
    network, method = lattice.flow.network, Method("snde", 5)
    start = draw_starts(network.system, 2, TEST)
    projection, off = network.system.projection(start), 1.001 * start
    end = method.fixed_steps(network, projection, off, 0.1, 4)[:, -1]
    left = projection.residual(end) / projection.residual(off)
    assert left.numpy() == pytest.approx(np.exp(-5 * 0.4), abs=0.03)


def test_a_pulse_far_higher_than_any_in_training_is_outside(lattice):
    ours = one(lattice, 4 * lattice.flow.system.pulses(torch.tensor([0.1]))[0].numpy())
    assert ours.status == "ok"
    assert "learned rates are off" in ours.trust_reasons[0]


def test_a_lattice_at_rest_stays_there_although_its_constraint_is_singular(lattice):
    ours = one(lattice, np.zeros(64))
    assert (ours.status, ours.trust_reasons, ours.max_residual) == ("ok", (), 0)
    assert not ours.states.any()


def test_a_start_off_the_constraints_is_moved_and_says_so(pendulum):
    rounded, stretched = (one(pendulum, [x, -0.707, 0, 0], [0, 0.5]) for x in (0.707, 2))
    assert 0 < rounded.start_correction < 1e-3
    assert not any("moved" in reason for reason in rounded.trust_reasons)
    assert "was moved by 1.06" in stretched.trust_reasons[0]
    for ours in rounded, stretched:
        assert np.hypot(*ours.states[:, :2].T) == pytest.approx(1, abs=1e-12)


def test_a_mass_at_the_pivot_has_no_solution(pendulum):
    ours = one(pendulum, [0, 0, 0, 0], [0, 0.5])
    assert (ours.status, ours.stopped_at_s) == ("no_solution", 0)
    assert np.isnan(ours.states).all()


def test_a_rollout_far_past_the_horizon_is_refused(pendulum):
    with pytest.raises(InputError, match="t_end_s: can be 100 s at most"):
        one(pendulum, [1, 0, 0, 0], [0, 101])


def test_a_rollout_to_the_horizon_is_not_past_it_when_its_times_are_rounded_up():
    model = fput.plugin.train(fput.FputSettings(segments=4, stiffness=2, runs=2, epochs=1), Work())
    horizon_s = model.card.validation.horizon_s
    time_s = sample_times(horizon_s, horizon_s / 100)
    assert time_s[-1] > horizon_s
    assert "validated only" not in " ".join(one(model, model.example().state, time_s).trust_reasons)


def test_a_rollout_that_nobody_waits_for_stops(pendulum):
    context = copy_context()
    context.run(ABANDONED.set, lambda: True)
    with pytest.raises(CancelledError):
        context.run(one, pendulum, [1, 0, 0, 0])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.floats(-3, 0.4), min_size=1, max_size=4))
def test_each_member_of_a_batch_has_its_own_fate(starts):
    """du/dt = u^2 has the solution u0 / (1 - u0 t), which from 0.8 blows up at t = 1.25."""
    start, time_s = torch.tensor([0.8, *starts]).double()[:, None], torch.linspace(0, 2, 5).double()
    found = solve(torch.square, start, time_s, tolerance=1e-6, max_steps=300)
    exact = start / (1 - start * time_s)
    exact[0, 3:] = torch.nan
    torch.testing.assert_close(found.states[..., 0], exact, atol=1e-5, rtol=1e-5, equal_nan=True)


def test_the_defect_limit_leaves_out_every_bad_run():
    defects = torch.tensor([0.01, 0.02, 0.024])
    assert defect_limit(defects, torch.tensor([0.01, 0.01, 0.01])) > 0.024
    assert 0.01 < defect_limit(defects, torch.tensor([0.01, 0.01, 0.5])) < 0.024
    assert defect_limit(defects, torch.ones(3)) == 0


def test_training_that_is_cut_off_resumes_to_the_same_weights(lattice):
    class Memory(dict):
        load, saves = dict.get, 0

        def save(self, key, tensors):
            self[key], self.saves = dict(tensors), self.saves + 1
            if self.saves == 9:
                raise KeyboardInterrupt

    work = Work(checkpoints=Memory())
    with pytest.raises(KeyboardInterrupt):
        fput.plugin.train(SMALL, work)
    torch.testing.assert_close(fput.plugin.train(SMALL, work).weights, lattice.weights)
    assert work.checkpoints.saves == SMALL.epochs + 1


@pytest.mark.parametrize(
    ("plugin", "chosen", "field"),
    [
        (fput.plugin, {"gamma": 5}, "gamma"),
        (fput.plugin, {"segments": 1024, "runs": 5000}, "runs"),
        (n_pendulum.plugin, {"network": "local", "method": "nde"}, "network"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(plugin, chosen, field):
    with pytest.raises(InputError) as refusal:
        plugin.check(plugin.settings(**chosen), Work())
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"width": 8, "network": "dense", "seed": 3}, None),
        ({"alpha": 0.5}, "that one has alpha = 0.25 and this one 0.5"),
        ({"method": "snde"}, "that one meets the constraints exactly, and an SNDE does not"),
    ],
)
def test_only_a_model_of_the_same_physics_can_stand_in(lattice, change, difference):
    other = lattice.card.model_copy(update={"settings": lattice.card.settings | change})
    assert fput.plugin.difference(other, lattice.card) == difference
