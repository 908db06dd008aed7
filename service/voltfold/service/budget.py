"""Caps the memory that all requests hold together, from their first byte in to their last out."""

import threading

from voltfold.service.errors import OverloadedError
from voltfold.service.limits import MAX_BYTES_IN_FLIGHT, SMALL_CLAIM_BYTES


class Budget:
    """Small claims have a share of their own, so that neither kind can shut the other out."""

    def __init__(self, most_bytes: int = MAX_BYTES_IN_FLIGHT) -> None:
        self.most_bytes, self._lock = most_bytes, threading.Lock()
        self._small_bytes = self._large_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self._small_bytes + self._large_bytes

    def exchange(self, held: int, wanted: int) -> None:
        """Changes one request's claim, or raises and changes nothing."""
        with self._lock:
            small, large = self._small_bytes, self._large_bytes
            if held <= SMALL_CLAIM_BYTES:
                small -= held
            else:
                large -= held
            if wanted <= SMALL_CLAIM_BYTES:
                fits = small + wanted <= self.most_bytes // 4 or not small
                small += wanted
            else:
                fits = large + wanted <= self.most_bytes or not large
                large += wanted
            if not fits and wanted > held:
                raise OverloadedError(
                    "Other requests hold the memory that this one needs; try again in a moment, or"
                    " send fewer scenarios at a time."
                )
            self._small_bytes, self._large_bytes = small, large


class Claim:
    """One request's part of the budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self.held_bytes = budget, 0

    def add(self, size_bytes: int) -> None:
        self._budget.exchange(self.held_bytes, self.held_bytes + size_bytes)
        self.held_bytes += size_bytes

    def release(self) -> None:
        self._budget.exchange(self.held_bytes, 0)
        self.held_bytes = 0
