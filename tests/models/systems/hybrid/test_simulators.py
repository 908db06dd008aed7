"""The true systems, against reference values, other solvers and their conservation laws."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import simpson, solve_ivp

from voltfold.models.ode.solver import runge_kutta
from voltfold.models.systems.hybrid import damped_pendulum, double_pendulum, reaction_diffusion, rlc
from voltfold.models.systems.hybrid.training.runs import runs_of, simulate

quick = settings(max_examples=4, deadline=None, derandomize=True)
AT_5_S = 50


def row(values):
    return torch.tensor(np.array([values]), dtype=torch.float64)


def run_of(module, start, z_e, hidden):
    return simulate(module.plugin, row(start), row(z_e), row([hidden]))[0].numpy()


def test_the_pendulum_meets_its_reference_value():
    states = run_of(damped_pendulum, [1, 0], [2], 0.3)
    assert states[AT_5_S] == pytest.approx([-0.459779, 0.195924], abs=1e-6)


def test_the_circuit_meets_the_reference_value_of_a_true_circuit():
    assert run_of(rlc, [1, 0], [2, 0.75], 2)[AT_5_S] == pytest.approx(
        [1.357832, 0.241827], abs=1e-6
    )
    # The authors' code divides the resistance by C.
    as_coded = run_of(rlc, [1, 0], [2, 0.75], 2 / 0.75)[AT_5_S]
    assert as_coded == pytest.approx([1.405649, 0.150323], abs=1e-6)


@quick
@given(angle=st.floats(0.3, 1.5), omega=st.floats(0.5, 3.5), damping=st.floats(0, 0.6))
def test_the_pendulum_loses_just_the_energy_that_friction_takes(angle, omega, damping):
    angles, speeds = run_of(damped_pendulum, [angle, 0], [omega], damping).T
    energy = speeds**2 / 2 + omega**2 * (1 - np.cos(angles))
    lost = damping * simpson(speeds**2, dx=0.1)
    assert energy[-1] + lost == pytest.approx(energy[0], rel=1e-3)


@quick
@given(inductance=st.floats(1, 5), capacitance=st.floats(0.5, 2.5), resistance=st.floats(1, 3))
def test_the_circuit_keeps_its_charge_and_energy_balances(inductance, capacitance, resistance):
    voltage, current = run_of(rlc, [-1, 0], [inductance, capacitance], resistance).T
    source = 1 + 2.5 * np.sin(2 * 0.1 * np.arange(len(voltage)))
    stored = (capacitance * voltage**2 + inductance * current**2) / 2
    supplied = simpson(source * current - resistance * current**2, dx=0.1)
    assert stored[-1] - stored[0] == pytest.approx(supplied, abs=2e-3)
    charge = simpson(current, dx=0.1)
    assert capacitance * (voltage[-1] - voltage[0]) == pytest.approx(charge, abs=1e-3)


def test_diffusion_moves_matter_without_making_any_and_damps_each_wave_at_its_own_rate():
    phase = 2 * math.pi * torch.arange(32.0, dtype=torch.float64) / 32
    wave = (3 * phase[:, None] + 5 * phase).cos().expand(1, 2, 32, 32)
    rates = reaction_diffusion.diffusion(None, 0.5 + wave, row([1e-3, 5e-3]))
    eigenvalue = -4 * 16**2 * (math.sin(3 * math.pi / 32) ** 2 + math.sin(5 * math.pi / 32) ** 2)
    assert torch.allclose(rates[0, 0], 1e-3 * eigenvalue * wave[0, 0])
    assert torch.allclose(rates[0, 1], 5e-3 * eigenvalue * wave[0, 1])
    speckles = reaction_diffusion.speckled(1, torch.Generator().manual_seed(0)).double()
    totals = reaction_diffusion.diffusion(None, speckles, row([1e-3, 5e-3])).sum(dim=(2, 3))
    assert totals.abs().max() < 1e-10


def test_the_fields_follow_another_solver_at_the_stiffest_diffusivities():
    def rates(time_s, y):
        u, v = fields = y.reshape(2, 32, 32)
        neighbours = sum(np.roll(fields, shift, axis) for shift in (-1, 1) for axis in (1, 2))
        curved = (neighbours - 4 * fields) * 16**2
        return np.ravel([4e-3 * curved[0] + u - u**3 - 4e-3 - v, 1e-2 * curved[1] + u - v])

    start, time_s = np.random.default_rng(0).random((2, 32, 32)), 0.1 * np.arange(51)
    theirs = solve_ivp(rates, (0, 5), start.ravel(), t_eval=time_s, rtol=1e-8, atol=1e-9).y.T
    ours = run_of(reaction_diffusion, start, [4e-3, 1e-2], 4e-3).reshape(51, -1)
    assert np.abs(ours - theirs).max() < 1e-4


@quick
@given(upper=st.floats(-3, 3), lower=st.floats(-3, 3), rate=st.floats(-20, 20))
def test_the_double_pendulums_expert_keeps_its_energy(upper, lower, rate):
    def expert(time_s, y):
        return double_pendulum.point_masses(time_s, y, None)

    start = row([upper, lower, 5, rate])
    t1, t2, w1, w2 = runge_kutta(expert, start, torch.zeros(1), 0.01, 20, 10)[0].numpy().T
    middle = 0.091 * w1 * np.exp(1j * t1)
    tip = middle + 0.070 * w2 * np.exp(1j * t2)
    heights = -2 * 0.091 * np.cos(t1) - 0.070 * np.cos(t2)
    assert np.ptp((abs(middle) ** 2 + abs(tip) ** 2) / 2 + 9.81 * heights) < 1e-5
    assert np.ptp(t1) > 0.05


def test_the_integrator_is_of_fourth_order_with_a_clock_for_each_row():
    start_s = torch.tensor([0.0, 1.3], dtype=torch.float64)

    def error(steps):
        first = start_s.sin().exp()
        states = runge_kutta(lambda t, y: t.cos() * y, first, start_s, 0.5, 3, steps)
        return (states[:, -1] - (start_s + 1).sin().exp()).norm()

    assert math.log2(error(4) / error(8)) == pytest.approx(4, abs=0.2)


def test_runs_follow_their_seed_and_split_and_the_test_runs_are_shifted():
    def drawn(split, seed=0):
        return runs_of(damped_pendulum.plugin, split, 30, None, seed=seed)

    training, test = drawn("training"), drawn("test")
    assert torch.equal(training.observed, drawn("training").observed)
    others = torch.cat([drawn("validation").z_e, drawn("training", 1).z_e])
    assert not torch.isin(training.z_e, others).any()
    assert 0.5 <= test.z_e.min() < test.z_e.max() <= 1.5 <= training.z_e.min()
    assert training.observed[:, 0, 1].std() == pytest.approx(0.01, rel=0.4)  # at rest, plus noise
