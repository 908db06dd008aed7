"""How long work tells its caller where it is."""

from collections.abc import Callable
from dataclasses import dataclass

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

    def part(self, start: float, end: float) -> "Progress":
        """For a step that counts its own share from 0 to 1."""
        return Progress(self.listener, self._overall(start), self._overall(end))

    def parts(self, count: int) -> list["Progress"]:
        """Of equal size."""
        return [self.part(k / count, (k + 1) / count) for k in range(count)]

    def _overall(self, share: float) -> float:
        return self.start + share * (self.end - self.start)
