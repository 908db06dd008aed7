"""A real double pendulum. The expert is two frictionless point masses; z_e is their first rates."""

import math

import torch
from torch import Tensor

from voltfold.models.hybrid.system import Box
from voltfold.models.systems.hybrid import double_pendulum_data as data
from voltfold.models.systems.hybrid.parts import Budget, Correction, Network, Parameter, Segments
from voltfold.models.systems.hybrid.plugin import HybridPlugin
from voltfold.models.systems.hybrid.sources import Measurements

UPPER_M, LOWER_M, GRAVITY_M_S2 = 0.091, 0.070, 9.81
HISTORY_SAMPLES, LOWER_SEEN_FROM = 10, 5
TYPICAL_RATE_RAD_S, TYPICAL_ACCELERATION_RAD_S2 = 10.0, 100.0
DRIVES, HARMONICS = 6, 6


def point_masses(time_s: Tensor, y: Tensor, z_e: Tensor) -> Tensor:
    """Equal masses. With D = t1 - t2:

    2 l1 t1'' + l2 cos(D) t2'' = -l2 t2'^2 sin(D) - 2 g sin(t1)
    l1 cos(D) t1'' + l2 t2''   =  l1 t1'^2 sin(D) -   g sin(t2)
    """
    upper, lower, upper_rate, lower_rate = y.unbind(dim=1)
    sine, cosine = (upper - lower).sin(), (upper - lower).cos()
    first = -LOWER_M * lower_rate**2 * sine - 2 * GRAVITY_M_S2 * upper.sin()
    second = UPPER_M * upper_rate**2 * sine - GRAVITY_M_S2 * lower.sin()
    along = (first - cosine * second) / (2 - cosine**2)
    accelerations = along / UPPER_M, (second - cosine * along) / LOWER_M
    return torch.stack([upper_rate, lower_rate, *accelerations], dim=1)


def other_inertia_and_friction(network: Network, y: Tensor, z_e: Tensor) -> Tensor:
    """Any two hinged bodies accelerate by gravity, their rates and their squared rates, each
    times some function of the bend between them. The network gives those functions.

    A network of the whole state would have to guess how its forces go on at higher energy.
    """
    angles, rates = y[:, :2], y[:, 2:] / TYPICAL_RATE_RAD_S
    bend = (angles[:, :1] - angles[:, 1:]) * torch.arange(1, HARMONICS + 1).to(y)
    gains = network(torch.cat([bend.sin(), bend.cos()], dim=1)).view(-1, 2, DRIVES)
    drives = torch.cat([angles.sin(), rates**2, rates / TYPICAL_RATE_RAD_S], dim=1)
    accelerations = TYPICAL_ACCELERATION_RAD_S2 * (gains * drives[:, None]).sum(dim=2)
    return torch.cat([torch.zeros_like(rates), accelerations], dim=1)


def glimpse(histories: Tensor) -> Tensor:
    """The upper arm throughout, and the lower one only in the second half."""
    upper, lower = histories[:, :, 0], histories[:, LOWER_SEEN_FROM:, 1]
    angles = torch.stack([upper[:, 0], lower[:, 0], upper[:, LOWER_SEEN_FROM] - lower[:, 0]], dim=1)
    # Where the bend would have been, had the lower arm kept its rate: near where it really was.
    earlier = lower[:, :1] - (lower[:, 1:2] - lower[:, :1]) * LOWER_SEEN_FROM
    angles = torch.cat([angles, upper[:, :1] - earlier], dim=1)
    return torch.cat([angles.sin(), angles.cos(), _trends(upper), _trends(lower)], dim=1)


def _trends(angles: Tensor) -> Tensor:
    """Of the steps between samples, in cosine modes: unlike the steps, these are uncorrelated."""
    steps = angles.diff(dim=1)
    places = (torch.arange(steps.shape[1]).to(steps) + 0.5) * math.pi / steps.shape[1]
    return steps @ (places[:, None] * torch.arange(steps.shape[1]).to(steps)).cos()


def any_posture(count: int, rng: torch.Generator) -> Tensor:
    return Box([-math.pi] * 2, [math.pi] * 2).draw(count, rng)


plugin = HybridPlugin(
    name="double-pendulum",
    description="IBM's filmed double pendulum. The network learns how it differs from two point"
    " masses, and the encoder gives its starting rates.",
    api_version=1,
    state_shape=(4,),
    state_layout="the upper and the lower arm's angle from straight down in rad, then their rates"
    " in rad/s",
    parameters=(
        Parameter("upper_rate_rad_s", training=(-9, 9), wide=(-15, 15)),
        Parameter("lower_rate_rad_s", training=(-30, 30), wide=(-40, 40)),
    ),
    expert=point_masses,
    correction=Correction(
        inputs=2 * HARMONICS, outputs=2 * DRIVES, rates=other_inertia_and_friction, codes=0
    ),
    source=Measurements(read=data.read_runs, about=data.ABOUT),
    sample_s=data.SAMPLE_S,
    run_samples=data.SAMPLES,
    history_samples=HISTORY_SAMPLES,
    fitted_samples=HISTORY_SAMPLES,
    noise=0.001,
    estimates_start=True,
    angles=(0, 1),
    summary=glimpse,
    other_starts=any_posture,
    segments=Segments(intervals=HISTORY_SAMPLES - 1, count=1),
    budget=Budget(
        runs=8000,
        epochs=20,
        batch_size=200,
        encoder_width=96,
        correction_width=16,
        copies=5,
        augmentation_epochs=40,
        held_out_runs=4000,
    ),
)
