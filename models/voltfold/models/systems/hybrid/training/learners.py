"""The settings of a hybrid model, and the untrained learner that they describe."""

from typing import Literal

import torch
from pydantic import Field, create_model
from torch import Tensor

from voltfold.grid_cases.strict import Strict
from voltfold.models.hybrid.aphynity import Aphynity
from voltfold.models.hybrid.encoder import Encoder, Prior
from voltfold.models.hybrid.hvae import Hvae
from voltfold.models.hybrid.learner import Learner
from voltfold.models.hybrid.system import Windows
from voltfold.models.seeds import seeded_weights
from voltfold.models.systems.hybrid.decoder import Decoder, summarise
from voltfold.models.systems.hybrid.definition import HybridDefinition
from voltfold.models.systems.hybrid.parts import box_of

HybridMethod = Literal["aphynity", "hvae", "expert"]

MOST_VALUES = 500_000_000  # in the training runs; each takes 4 bytes
MOST_RUNS = 20_000
MULTIPLIER = 1000.0  # APHYNITY's first, and its rise per epoch at a misfit of 1
FIRST_NOISE = 0.02  # HVAE's guess


class HybridSettings(Strict):
    method: HybridMethod = "aphynity"
    """`expert` trains the encoder alone, with no network in the equations: a baseline."""
    seed: int = Field(0, ge=0, lt=2**32)
    runs: int
    epochs: int
    encoder_width: int
    correction_width: int


def settings_of(system: HybridDefinition) -> type[HybridSettings]:
    """With the plugin's budget for defaults."""
    budget = system.budget
    most = min(MOST_RUNS, MOST_VALUES // (system.run_samples * system.state_size))
    return create_model(
        "HybridSettings",
        __base__=HybridSettings,
        runs=(int, Field(budget.runs, ge=4, le=most, description="Real runs to train on.")),
        epochs=(int, Field(budget.epochs, ge=1, le=100_000, description="Passes over them.")),
        encoder_width=(int, Field(budget.encoder_width, ge=1, le=1024)),
        correction_width=(int, Field(budget.correction_width, ge=1, le=1024)),
    )


class SegmentedHvae(Hvae):
    @torch.no_grad()
    def cleaning_target(self, windows: Windows, expert: Tensor) -> Tensor:
        """A summary needs the expert's whole history, which its restarted segments are not."""
        summary = self.system.expert_summary(windows, self.encode(windows).z_e)
        return self.encoder.standardised(summary)


def new_learner(system: HybridDefinition, settings: HybridSettings) -> Learner:
    blank = torch.zeros(1, system.history_samples, *system.observed_shape)
    features, codes = summarise(system, blank).shape[1], system.codes
    with seeded_weights(settings.seed):
        encoder = Encoder.of_perceptrons(_prior(system), features, codes, settings.encoder_width)
        decoder = Decoder(
            system, None if settings.method == "expert" else settings.correction_width
        )
    if settings.method != "hvae":
        return Aphynity(decoder, encoder, MULTIPLIER, MULTIPLIER)
    variables, *field = system.observed_shape
    noise = torch.full((variables, *[1] * len(field)), FIRST_NOISE)
    return SegmentedHvae(decoder, encoder, box_of([p.wide for p in system.parameters]), noise)


def _prior(system: HybridDefinition) -> Prior:
    """One deviation reaches the ends of the training range."""
    positive = all(parameter.positive for parameter in system.parameters)
    ends = torch.tensor([parameter.training for parameter in system.parameters]).float()
    low, high = (ends.log() if positive else ends).unbind(dim=1)
    centre = (low + high) / 2
    return Prior(centre.exp() if positive else centre, (high - low) / 2, positive=positive)
