"""The search for where a scenario stops being secure, as its fault or a transfer grows.

Sizes are whole numbers of ticks. They are scanned upwards before the bisection, as a larger one
may be secure again.
"""

import math
from collections.abc import Sequence

from voltfold.models.grid.screening.verdicts import Verdict

RESOLUTION = 0.002  # of a size, where that is more than a tick

Tried = dict[int, Verdict]  # by size


def next_try(tried: Tried, coarse: Sequence[int]) -> int | None:
    return next(iter(open_tries(tried, coarse)), None)


def open_tries(tried: Tried, coarse: Sequence[int]) -> dict[int, float]:
    """Each with the width of the gap that it halves, which is infinite during the scan."""
    if "insecure" not in tried.values() and (untried := [t for t in coarse if t not in tried]):
        return {untried[0]: math.inf}
    return {
        (before + past) // 2: past - before
        for before, past in (last_secure(tried), first_insecure(tried))
        if past is not None and past - before > max(1, RESOLUTION * before)
    }


def last_secure(tried: Tried) -> tuple[int, int | None]:
    """The size up to which all were secure, or else 0; and the next that was tried."""
    return _edge(tried, ("unsure", "insecure"))


def first_insecure(tried: Tried) -> tuple[int, int | None]:
    """The one that was tried before it, and itself."""
    return _edge(tried, ("insecure",))


def _edge(tried: Tried, beyond: tuple[Verdict, ...]) -> tuple[int, int | None]:
    past = min((ticks for ticks, verdict in tried.items() if verdict in beyond), default=None)
    return max((t for t in tried if past is None or t < past), default=0), past
