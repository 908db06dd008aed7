"""A model on disk: a folder with a JSON manifest, safetensors weights and a copy of its grid."""

from pathlib import Path

import safetensors.torch
import torch

from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.stored import UnreadableError, digest, require
from voltfold.models.grid.surrogate.card import ModelCard
from voltfold.models.grid.surrogate.format_1 import migrated
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.model_folder import MANIFEST, WEIGHTS, card_and_weights, read_vouched

GRID = "grid.json"
_LIMITS, _MILD_LIMITS = "signal_limits", "mild_limits"


def model_files(model: Surrogate, card: ModelCard) -> dict[str, bytes]:
    if model.envelope is None:
        raise ValueError("Only a validated model can be saved.")
    limits = {_LIMITS: model.envelope.limits, _MILD_LIMITS: model.envelope.mild_limits}
    tensors = model.weights | {name: torch.tensor(values) for name, values in limits.items()}
    # A model that was read from an earlier format is written in this one.
    grid, newest = dump_grid(model.grid), ModelCard.model_fields["format_version"].default
    card = card.model_copy(update={"format_version": newest, "grid_digest": digest(grid)})
    return card_and_weights(card, tensors) | {GRID: grid}


def read_card(folder: Path) -> ModelCard:
    return ModelCard.load(folder, MANIFEST)


def read_model(folder: Path) -> Surrogate:
    card = read_card(folder)
    tensors = safetensors.torch.load(read_vouched(folder, WEIGHTS, card.weights_digest))
    grid = load_grid(read_vouched(folder, GRID, card.grid_digest))
    limits = tensors.pop(_LIMITS)
    mild_limits = tensors.pop(_MILD_LIMITS, limits)  # format 1 has none
    require(mild_limits.shape == limits.shape, "its two sets of signal limits differ in size")
    envelope = Envelope.of(limits.numpy(), card.validation, mild_limits.numpy())
    require(all(t.isfinite().all() for t in tensors.values()), "a weight is not finite")
    if card.format_version == 1 and card.settings.architecture == "bus-local" and not card.fleet:
        try:
            tensors = migrated(grid, tensors)
        except (ValueError, KeyError, IndexError):
            raise UnreadableError("its weights do not fit its sources") from None
    architecture, assumed = card.settings.architecture, card.dynamics_assumed
    model = Surrogate(grid, architecture, tensors, envelope, dynamics_assumed=assumed)
    _check_fleet(model, card)
    return model


def _check_fleet(model: Surrogate, card: ModelCard) -> None:
    """Users read the validated ranges off the card, so they must be the ones that are enforced."""
    try:
        found = model.fleet and (model.fleet.ranges, model.fleet.noise_pu, model.architecture)
    except (ValueError, RuntimeError):
        raise UnreadableError("its encoder or its decoder does not fit its grid") from None
    if found != (card.fleet and (card.fleet.ranges, card.fleet.settings.noise_pu, "bus-local")):
        raise UnreadableError("its manifest and its weights disagree about its encoder")
