"""What the folder of every kind of model holds: its card, and the weights that it vouches for."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from voltfold.grid_cases.stored import Stored, UnreadableError, digest, read_file

MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"


def packed(tensors: Mapping[str, Tensor]) -> bytes:
    # Copies, as safetensors refuses views and tensors that share memory.
    own = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    return safetensors.torch.save(own)


def card_and_weights(card: Stored, tensors: Mapping[str, Tensor]) -> dict[str, bytes]:
    weights = packed(tensors)
    manifest = card.model_copy(update={"weights_digest": digest(weights)}).dump(indent=1)
    return {MANIFEST: manifest + b"\n", WEIGHTS: weights}


def read_vouched(folder: Path, name: str, checksum: str) -> bytes:
    """A flipped bit in a weight would otherwise give smooth, wrong curves."""
    content = read_file(folder, name)
    if digest(content) != checksum:
        raise UnreadableError(f"its {name} is damaged (it does not match the manifest's checksums)")
    return content
