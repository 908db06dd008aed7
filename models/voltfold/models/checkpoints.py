"""Where long work keeps what it needs to go on after a crash."""

from collections.abc import Mapping
from typing import Protocol

from torch import Tensor


class Checkpoints(Protocol):
    """Of one piece of work. Keys are short, of letters, digits and dashes."""

    def load(self, key: str) -> dict[str, Tensor] | None: ...

    def save(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        """Replaces what the key held, whole or not at all."""


class NoCheckpoints:
    """For work that nobody will resume."""

    def load(self, key: str) -> dict[str, Tensor] | None:
        return None

    def save(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        pass


NO_CHECKPOINTS = NoCheckpoints()
