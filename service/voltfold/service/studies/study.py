"""A study as users ask for it, and the numbered scenarios that this stands for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.contingencies import (
    Contingency,
    Elements,
    FaultSettings,
    Pairs,
    cleared_faults,
    outages,
)
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.monte_carlo import BLOCK, MonteCarlo, draw_block
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.surrogate.card import GridCard
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.service.inference.array_forms import Many, Matrices
from voltfold.service.inference.operating_points import Snapshots
from voltfold.service.inference.requests import ScenarioIn
from voltfold.service.limits import AtMost
from voltfold.service.stores import Stores

USUAL_HORIZON_S = 10.0
Horizon = Annotated[float, Field(ge=0.01), AtMost(lambda limits: limits.study_horizon_s)]
Named = tuple[str, Scenario]


class NamedScenario(ScenarioIn):
    name: Annotated[str, Field(max_length=200)] | None = None


class StudySettings(Strict):
    model: str | None = None
    """`name`, `name@3` or `name@alias`, as it stands when the job first starts."""
    grid: str | None = None
    """In place of a model: simulate this grid's stated devices, which needs no training."""
    contingencies: Literal["n-1", "n-2", "faults"] | None = None
    """`faults` are on each branch, cleared by its trip. With no other scenarios, `n-1`."""
    elements: Elements = "all"
    """What `n-1` and `n-2` take out."""
    fault: FaultSettings = FaultSettings()
    scenarios: Annotated[Many[NamedScenario], AtMost(lambda limits: limits.listed_scenarios)] = []  # noqa: RUF012
    """A list of your own, as in a rollout request."""
    monte_carlo: MonteCarlo | None = None
    """Random scenarios. With `contingencies`, each also meets one of those."""
    t_end_s: Horizon | None = None
    """By default 10, or as long as the model was validated after a disturbance, if shorter."""
    limits: Limits | None = None
    """Each replaces its default and leaves the others. `null` switches one off."""
    default_limits: bool = True
    """They are 0.8 to 1.2 pu, recovery within 2 s, 1 Hz either way, and 2 Hz/s."""
    measures: Measures = Measures()
    critical_clearing: bool = False
    """Also find how long each fault may last. This takes about 15 times as long."""
    simulate_unsure: bool = False
    """Let the simulator judge, in its smallest steps, what is unsure or outside."""
    accept_assumed: bool = False
    """Judge as if assumed devices had been stated. Otherwise no verdict is better than unsure."""


@dataclass(frozen=True, eq=False)
class Study:
    settings: StudySettings
    snapshots: Snapshots
    # These three are None in a study of the grid's own devices.
    version: str | None = None
    model: Surrogate | None = None
    card: GridCard | None = None

    @classmethod
    def of(cls, settings: StudySettings, stores: Stores, version: str | None = None) -> "Study":
        """`version` is the one that the settings' model stood for earlier."""
        if settings.model is None and settings.grid is not None:
            return cls(settings, Snapshots(stores.grids.get(settings.grid), stores.snapshots))
        if settings.model is None or settings.grid is not None:
            raise InputError("model", "give either a model, or a grid whose devices are stated.")
        found = stores.models.resolve(version or settings.model)
        model = stores.models.load(found)
        return cls(
            settings,
            Snapshots(model.grid, stores.snapshots),
            str(found),
            model,
            stores.models.card(found),
        )

    @property
    def grid(self) -> Grid:
        return self.snapshots.grid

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
        if any(each.voltages or each.admittance or each.history for each in listed):
            first_s = 0
        shown_s = first_s + (validation.disturbed_s or math.inf)
        # Rounded down, so that a run of this length is never outside by rounding.
        return min(validation.horizon_s, float(np.floor(100 * shown_s - 1e-6)) / 100)

    @property
    def size(self) -> int:
        if self.settings.monte_carlo:
            return self.settings.monte_carlo.count
        return len(self.settings.scenarios or self.contingencies)

    def scenarios(self, numbers: range) -> list[Named]:
        """The same for a number wherever, and in whatever company, it is asked for."""
        if settings := self.settings.monte_carlo:
            blocks = range(numbers.start // BLOCK, (numbers.stop - 1) // BLOCK + 1)
            grid, among = self.grid, self.contingencies
            drawn = [each for block in blocks for each in draw_block(grid, settings, among, block)]
            return drawn[numbers.start % BLOCK :][: len(numbers)]
        if listed := self.settings.scenarios:
            matrices = Matrices()
            return [self._listed(listed[number], number, matrices) for number in numbers]
        chosen = (self.contingencies[number] for number in numbers)
        return [(name, Scenario(events=events)) for name, events in chosen]

    def _listed(self, given: NamedScenario, number: int, matrices: Matrices) -> Named:
        try:
            scenario = given.on(self.snapshots, "keep_sources", matrices)
        except InputError as error:
            raise error.within(f"scenarios[{number}]") from None
        return given.name or f"Scenario {number}", scenario

    @property
    def takes_contingencies(self) -> bool:
        settings = self.settings
        return bool(settings.contingencies) or not (settings.scenarios or settings.monte_carlo)

    @cached_property
    def contingencies(self) -> Sequence[Contingency]:
        settings, grid = self.settings, self.grid
        if not self.takes_contingencies:
            return []
        if settings.contingencies == "faults":
            return cleared_faults(
                grid, (self.model or grid).units.source_impedance_pu, settings.fault
            )
        singles = outages(grid, settings.elements, (self.model or grid).units)
        return Pairs(singles) if settings.contingencies == "n-2" else singles
