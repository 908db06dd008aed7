import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from voltfold.models.ode.neural import NDE, PNDE, SNDE, integrate
from voltfold.models.ode.stepper import AdaptiveStepper
from voltfold.models.projection import FreeTail, Projection, Weighted

SEEDS = st.integers(0, 2**31)
seeded = settings(max_examples=25, derandomize=True, deadline=None)


def normal(seed, *shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def curved(u):
    """Two constraints on five coordinates."""
    return torch.stack([(u**2).sum(dim=1) - 1, u[:, 0] * u[:, 1] + torch.sin(u[:, 4]) - u[:, 3]], 1)


def circle(u):
    return (u**2).sum(dim=1, keepdim=True) - 1


def projector(projection, u):
    size = u.shape[1]
    return projection.tangent(u.expand(size, -1), torch.eye(size, dtype=u.dtype)).T


def linear_field(rows):
    layer = nn.Linear(2, 2, bias=False, dtype=torch.float64)
    layer.weight.data = torch.tensor(rows, dtype=torch.float64)
    return layer


def outward_spiral():
    return linear_field([[0.5, -1.0], [1.0, 0.5]])


EAST = torch.tensor([[1.0, 0.0]], dtype=torch.float64)


@seeded
@given(SEEDS)
def test_the_orthogonal_projectors_identities(seed):
    projection, u = Projection(curved), normal(seed, 1, 5)
    p = projector(projection, u)
    assert torch.allclose(p, p.T, atol=1e-12)
    assert torch.allclose(p @ p, p, atol=1e-12)
    assert p.trace().item() == pytest.approx(5 - 2)
    assert (projection.jacobian_at(u)[0] @ p).abs().max() < 1e-12


@seeded
@given(SEEDS)
def test_a_weighted_projector_is_symmetric_in_its_metric(seed):
    root, u = normal(seed, 5, 5), normal(seed + 1, 1, 5)
    metric = root @ root.T + torch.eye(5)
    projection = Projection(curved, metric=Weighted(metric))
    p = projector(projection, u)
    assert torch.allclose(metric @ p, p.T @ metric, atol=1e-10)
    assert torch.allclose(p @ p, p, atol=1e-10)
    assert (projection.jacobian_at(u)[0] @ p).abs().max() < 1e-10


@pytest.mark.parametrize("given", [torch.float32, torch.float64])
@pytest.mark.parametrize("used", [torch.float32, torch.float64])
def test_one_weighted_metric_serves_both_precisions(given, used):
    """A plugin trains in one and is served in the other."""
    metric = Weighted(torch.diag(torch.tensor([1, 4], dtype=given)))
    u, rate = torch.ones(1, 2, dtype=used), torch.tensor([[1, 0]], dtype=used)
    tangent = Projection(circle, metric=metric).tangent(u, rate)
    assert tangent[0].tolist() == pytest.approx([0.2, -0.2])


def test_a_free_tail_is_the_limit_of_a_metric():
    u, cheap = normal(0, 1, 5), torch.diag(torch.tensor([1, 1, 1, 1e-9, 1e-9], dtype=torch.float64))
    limit = projector(Projection(curved, metric=FreeTail()), u)
    assert torch.allclose(
        limit, projector(Projection(curved, metric=Weighted(cheap)), u), atol=1e-6
    )
    assert torch.equal(limit[:3], torch.eye(5, dtype=u.dtype)[:3])


def test_a_given_jacobian_and_autodiff_agree():
    u, rate = normal(0, 4, 2), normal(1, 4, 2)
    by_hand = Projection(circle, lambda u: 2 * u[:, None])
    assert torch.allclose(by_hand.tangent(u, rate), Projection(circle).tangent(u, rate), atol=1e-14)


def test_restoring_finds_the_nearest_point_of_a_circle():
    restored = Projection(circle).restore(torch.tensor([[0.66, 0.88]], dtype=torch.float64), 5)
    assert restored[0].tolist() == pytest.approx([0.6, 0.8], abs=1e-14)


def test_a_singular_member_leaves_the_others_alone():
    rates = Projection(circle).tangent(torch.cat([EAST, 0 * EAST]), torch.ones(2, 2).double())
    assert rates[0].tolist() == [0, 1]
    assert not rates[1].isfinite().any()


@pytest.mark.parametrize("metric", [Weighted(), FreeTail()])
def test_gradients_pass_through_the_projection(metric):
    u, rate = normal(2, 3, 5).requires_grad_(), normal(3, 3, 5).requires_grad_()
    assert torch.autograd.gradcheck(Projection(curved, metric=metric).tangent, (u, rate))


def test_each_field_treats_a_violation_as_the_theory_says():
    time_s, projection = torch.tensor([0, 3.0], dtype=torch.float64), Projection(circle)

    def end(field):
        return integrate(field, EAST, time_s, tolerance=1e-10)[0, -1].detach()

    assert end(NDE(outward_spiral())).norm().item() == pytest.approx(math.exp(1.5))
    # d(r^2)/dt = r^2 - gamma (r^2 - 1) settles at gamma / (gamma - 1).
    settled = end(SNDE(outward_spiral(), projection, 10)).square().sum().item()
    assert settled == pytest.approx(10 / 9)
    on_circle = end(PNDE(outward_spiral(), projection)).tolist()
    assert on_circle == pytest.approx([math.cos(3), math.sin(3)], abs=1e-8)


@pytest.mark.parametrize("adjoint", [False, True])
def test_direct_and_adjoint_gradients_are_the_exact_ones(adjoint):
    network = outward_spiral()
    time_s = torch.tensor([0, 1.0], dtype=torch.float64)
    field = PNDE(network, Projection(circle))
    integrate(field, EAST, time_s, tolerance=1e-10, adjoint=adjoint)[0, -1, 1].backward()
    # The angle turns at W10 cos^2 - W01 sin^2 + (W11 - W00) sin cos, and the output is its sine.
    cos2, mixed = 0.5 + math.sin(2) / 4, math.sin(1) ** 2 / 2
    expected = math.cos(1) * torch.tensor([[-mixed, cos2 - 1], [cos2, mixed]], dtype=torch.float64)
    assert torch.allclose(network.weight.grad, expected, atol=1e-6)


def test_projection_keeps_rk4_fourth_order():
    def error(steps):
        time_s = torch.linspace(0, 2, steps + 1, dtype=torch.float64)
        end = integrate(PNDE(outward_spiral(), Projection(circle)), EAST, time_s, method="rk4")
        return math.dist(end[0, -1].tolist(), [math.cos(2), math.sin(2)])

    assert math.log2(error(40) / error(80)) == pytest.approx(4, abs=0.2)


def test_a_dormand_prince_step_and_its_interpolant_have_their_orders():
    def errors(step_s):
        """On du/dt = u^2 + 1, whose solution from tan(0.3) is tan(0.3 + t)."""
        start = torch.tensor([[math.tan(0.3)]], dtype=torch.float64)
        stepper, everyone = AdaptiveStepper(start, 0 * start, 1e9), torch.tensor([True])
        stepper.restart(lambda u: u**2 + 1, start, everyone)
        stepper.step_s = torch.full_like(stepper.step_s, step_s)
        assert stepper.try_step(lambda u: u**2 + 1, lambda u: u, everyone, stepper.step_s)
        times = step_s, 0.3 * step_s
        return [abs(stepper.state_at(t).item() - math.tan(0.3 + t)) for t in times]

    orders = [math.log2(a / b) for a, b in zip(errors(0.04), errors(0.02), strict=True)]
    assert orders == pytest.approx([6, 5], abs=0.4)  # of one step: one more than the method's
