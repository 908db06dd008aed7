"""A model on disk: a folder with a JSON manifest, safetensors weights and a copy of its grid."""

from pathlib import Path

import safetensors.torch
import torch

from voltfold.grid_cases.grid_file import dump_grid, load_grid
from voltfold.grid_cases.stored import UnreadableError, digest
from voltfold.models.grid.card import ModelCard
from voltfold.models.grid.surrogate import Surrogate
from voltfold.models.grid.trust import Envelope

MANIFEST, WEIGHTS, GRID = "manifest.json", "weights.safetensors", "grid.json"
_LIMITS = "signal_limits"


def model_files(model: Surrogate, card: ModelCard) -> dict[str, bytes]:
    if model.envelope is None:
        raise ValueError("Only a validated model can be saved.")
    tensors = model.weights | {_LIMITS: torch.tensor(model.envelope.limits)}
    weights = safetensors.torch.save({name: t.contiguous().clone() for name, t in tensors.items()})
    manifest = card.model_copy(update={"weights_digest": digest(weights)}).model_dump_json(indent=1)
    return {MANIFEST: f"{manifest}\n".encode(), WEIGHTS: weights, GRID: dump_grid(model.grid)}


def read_card(folder: Path) -> ModelCard:
    return ModelCard.read(_read(folder / MANIFEST))


def read_model(folder: Path) -> Surrogate:
    card, weights, grid = read_card(folder), _read(folder / WEIGHTS), _read(folder / GRID)
    # A flipped bit in a weight would otherwise give smooth, wrong curves.
    if (digest(weights), digest(grid)) != (card.weights_digest, card.grid_digest):
        raise UnreadableError("its weights or its grid do not match the manifest's checksums")
    tensors = safetensors.torch.load(weights)
    envelope = Envelope.of(tensors.pop(_LIMITS).numpy(), card.validation)
    model = Surrogate(load_grid(grid), card.settings.architecture, tensors, envelope)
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


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise UnreadableError(f"its {path.name} is missing") from None
