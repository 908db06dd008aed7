"""A pendulum of unknown natural frequency, whose friction the expert leaves out."""

import math

import torch
from torch import Tensor

from voltfold.models.hybrid.system import Box
from voltfold.models.systems.hybrid.parts import Correction, Network, Parameter
from voltfold.models.systems.hybrid.plugin import HybridPlugin
from voltfold.models.systems.hybrid.sources import Simulator


def swing(time_s: Tensor, y: Tensor, z_e: Tensor) -> Tensor:
    angle, speed = y.unbind(dim=1)
    return torch.stack([speed, -(z_e[:, 0] ** 2) * angle.sin()], dim=1)


def friction(y: Tensor, z_e: Tensor, damping: Tensor) -> Tensor:
    return -damping * y * y.new_tensor([0, 1])


def released_at_rest(count: int, rng: torch.Generator) -> Tensor:
    return Box([-math.pi / 2, 0], [math.pi / 2, 0]).draw(count, rng)


def force_of_motion(network: Network, y: Tensor, z_e: Tensor) -> Tensor:
    """Any force that vanishes at rest. One that did not could pass for a part of gravity."""
    moving, resting = network(torch.stack([y, y * y.new_tensor([1, 0])], dim=1)).unbind(dim=1)
    return (moving - resting) * y.new_tensor([0, 1])


plugin = HybridPlugin(
    name="damped-pendulum",
    description="A pendulum of unknown natural frequency. The network learns its friction.",
    api_version=1,
    state_shape=(2,),
    state_layout="the angle in rad, then the angular speed in rad/s",
    parameters=(Parameter("omega_rad_s", training=(1.5, 3.1), wide=(0.5, 3.5)),),
    expert=swing,
    correction=Correction(inputs=2, outputs=1, rates=force_of_motion),
    source=Simulator(
        missing=friction, hidden=Box([0], [0.6]), starts=released_at_rest, shifted=((0.5, 1.5),)
    ),
    sample_s=0.1,
    run_samples=201,
    history_samples=50,
    fitted_samples=80,
    noise=0.01,
)
