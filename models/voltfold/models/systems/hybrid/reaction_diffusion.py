"""FitzHugh-Nagumo fields on a periodic square. The expert knows only that they diffuse."""

import torch
from torch import Tensor

from voltfold.models.hybrid.system import Box
from voltfold.models.systems.hybrid.parts import Budget, Correction, Parameter, Segments
from voltfold.models.systems.hybrid.plugin import HybridPlugin
from voltfold.models.systems.hybrid.sources import Simulator

SIDE = 32
SPACING = 2 / SIDE
_NEXT = torch.eye(SIDE).roll(1, dims=0)
_SECOND_DIFFERENCE = (_NEXT + _NEXT.T - 2 * torch.eye(SIDE)) / SPACING**2


def diffusion(time_s: Tensor, y: Tensor, z_e: Tensor) -> Tensor:
    """(a Lap u, b Lap v) with the five-point Laplacian; products are quicker here than shifts."""
    difference = _SECOND_DIFFERENCE.to(y)
    return z_e[:, :, None, None] * (difference @ y + y @ difference)


def reaction(y: Tensor, z_e: Tensor, offset: Tensor) -> Tensor:
    u, v = y.unbind(dim=1)
    return torch.stack([u - u**3 - offset[:, :, None] - v, u - v], dim=1)


def speckled(count: int, rng: torch.Generator) -> Tensor:
    return torch.rand(count, 2, SIDE, SIDE, generator=rng)


plugin = HybridPlugin(
    name="reaction-diffusion",
    description="Two fields on 32 x 32 points with unknown diffusivities. The network learns how"
    " they react.",
    api_version=1,
    state_shape=(2, SIDE, SIDE),
    state_layout="u at the 32 x 32 points, row by row, then v likewise",
    parameters=(
        Parameter("a", training=(1e-3, 2e-3), wide=(1e-3, 4e-3)),
        Parameter("b", training=(3e-3, 7e-3), wide=(1e-3, 1e-2)),
    ),
    expert=diffusion,
    correction=Correction(inputs=2, outputs=2),
    source=Simulator(
        missing=reaction,
        hidden=Box([3e-3], [5e-3]),
        starts=speckled,
        shifted=((2e-3, 4e-3), (1e-3, 1e-2)),
    ),
    sample_s=0.1,
    run_samples=51,
    history_samples=10,
    steps_per_sample=2,
    segments=Segments(intervals=1, count=3, windows=4),
    budget=Budget(
        runs=160,
        epochs=6,
        batch_size=4,
        correction_width=16,
        copies=6,
        augmentation_epochs=200,
        held_out_runs=48,
    ),
)
