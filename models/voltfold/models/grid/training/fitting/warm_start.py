"""Each source's fit as a model keeps it, so that a later training can start from there."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Self

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from voltfold.grid_cases.stored import digest
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.training.fitting import machine_search
from voltfold.models.grid.training.fitting.kind import Kind, Part, Site
from voltfold.models.grid.training.fitting.least_squares import Fit
from voltfold.models.grid.training.fitting.search import GOOD, POOR, Search
from voltfold.models.grid.training.fitting.selection import MOST_SUBSTEPS

# A kind is kept while its worst run's error is at most this many times what it was, or is small.
# Other controls seldom take a detailed machine's error in a violent run below the second figure.
SLACK, SMALL, SMALL_IF_DETAILED = 2.0, 2 * GOOD, POOR / 2

Scale = Annotated[FiniteFloat, Field(gt=0)]


class KeptFit(Strict):
    """A unit's parameters do not give its coordinates back, since those are relative to a site."""

    parts: tuple[str, ...]
    vector: tuple[FiniteFloat, ...]
    size: Scale  # these three as in `Site`
    swings: tuple[Scale, Scale, Scale, Scale]
    substeps: Annotated[int, Field(ge=1, le=MOST_SUBSTEPS)]
    worst_error: float

    @classmethod
    def of(cls, fit: Fit, site: Site, worst_error: float) -> Self:
        return cls.model_construct(
            parts=tuple(map(_key, fit.kind.parts)),
            vector=tuple(fit.vector.tolist()),
            size=site.size,
            swings=site.swings,
            substeps=site.substeps,
            worst_error=worst_error,
        )

    def refitted(self, search: Search, known: Sequence[Part]) -> Fit | None:
        """To all of its runs. None if this release does not have the same parts."""
        by_key = {_key(part): part for part in known}
        if not self.parts or not by_key.keys() >= set(self.parts):
            return None
        kind = Kind(tuple(by_key[key] for key in self.parts))
        if len(self.vector) != len(kind.vector({})):
            return None
        search.hold_nothing_out()
        search.adopt(search.played(kind, np.array(self.vector)))
        machine_search.settle_limits(search)
        return search.best

    def still_holds(self, search: Search) -> bool:
        """Whether its best fit is of this kind, and explains the new runs as it did the old."""
        is_same = tuple(map(_key, search.best.kind.parts)) == self.parts
        small = SMALL_IF_DETAILED if machine_search.is_detailed(search.best) else SMALL
        return is_same and search.worst_error() <= max(SLACK * self.worst_error, small)

    def suffices(self, search: Search) -> bool:
        """Whether no other machine and no neural network need be tried. Its controls may differ."""
        best = search.best
        is_near = machine_search.is_detailed(best) and _key(best.kind.parts[0]) in self.parts
        return self.still_holds(search) or (is_near and search.worst_error() <= POOR)


_BY_BUS = TypeAdapter(dict[str, KeptFit])


def dump_fits(fits: Mapping[str, KeptFit]) -> bytes:
    return _BY_BUS.dump_json(dict(fits))


def read_fits(record: bytes) -> dict[str, KeptFit]:
    """By source bus. A fit only saves time, so training does without what it cannot read."""
    with suppress(ValidationError):
        return _BY_BUS.validate_json(record)
    return {}


def _key(part: Part) -> str:
    """Coordinates mean something else under other priors."""
    priors = repr((part.words, dict(part.priors))).encode()
    return f"{part.role}/{part.model}/{digest(priors)[-12:]}"
