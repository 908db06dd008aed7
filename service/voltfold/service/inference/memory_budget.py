"""Caps the memory that all requests hold together, from their first byte in to their last out."""

import ctypes
import gc
import threading

from voltfold.models.grid.simulation.recycling import release_idle
from voltfold.service.errors import OverloadedError
from voltfold.service.limits import limits

SMALL_CLAIM_BYTES = 2**22  # up to which a request draws on a further quarter of the budget


class MemoryBudget:
    """Small claims have a share of their own, so that neither kind can shut the other out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._small_bytes = self._large_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self._small_bytes + self._large_bytes

    def exchange(self, held: int, wanted: int) -> None:
        """Changes one request's claim, or raises and changes nothing."""
        limit = limits().in_flight_bytes
        with self._lock:
            small, large = self._small_bytes, self._large_bytes
            if held <= SMALL_CLAIM_BYTES:
                small -= held
            else:
                large -= held
            if wanted <= SMALL_CLAIM_BYTES:
                fits = small + wanted <= limit.most // 4 or not small
                small += wanted
            else:
                fits = large + wanted <= limit.most or not large
                large += wanted
            if not fits and wanted > held:
                raise OverloadedError(
                    f"Other requests hold the memory that this one needs, under {limit};"
                    f" {limit.way_out}."
                )
            self._small_bytes, self._large_bytes = small, large


class Claim:
    """One request's part of the budget."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self.held_bytes = budget, 0
        self.recycled_bytes = 0  # of those, what there is no use in returning to the system

    def add(self, size_bytes: int) -> None:
        self._budget.exchange(self.held_bytes, self.held_bytes + size_bytes)
        self.held_bytes += size_bytes

    def release(self) -> None:
        self._budget.exchange(self.held_bytes, 0)
        self.held_bytes = 0


# Below this, freed memory stays with the process: the next batch is quicker on pages in use.
RETURN_FROM_BYTES = 2**27
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it, or needs it


def return_to_system() -> None:
    """glibc keeps what each thread has freed for that thread, so every worker would keep a peak."""
    gc.collect()
    release_idle()
    if _malloc_trim:
        _malloc_trim(0)
