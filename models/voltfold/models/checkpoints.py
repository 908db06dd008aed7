"""Where long work keeps what it needs to go on after a crash."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

if TYPE_CHECKING:  # torch takes seconds to import, and much work needs none
    from torch import Tensor, nn
    from torch.optim import Optimizer


class Checkpoints(Protocol):
    """Of one piece of work. Keys are short, of letters, digits and dashes."""

    def load(self, key: str) -> dict[str, Tensor] | None: ...

    def save(self, key: str, tensors: Mapping[str, Tensor | NDArray[Any]]) -> None:
        """Replaces what the key held, whole or not at all."""


class NoCheckpoints:
    """For work that nobody will resume."""

    def load(self, key: str) -> dict[str, Tensor] | None:
        return None

    def save(self, key: str, tensors: Mapping[str, Tensor | NDArray[Any]]) -> None:
        pass


NO_CHECKPOINTS = NoCheckpoints()


def snapshot(epoch: int, network: nn.Module, optimiser: Optimizer) -> dict[str, Tensor]:
    import torch

    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in moments.items()}
    return {name: t.cpu().clone() for name, t in tensors.items()} | {"epoch": torch.tensor(epoch)}


def resume(saved: Mapping[str, Tensor] | None, network: nn.Module, optimiser: Optimizer) -> int:
    """Restores a `snapshot`, if there is one, and returns the epoch to go on with."""
    if saved is None:
        return 0
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in saved.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    network.load_state_dict(groups["network"])
    moments = {int(group): named for group, named in groups.items() if group.isdecimal()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    return int(saved["epoch"])
