"""A checkpoint as a safetensors file, in which one more tensor holds its format and checksum."""

from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError

from voltfold.grid_cases.stored import Stored, UnreadableError, digest
from voltfold.models.model_file import Tensors, packed

if TYPE_CHECKING:
    from torch import Tensor

HEADER = "_header"


class _Header(Stored):
    tensors_digest: str


def dump_checkpoint(tensors: Tensors) -> bytes:
    header = _Header(tensors_digest=digest(packed(tensors))).dump()
    return packed({**tensors, HEADER: np.frombuffer(header, dtype=np.uint8)})


def load_checkpoint(content: bytes) -> dict[str, "Tensor"]:
    import safetensors.torch

    try:
        tensors = safetensors.torch.load(content)
        header = _Header.read(tensors.pop(HEADER).numpy().tobytes())
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError):
        raise UnreadableError("it is damaged") from None
    if digest(packed(tensors)) != header.tensors_digest:
        raise UnreadableError("it is damaged (it does not match its checksum)")
    return tensors
