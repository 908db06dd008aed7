"""Expert augmentation (Wehenkel and others, 2023).

When z_e leaves its training range the decoder stays right and the encoder does not. So the decoder
makes windows over a wider range, and only the encoder is trained on them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.hybrid.encoder import Gaussian
from voltfold.models.hybrid.learner import Learner, Loss
from voltfold.models.hybrid.system import (
    OBSERVED,
    Box,
    Windows,
    count_of,
    joined,
    normal_like,
    pick,
)
from voltfold.models.hybrid.training import Descent, Schedule
from voltfold.models.progress import Progress


class Synthetic(NamedTuple):
    windows: Windows
    z_e: Tensor


def resimulated(
    learner: Learner, real: Windows, box: Box, *, copies: int = 1, noise: float = 0.0, seed: int = 0
) -> Synthetic:
    """Each real window again, with its z_a and another z_e. Those that blow up are left out.

    A system whose inputs depend on z_e, such as one source in a grid, must make its own.
    """
    rng, windows = torch.Generator().manual_seed(seed), joined([real] * copies)
    with torch.no_grad():
        z_e = box.draw(count_of(windows), rng).to(windows[OBSERVED])
        observed = learner.system.predict(windows, z_e, learner.encode(windows).z_a)
    finite = observed.flatten(1).isfinite().all(dim=1)
    windows[OBSERVED] = observed + noise * normal_like(observed, rng)
    return Synthetic(pick(windows, finite), z_e[finite])


def augment(
    learner: Learner,
    real: Windows,
    synthetic: Synthetic,
    schedule: Schedule,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    *,
    label_weight: float = 1.0,
) -> None:
    """Fine-tunes the encoder in place: the learner's own loss, plus -ln q(z_e) where it is known.

    An epoch is one pass over the synthetic windows. Each batch gets as many real ones.
    """
    labels = learner.encoder.prior.to_latent(synthetic.z_e)

    def loss_of(members: Tensor, rng: torch.Generator) -> Loss:
        company = torch.randint(count_of(real), members.shape, generator=rng)
        loss = learner.loss(joined([pick(real, company), pick(synthetic.windows, members)]), rng)
        known = Gaussian(*(part[len(members) :] for part in loss.encoding.latent))
        surprise = known.surprise(labels[members]).mean()
        return loss._replace(total=loss.total + label_weight * surprise)

    descent = Descent(learner, schedule, "augmenting", progress, checkpoints)
    descent.run(len(labels), loss_of, encoder_only=True)
