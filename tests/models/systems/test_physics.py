"""The two constrained simulators, against independent reference values and their energy laws."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd.functional import jvp
from torch.testing import assert_close

from voltfold.grid_cases.errors import InputError
from voltfold.models.systems.constrained.runs import draw_starts, simulate, times_until
from voltfold.models.systems.fput import Fput, FputSettings
from voltfold.models.systems.n_pendulum import (
    AnglePendulum,
    CartesianPendulum,
    PendulumSettings,
    to_cartesian,
)

seeded = settings(max_examples=15, deadline=None, derandomize=True)


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


def pendulum_energy(u):
    """From Cartesian states, with heights from the pivot."""
    position, velocity = u.chunk(2, dim=-1)
    return velocity.square().sum(dim=-1) / 2 + 9.81 * position[..., 1::2].sum(dim=-1)


def test_the_lattice_meets_its_reference_values():
    lattice = Fput(FputSettings())
    start = lattice.pulses(doubles(0.1))
    assert lattice.energy(start).item() == pytest.approx(0.0488829561, abs=1e-10)
    end = simulate(lattice, start, doubles(0, 25), 1e-9)[0, -1]
    assert end[64].item() == pytest.approx(0.0216528096, abs=1e-9)


@pytest.mark.parametrize(("stiffness", "alpha"), [(1, 0.25), (10, 0.25), (100, 1)])
def test_the_lattice_keeps_its_energy_and_momentum_at_any_stiffness(stiffness, alpha):
    lattice = Fput(FputSettings(stiffness=stiffness, alpha=alpha))
    time_s = times_until(lattice.horizon_s, 10)
    (run,) = simulate(lattice, lattice.pulses(doubles(0.1)), time_s, 1e-9)
    energy = lattice.energy(run)
    assert (energy.max() - energy.min()) / energy[0] < 1e-8
    assert run[:, 128:].sum(dim=1).abs().max() < 1e-10


@pytest.mark.parametrize(
    ("friction", "angles"),
    [(0, (0.200716, 0.001690, -1.288641)), (0.1, (0.232829, -0.032807, -1.191290))],
)
def test_the_pendulum_meets_its_reference_values_in_both_coordinates(friction, angles):
    chosen, start = PendulumSettings(arms=3, friction=friction), doubles([1, 2, 3, 0, 0, 0])
    assert pendulum_energy(to_cartesian(start)).item() == pytest.approx(1.975530, abs=1e-6)
    end = simulate(AnglePendulum(chosen), start, doubles(0, 1), 1e-8)[:, -1]
    assert_close(end[0, :3], doubles(*angles), atol=1e-6, rtol=0)
    cartesian = simulate(CartesianPendulum(chosen), to_cartesian(start), doubles(0, 1), 1e-8)
    assert_close(cartesian[:, -1], to_cartesian(end), atol=1e-5, rtol=0)


@seeded
@given(arms=st.integers(1, 9), friction=st.sampled_from([0, 0.1, 2]), seed=st.integers(0, 99))
def test_the_pendulum_loses_just_the_energy_that_its_hinges_take(arms, friction, seed):
    chosen = PendulumSettings(arms=arms, friction=friction)
    angles = AnglePendulum(chosen)
    u = 5 * draw_starts(angles, 3, seed)
    state, rate = jvp(to_cartesian, u, angles.rate(u))
    assert_close(CartesianPendulum(chosen).rate(state), rate)
    power = jvp(pendulum_energy, state, rate)[1]
    hinge_rates = u[:, arms:].diff(dim=1, prepend=torch.zeros(3, 1))
    assert_close(power, -friction * hinge_rates.square().sum(dim=1))


@seeded
@given(arms=st.integers(1, 9), seed=st.integers(0, 99))
def test_projecting_gravity_alone_gives_the_frictionless_pendulum(arms, seed):
    pendulum = CartesianPendulum(PendulumSettings(arms=arms, friction=0), local=True)
    u = draw_starts(pendulum, 3, seed)
    free_fall = torch.cat([u[:, 2 * arms :], doubles(0, -9.81).repeat(3, arms)], dim=1)
    assert_close(pendulum.projection(u).tangent(u, free_fall), pendulum.rate(u), atol=1e-2, rtol=0)


def test_an_arm_at_a_right_angle_lies_along_x():
    assert_close(to_cartesian(doubles(math.pi / 2, 0, 2, 0)), doubles(1, 0, 1, -1, 0, 2, 0, 2))


def test_a_constraint_that_the_dynamics_break_is_refused():
    class Leaky(Fput):
        def rate(self, u):
            return super().rate(u) - 0.1 * u

    lattice = Leaky(FputSettings(segments=16))
    with pytest.raises(InputError, match="leave its constraints"):
        simulate(lattice, draw_starts(lattice, 2, 0), doubles(0, 5))
