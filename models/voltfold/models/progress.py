"""How long work tells its caller where it is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TypeVar

T = TypeVar("T")

# The share done, from 0 to 1; what is going on; the present loss, if there is one.
Listener = Callable[[float, str, float | None], None]


@dataclass(frozen=True)
class Progress:
    listener: Listener | None = None
    start: float = 0.0
    end: float = 1.0

    def report(self, share: float, stage: str, loss: float | None = None) -> None:
        if self.listener is not None:
            self.listener(self._overall(share), stage, loss)

    def through(self, items: Sequence[T], stage: str) -> Iterator[T]:
        """Reports before each."""
        for done, item in enumerate(items):
            self.report(done / len(items), stage)
            yield item

    def part(self, start: float, end: float) -> "Progress":
        """For a step that counts its own share from 0 to 1."""
        return Progress(self.listener, self._overall(start), self._overall(end))

    def parts(self, count: int) -> list["Progress"]:
        """Of equal size."""
        return self.shared(*[1] * count)

    def shared(self, *sizes: float) -> list["Progress"]:
        """One part for each size, in proportion."""
        edges = [edge / sum(sizes) for edge in accumulate(sizes, initial=0.0)]
        return [self.part(start, end) for start, end in pairwise(edges)]

    def _overall(self, share: float) -> float:
        return self.end if share == 1 else self.start + share * (self.end - self.start)


class OpenEnded:
    """For a step that may end early, so that the next goes on from there without a jump."""

    def __init__(self, whole: Progress, at_most: float) -> None:
        self._whole, self._reached = whole, 0.0
        self.progress = Progress(self._heard, 0, at_most)

    def remainder(self) -> Progress:
        return self._whole.part(self._reached, 1)

    def _heard(self, share: float, stage: str, loss: float | None) -> None:
        self._reached = share
        self._whole.report(share, stage, loss)


NO_PROGRESS = Progress()
