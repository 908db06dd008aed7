"""What a device does, and how arrays get to it and back."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray

from voltfold.models.grid.simulation.cuda import WARP

R = TypeVar("R")

QUEUES = 8


class Kernel(NamedTuple):
    """A function for all threads of a launch. Only a device that has to compile it makes it."""

    make: Callable[[str], Callable[..., None]]
    source: str  # what `make` is given. It covers all code that is compiled in and is no engine's.


class Device(Protocol):
    memory: torch.device
    budget_bytes: int  # for a chunk's outputs, and as much again for its workspace

    def queue(self, number: int) -> AbstractContextManager[None]:
        """Within it, copies and launches happen in order, beside those of the other `QUEUES`."""

    def wait(self, number: int) -> None:
        """Until that queue is empty."""

    def zero_at_once(self, tensor: torch.Tensor) -> None:
        """In no queue, and even if kernels take up the whole device."""

    def launch(self, kernel: Kernel, warps: int, arguments: tuple[Any, ...]) -> None:
        """Its arrays are tensors in `memory`. This does not wait."""


@dataclass(frozen=True, eq=False)
class OnDevice:
    """Stands in for an array that is too large to come to the host.

    A slice of its first axis stays where it is. Any other part is copied when it is read.
    """

    tensor: torch.Tensor

    def __getitem__(self, key: Any) -> Any:
        part = self.tensor[key]
        return OnDevice(part) if isinstance(key, slice) else part.cpu().numpy()

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor[key] = self.tensor.new_tensor(value)


def copied(device: Device, array: NDArray[Any] | OnDevice) -> torch.Tensor:
    """It has arrived when this returns, so any queue may read it."""
    if isinstance(array, OnDevice):
        return array.tensor
    return torch.from_numpy(np.array(array, order="C")).to(device.memory)


def run_for_each(
    device: Device,
    kernel: Kernel,
    count: int,
    given: Any,
    make_room: Callable[[Callable[[Any], torch.Tensor]], Any],
    out: Any,
) -> None:
    """Runs `kernel(given, room, out)` on at least `count` threads, and waits until `out` is filled.

    The three are records of arrays. `make_room` gets a function that allocates numbers.
    """
    pairs: list[tuple[torch.Tensor, torch.Tensor]] = []

    def twin(array: NDArray[Any]) -> torch.Tensor:
        target = torch.from_numpy(array)
        pairs.append((target, torch.empty_like(target, device=device.memory)))
        return pairs[-1][1]

    # In no queue, like writes to what is `OnDevice`. So those are done once these have arrived.
    inputs = with_arrays(given, partial(copied, device))
    room = make_room(partial(torch.empty, dtype=torch.float64, device=device.memory))
    arguments = inputs, room, with_arrays(out, twin)
    try:
        with device.queue(0):
            device.launch(kernel, math.ceil(count / WARP), arguments)
            for target, result in pairs:
                target.copy_(result)
    finally:
        device.wait(0)


def with_arrays(value: R, convert: Callable[[Any], Any]) -> R:
    """Goes into records and tuples. NumPy's numbers become Python's."""
    if isinstance(value, tuple):
        fields = [with_arrays(item, convert) for item in value]
        return cast(R, getattr(value, "_make", tuple)(fields))
    if isinstance(value, np.ndarray | OnDevice):
        return cast(R, convert(value))
    return cast(R, value.item()) if isinstance(value, np.generic) else value
