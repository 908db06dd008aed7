"""What a study rested on. It is kept with the results, so that it outlives a model or a grid."""

from collections import Counter
from datetime import datetime
from typing import Self

from voltfold.grid_cases.devices.unit import units_of
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.grid_file import grid_digest
from voltfold.grid_cases.network.names import with_names
from voltfold.grid_cases.stored import Stored
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.surrogate.card import GridCard, Validation

BASIS = "basis.json"
MOST_NAMED = 12


class ModelBasis(Strict):
    created: datetime
    dataset: str | None
    validation: Validation
    kinds: dict[str, int]  # how many sources have each


class Basis(Stored):
    buses: int
    branches: int
    sources: int
    frequency_hz: float
    load_mw: float
    snapshot_loads_mw: dict[str, float]
    model: ModelBasis | None
    grid_digest: str | None  # without a model: a grid's name may be given to another
    # How many parts of each device model the grid has. None are listed if recordings replaced them.
    stated: dict[str, int]
    assumed: dict[str, int]
    assumed_at: str | None  # the sources whose dynamics are assumed, in words

    @classmethod
    def of(cls, grid: Grid, card: GridCard | None, snapshot_loads_mw: dict[str, float]) -> Self:
        kept = list(grid.sources)
        if card and card.dataset:
            kept = [source for source in kept if source.bus in card.unrecorded_sources]
        parts = {False: Counter[str](), True: Counter[str]()}
        for source in kept:
            for unit in units_of(source.bus, source.rating_pu, source.device):
                assumed = source.assumed_roles(unit)
                for role, part in unit.models.items():
                    name = part.type.upper() if part.record else part.type.replace("_", " ")
                    parts[role in assumed][name] += 1
        buses = [source.bus for source in kept if source.assumed]
        return cls(
            buses=int((~grid.is_internal).sum()),
            branches=len({branch.element for branch in grid.branches}),
            sources=len(grid.sources),
            frequency_hz=grid.frequency_hz,
            load_mw=grid.demand_pu.real.sum() * grid.base_mva,
            snapshot_loads_mw=snapshot_loads_mw,
            model=_model_basis(card) if card else None,
            grid_digest=None if card else grid_digest(grid),
            stated=dict(parts[False].most_common()),
            assumed=dict(parts[True].most_common()),
            assumed_at=with_names(grid, f"bus {some_of(buses, MOST_NAMED)}") if buses else None,
        )


def _model_basis(card: GridCard) -> ModelBasis:
    # These are long on a large grid, and no report shows them.
    by_source: dict[str, object] = {"operating_ranges": {}, "output_ranges": {}}
    return ModelBasis(
        created=card.created,
        dataset=card.dataset,
        validation=card.validation.model_copy(update=by_source),
        kinds=dict(Counter(card.source_kinds.values()).most_common()),
    )
