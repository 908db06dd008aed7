"""Expert augmentation (Wehenkel and others, 2023).

When z_e leaves its training range the decoder stays right and the encoder does not. So the decoder
makes windows over a wider range, and only the encoder is trained on them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from voltfold.models.checkpoints import NO_CHECKPOINTS, Checkpoints
from voltfold.models.descent import Schedule
from voltfold.models.hybrid.encoder import Gaussian
from voltfold.models.hybrid.learner import Learner, Loss
from voltfold.models.hybrid.system import Windows, count_of, joined, pick
from voltfold.models.hybrid.training import minimise
from voltfold.models.progress import Progress


class Synthetic(NamedTuple):
    windows: Windows
    z_e: Tensor


def augment(
    learner: Learner,
    real: Windows,
    synthetic: Synthetic,
    schedule: Schedule,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> None:
    """Fine-tunes the encoder in place: the learner's own loss, plus -ln q(z_e) where it is known.

    An epoch is one pass over the synthetic windows. Each batch gets as many real ones.
    """
    labels = learner.encoder.prior.to_latent(synthetic.z_e)

    def loss_of(members: Tensor, rng: torch.Generator) -> Loss:
        company = torch.randint(count_of(real), members.shape, generator=rng)
        loss = learner.loss(joined([pick(real, company), pick(synthetic.windows, members)]), rng)
        known = Gaussian(*(part[len(members) :] for part in loss.encoding.latent))
        negative_log_likelihood = known.negative_log_likelihood(labels[members]).mean()
        return loss._replace(total=loss.total + negative_log_likelihood)

    minimise(learner, len(labels), loss_of, schedule, "augmenting", progress, checkpoints)
