"""A model of a plugin system on disk: a JSON manifest and safetensors weights."""

from pathlib import Path

import safetensors.torch

from voltfold.grid_cases.stored import UnreadableError
from voltfold.models.model_folder import MANIFEST, WEIGHTS, card_and_weights, read_vouched
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.registry import load_plugin


def system_model_files(model: SystemModel) -> dict[str, bytes]:
    return card_and_weights(model.card, model.weights)


def read_system_card(folder: Path) -> SystemCard:
    return SystemCard.load(folder, MANIFEST)


def read_system_model(folder: Path) -> SystemModel:
    card = read_system_card(folder)
    weights = read_vouched(folder, WEIGHTS, card.weights_digest)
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
