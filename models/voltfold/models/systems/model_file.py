"""A model of a plugin system on disk: a JSON manifest and safetensors weights."""

from pathlib import Path

import safetensors.torch

from voltfold.grid_cases.stored import UnreadableError, digest
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.registry import load_plugin

MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"


def system_model_files(model: SystemModel) -> dict[str, bytes]:
    tensors = {name: t.detach().cpu().contiguous().clone() for name, t in model.weights.items()}
    weights = safetensors.torch.save(tensors)
    card = model.card.model_copy(update={"weights_digest": digest(weights)})
    return {MANIFEST: f"{card.model_dump_json(indent=1)}\n".encode(), WEIGHTS: weights}


def read_system_card(folder: Path) -> SystemCard:
    return SystemCard.read(_read(folder / MANIFEST))


def read_system_model(folder: Path) -> SystemModel:
    card, weights = read_system_card(folder), _read(folder / WEIGHTS)
    if digest(weights) != card.weights_digest:
        raise UnreadableError("its weights do not match the manifest's checksum")
    try:
        plugin = load_plugin(card.system)
        if plugin.kind != card.kind:
            raise ValueError(f"the system is {plugin.kind} and the model {card.kind}")
        tensors = safetensors.torch.load(weights)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        return plugin.restore(card, tensors)
    except Exception as error:  # the plugin's own code, on files that anyone may have written
        problem = " ".join(str(error).split())[:400].rstrip(".")
        raise UnreadableError(f"it is no usable model of {card.system!r} ({problem})") from error


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise UnreadableError(f"its {path.name} is missing") from None
