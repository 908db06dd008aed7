"""The numbered scenarios that a study's settings stand for, and what judges them."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from voltfold.grid_cases.contingency_lists import read_contingency_list
from voltfold.grid_cases.contingency_lists.entries import ContingencyList
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.contingencies import (
    Contingency,
    Elements,
    FaultSettings,
    Pairs,
    cleared_faults,
    outages,
)
from voltfold.models.grid.screening.criteria import Limits
from voltfold.models.grid.screening.listed import Listed, listed_contingencies
from voltfold.models.grid.screening.monte_carlo import BLOCK, draw_block
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.service.inference.array_forms import Matrices
from voltfold.service.inference.operating_points import AtSnapshot, Snapshots
from voltfold.service.storage.snapshots import LATEST
from voltfold.service.stores import Stores
from voltfold.service.studies.gpu_choice import screening_gpu
from voltfold.service.studies.settings import NamedScenario, StudySettings

if TYPE_CHECKING:  # it loads torch
    from voltfold.models.grid.screening.gpu import ScreeningGpu

USUAL_HORIZON_S = 10.0
LISTS_KEPT = 2  # each row's scenario, as in a report, needs its study's whole list again
CLEARING_COST = 16  # of a scenario with its critical clearing time, over one without


class Named(NamedTuple):
    name: str
    snapshot: str | None  # the stored one that it starts from, before any dispatch
    scenario: Scenario


class Pins(Protocol):
    """What a model's name and `@latest` stood for when the study first started."""

    @property
    def model(self) -> str | None: ...
    @property
    def latest_snapshot(self) -> str | None: ...


@dataclass(frozen=True, eq=False)
class Study:
    """Its scenarios are numbered through one of its `snapshot_names` after the other."""

    settings: StudySettings
    snapshots: Snapshots
    latest_snapshot: str | None = None
    # These three are None in a study of the grid's own devices.
    version: str | None = None
    model: Surrogate | None = None
    card: GridCard | None = None
    gpu: "ScreeningGpu | None" = None
    _contingencies: dict[object, Sequence[Contingency]] = field(default_factory=dict)
    _listed_at: dict[str | None, Listed] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: StudySettings, stores: Stores, pins: Pins | None = None) -> "Study":
        if (settings.model is None) == (settings.grid is None):
            raise InputError("model", "give either a model, or a grid whose devices are stated.")
        version = model = card = None
        if settings.model is not None:
            found = stores.models.resolve((pins and pins.model) or settings.model)
            version, model, card = str(found), stores.models.load(found), stores.models.card(found)
        grid = model.grid if model else stores.grids.get(settings.grid or "")
        latest = pins.latest_snapshot if pins else None
        if latest is None and LATEST in settings.named_snapshots:
            latest = stores.snapshots.resolve(grid.name, LATEST)
        snapshots = Snapshots(grid, stores.snapshots, AtSnapshot(dispatch=settings.dispatch))
        return cls(settings, snapshots, latest, version, model, card)

    def on(self, device: str) -> "Study":
        """With the GPU that this option gives it, if any. For a study that has been checked."""
        gpu = screening_gpu(device, self.size * self.bus_seconds)
        return replace(self, gpu=gpu) if gpu else self

    @property
    def bus_seconds(self) -> float:
        """A measure of one scenario's work."""
        trials = CLEARING_COST if self.settings.critical_clearing else 1
        return self.grid.size * self.screener.t_end_s * trials

    @property
    def grid(self) -> Grid:
        return self.snapshots.grid

    def pinned(self, snapshot: str) -> str:
        return self.latest_snapshot or snapshot if snapshot == LATEST else snapshot

    @cached_property
    def snapshot_names(self) -> list[str | None]:
        """None is the grid's own operating point."""
        names: Sequence[str | None] = self.settings.snapshots or [self.settings.snapshot]
        return list(dict.fromkeys(name and self.pinned(name) for name in names))

    def stored(self, snapshot: str | None) -> Grid:
        return self.grid if snapshot is None else self.snapshots.store.get(self.grid, snapshot)

    def operating_point(self, snapshot: str | None) -> Grid:
        """After the study's dispatch."""
        return self.snapshots.of(AtSnapshot(snapshot=snapshot))

    @cached_property
    def screener(self) -> Screener:
        settings = self.settings
        defaults = Limits.usual(self.grid) if settings.default_limits else Limits()
        return Screener(
            self.model or self.grid,
            defaults.replaced_by(settings.limits or Limits()),
            settings.measures,
            settings.t_end_s or self._usual_end_s,
            settings.simulate_unsure,
            accept_assumed=settings.accept_assumed,
            finds_modes=bool(settings.modes and settings.modes.after_contingencies),
            gpu=self.gpu,
        )

    @property
    def _usual_end_s(self) -> float:
        """Within what was validated, unless that would leave out an event."""
        if self.card is None:
            return USUAL_HORIZON_S
        usual_s = min(USUAL_HORIZON_S, self.card.validation.horizon_s)
        times_s = [event.at_s for each in self.settings.scenarios for event in each.events]
        is_enough = max(times_s, default=0) < self.validated_s
        return min(usual_s, self.validated_s) if is_enough else usual_s

    @cached_property
    def validated_s(self) -> float:
        """The longest run that can be inside. Recordings vouch only for a time after an event."""
        if self.card is None:
            return math.inf
        validation, listed = self.card.validation, self.settings.scenarios
        first_s = min((event.at_s for each in listed for event in each.events), default=0)
        disturbed = (each for each in listed if (each.start or self.settings.start) != "steady")
        if any(each.voltages or each.admittance or each.history for each in disturbed):
            first_s = 0
        shown_s = first_s + (validation.disturbed_s or math.inf)
        # Rounded down, so that a run of this length is never outside by rounding.
        return min(validation.horizon_s, float(np.floor(100 * shown_s - 1e-6)) / 100)

    @property
    def size(self) -> int:
        return self.ranges[-1].stop

    @cached_property
    def ranges(self) -> list[range]:
        """The numbers at each of `snapshot_names`."""
        ends = accumulate(map(self.count_at, self.snapshot_names), initial=0)
        return [range(*each) for each in pairwise(ends)]

    def count_at(self, snapshot: str | None) -> int:
        if self.settings.monte_carlo:
            return self.settings.monte_carlo.count
        return len(self.settings.scenarios or self.contingencies_at(snapshot))

    def scenarios(self, numbers: range) -> list[Named]:
        """The same for a number wherever, and in whatever company, it is asked for."""
        found = []
        for snapshot, own in zip(self.snapshot_names, self.ranges, strict=True):
            first, end = max(numbers.start, own.start), min(numbers.stop, own.stop)
            if first < end:
                found += self.scenarios_at(snapshot, range(first - own.start, end - own.start))
        return found

    def scenarios_at(self, snapshot: str | None, numbers: range) -> list[Named]:
        """Numbered from 0 at each snapshot."""
        if listed := self.settings.scenarios:
            matrices = Matrices()
            return [self._listed(listed[number], number, snapshot, matrices) for number in numbers]
        grid, among = self.operating_point(snapshot), self.contingencies_at(snapshot)
        moved = None if grid is self.grid else grid
        if not (settings := self.settings.monte_carlo):
            chosen = (among[number] for number in numbers)
            return [Named(n, snapshot, Scenario(events=e, snapshot=moved)) for n, e in chosen]
        # Probabilities over several snapshots need each one's draws to be independent.
        series = [zlib.crc32(str(snapshot).encode())] if self.settings.snapshots else []
        blocks = range(numbers.start // BLOCK, (numbers.stop - 1) // BLOCK + 1)
        drawn = [each for k in blocks for each in draw_block(grid, settings, among, k, *series)]
        return [
            Named(name, snapshot, replace(scenario, snapshot=moved))
            for name, scenario in drawn[numbers.start % BLOCK :][: len(numbers)]
        ]

    def _listed(
        self, given: NamedScenario, number: int, snapshot: str | None, matrices: Matrices
    ) -> Named:
        snapshot = snapshot if given.snapshot is None else self.pinned(given.snapshot)
        at_snapshot = given.model_copy(update={"snapshot": snapshot})
        try:
            scenario = at_snapshot.on(
                self.snapshots, self.settings.start or "keep_sources", matrices
            )
        except InputError as error:
            raise error.within(f"scenarios[{number}]") from None
        return Named(given.name or f"Scenario {number}", snapshot, scenario)

    def contingencies_at(self, snapshot: str | None) -> Sequence[Contingency]:
        """Of what is in service there."""
        if not self.settings.takes_contingencies:
            return []
        if self.settings.contingency_list:
            return self.listed_at(snapshot).contingencies
        grid = self.operating_point(snapshot)
        key = grid.in_service.tobytes(), *(source.units_out for source in grid.sources)
        if key not in self._contingencies:
            settings, units = self.settings, (self.model or self.grid).units
            asked = settings.contingencies, settings.elements, settings.fault
            self._contingencies[key] = _contingencies_of(grid, units, *asked)
        return self._contingencies[key]

    @cached_property
    def contingency_list(self) -> ContingencyList:
        given = self.settings.contingency_list
        return read_contingency_list(given.text) if given else ContingencyList([], [])

    def listed_at(self, snapshot: str | None) -> Listed:
        if snapshot not in self._listed_at:
            settings, units = self.settings, (self.model or self.grid).units
            fault = settings.fault if settings.contingencies == "faults" else None
            grid, entries = self.operating_point(snapshot), self.contingency_list.entries
            self._listed_at[snapshot] = listed_contingencies(grid, units, entries, fault)
        return self._listed_at[snapshot]


@lru_cache(LISTS_KEPT)
def _contingencies_of(
    grid: Grid, units: UnitSet, kind: str | None, elements: Elements, fault: FaultSettings
) -> Sequence[Contingency]:
    if kind == "faults":
        return cleared_faults(grid, units.source_impedance_pu, fault)
    singles = outages(grid, elements, units)
    return Pairs(singles) if kind == "n-2" else singles
