"""Random numbers for torch that depend on a seed alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def generator(*stream: int) -> torch.Generator:
    """Streams that differ in any number are independent."""
    (seed,) = np.random.SeedSequence(stream).generate_state(1)
    return torch.Generator().manual_seed(int(seed))


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Layers draw their first weights from torch's global generator, which this puts back."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
