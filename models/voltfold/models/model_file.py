"""A model on disk: a folder with its card as a JSON manifest, safetensors weights and any grid."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.stored import UnreadableError, digest, read_file, require
from voltfold.models.grid.estimation.settings import TrainedEncoder
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.checks import check_encoder, check_sizes
from voltfold.models.grid.surrogate.format_1 import migrated
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.trust import Envelope
from voltfold.models.grid.surrogate.weights import FLEET_NOISE, Weights
from voltfold.models.systems.card import SystemCard
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.registry import load_plugin

if TYPE_CHECKING:  # only a plugin's model needs torch, which takes seconds to import
    from torch import Tensor

MANIFEST, WEIGHTS, GRID = "manifest.json", "weights.safetensors", "grid.json"
_LIMITS, _MILD_LIMITS, _FIT_RECORD = "signal_limits", "mild_limits", "fit_record"
_ENCODER = "encoder."

ModelCard = Annotated[GridCard | SystemCard, Field(discriminator="kind")]
Model = Surrogate | SystemModel
Tensors = Mapping[str, "Tensor | NDArray[Any]"]


class _Header(BaseModel):
    kind: str = "grid"  # in format 1, only the cards of plugin systems have one


def parse_card(manifest: bytes) -> ModelCard:
    card_type = GridCard if _kind_of(manifest) == "grid" else SystemCard
    return card_type.read(manifest, f"its {MANIFEST}")


def read_card(folder: Path) -> ModelCard:
    return parse_card(read_file(folder, MANIFEST))


def file_names(manifest: bytes) -> list[str]:
    return [MANIFEST, GRID, WEIGHTS] if _kind_of(manifest) == "grid" else [MANIFEST, WEIGHTS]


def weights_in(model: Model) -> Tensors:
    """With those of a grid model's encoder."""
    encoder = model.encoder.weights if isinstance(model, Surrogate) and model.encoder else {}
    return {**model.weights, **{_ENCODER + name: array for name, array in encoder.items()}}


def model_files(model: Model, card: ModelCard) -> dict[str, bytes]:
    tensors, files = dict(weights_in(model)), {}
    # A model that was read from an earlier format is written in this one.
    changes = {"format_version": type(card).model_fields["format_version"].default}
    if isinstance(model, Surrogate):
        if model.envelope is None:
            raise ValueError("Only a validated model can be saved.")
        tensors |= {_LIMITS: model.envelope.limits, _MILD_LIMITS: model.envelope.mild_limits}
        if model.fit_record:  # not on the card, which those who may not have the weights can read
            tensors[_FIT_RECORD] = np.frombuffer(model.fit_record, dtype=np.uint8)
        files[GRID] = dump_grid(model.grid)
        changes["grid_digest"] = digest(files[GRID])
    files[WEIGHTS] = packed(tensors)
    card = card.model_copy(update=changes | {"weights_digest": digest(files[WEIGHTS])})
    return {MANIFEST: card.dump(indent=1) + b"\n"} | files


def packed(tensors: Tensors) -> bytes:
    """From copies, as safetensors takes neither views nor tensors that share memory."""
    if all(isinstance(each, np.ndarray) for each in tensors.values()):
        return safetensors.numpy.save({name: np.array(a, order="C") for name, a in tensors.items()})
    import torch
    from safetensors.torch import save

    own = {name: t if torch.is_tensor(t) else torch.tensor(t) for name, t in tensors.items()}
    return save({name: t.detach().cpu().contiguous().clone() for name, t in own.items()})


def verified_files(folder: Path) -> tuple[ModelCard, dict[str, bytes]]:
    """By their checksums. A flipped bit in a weight would otherwise give smooth, wrong curves."""
    card = read_card(folder)
    checksums, files = {WEIGHTS: card.weights_digest}, {}
    if card.kind == "grid":
        checksums[GRID] = card.grid_digest
    for name, checksum in checksums.items():
        files[name] = read_file(folder, name)
        require(
            digest(files[name]) == checksum,
            f"its {name} is damaged (it does not match the manifest's checksums)",
        )
    return card, files


def read_model(folder: Path) -> Model:
    card, files = verified_files(folder)
    try:
        if card.kind == "grid":
            return _surrogate(card, safetensors.numpy.load(files[WEIGHTS]), files[GRID])
        return _system_model(card, files[WEIGHTS])
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # made-up content can fail in any library or plugin, in any way
        problem = " ".join(str(error).split())[:400].rstrip(".")
        if card.kind == "grid":
            message = f"its weights do not fit its manifest ({type(error).__name__}: {problem})"
        else:
            message = f"it is no usable model of {card.system!r} ({problem})"
        raise UnreadableError(message) from error


def _kind_of(manifest: bytes) -> str:
    with suppress(ValidationError):
        return _Header.model_validate_json(manifest).kind
    return "grid"  # it is damaged, and reading it as any card says how


def _system_model(card: SystemCard, weights_file: bytes) -> SystemModel:
    from safetensors.torch import load

    tensors = load(weights_file)
    require(all(t.isfinite().all() for t in tensors.values()), "a weight is not finite")
    plugin = load_plugin(card.system)
    if plugin.kind != card.kind:
        raise ValueError(f"the system is {plugin.kind} and the model {card.kind}")
    return plugin.restore(card, tensors)


def _surrogate(card: GridCard, tensors: Weights, grid_file: bytes) -> Surrogate:
    grid, limits = load_grid(grid_file), tensors.pop(_LIMITS)
    mild_limits = tensors.pop(_MILD_LIMITS, limits)  # format 1 has none
    require(all(np.isfinite(each).all() for each in tensors.values()), "a weight is not finite")
    record = tensors.pop(_FIT_RECORD, np.zeros(0)).tobytes()
    require(mild_limits.shape == limits.shape, "its two sets of signal limits differ in size")
    envelope = Envelope.of(limits, card.validation, mild_limits)
    try:
        if FLEET_NOISE in tensors:
            from voltfold.models.grid.surrogate.format_1_fleet import migrated_fleet

            tensors = migrated_fleet(grid, tensors)
        elif card.format_version == 1 and card.settings.architecture == "bus-local":
            tensors = migrated(grid, tensors)
    except (ValueError, KeyError, IndexError):
        raise UnreadableError("its weights do not fit its sources") from None
    names = [name for name in tensors if name.startswith(_ENCODER)]
    own = {name.removeprefix(_ENCODER): tensors.pop(name) for name in names}
    require(
        bool(own) == bool(card.encoder), "its manifest and its weights disagree about its encoder"
    )
    architecture, assumed = card.settings.architecture, card.dynamics_assumed
    encoder = TrainedEncoder(card.encoder, own) if card.encoder else None
    model = Surrogate(
        grid,
        architecture,
        tensors,
        envelope,
        dynamics_assumed=assumed,
        fit_record=record,
        encoder=encoder,
    )
    check_sizes(model)
    check_encoder(model)
    return model
