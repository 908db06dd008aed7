"""A study as users ask for it, and the numbered scenarios that this stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenario import Scenario
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.timeline import build_timelines
from voltfold.models.grid.card import ModelCard
from voltfold.models.grid.screening.contingencies import (
    Contingency,
    Elements,
    FaultSettings,
    Pairs,
    cleared_faults,
    outages,
)
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.margins import model_error_share
from voltfold.models.grid.screening.monte_carlo import BLOCK, MonteCarlo, draw_block
from voltfold.models.grid.screening.screener import Screener, renumbered
from voltfold.models.grid.surrogate import Surrogate
from voltfold.service.array_forms import Many, Matrices
from voltfold.service.at_most import AtMost
from voltfold.service.limits import limits
from voltfold.service.schemas import ScenarioIn
from voltfold.service.store.models import ModelStore, ModelVersion

USUAL_HORIZON_S = 10.0
Horizon = Annotated[float, Field(ge=0.01), AtMost(lambda limits: limits.study_horizon_s)]
Named = tuple[str, Scenario]


class NamedScenario(ScenarioIn):
    name: Annotated[str, Field(max_length=200)] | None = None


class StudySettings(Strict):
    model: str
    """`name`, `name@3` or `name@alias`, as it stands when the job first starts."""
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
    """By default 10, or the horizon that the model was validated on if that is shorter."""
    limits: Limits | None = None
    """By default 0.8 to 1.2 pu, recovery within 2 s, 1 Hz either way, and 2 Hz/s."""
    measures: Measures = Measures()
    critical_clearing: bool = False
    """Also find how long each fault may last. This takes about 15 times as long."""
    simulate_unsure: bool = False
    """Let the physical simulator judge what is unsure, or outside what the model knows."""


@dataclass(frozen=True, eq=False)
class Study:
    settings: StudySettings
    version: ModelVersion
    model: Surrogate
    card: ModelCard

    @classmethod
    def of(cls, settings: StudySettings, models: ModelStore, reference: str) -> "Study":
        version = models.resolve(reference)
        return cls(settings, version, models.load(version), models.card(version))

    @cached_property
    def screener(self) -> Screener:
        settings, validation = self.settings, self.card.validation
        return Screener(
            self.model,
            model_error_share(validation),
            Limits.usual(self.model.grid) if settings.limits is None else settings.limits,
            settings.measures,
            settings.t_end_s or min(USUAL_HORIZON_S, validation.horizon_s),
            settings.simulate_unsure,
        )

    @property
    def size(self) -> int:
        if self.settings.monte_carlo:
            return self.settings.monte_carlo.count
        return len(self.settings.scenarios or self._contingencies)

    def scenarios(self, numbers: range) -> list[Named]:
        """The same for a number wherever, and in whatever company, it is asked for."""
        if settings := self.settings.monte_carlo:
            blocks = range(numbers.start // BLOCK, (numbers.stop - 1) // BLOCK + 1)
            grid, among = self.model.grid, self._contingencies
            drawn = [each for block in blocks for each in draw_block(grid, settings, among, block)]
            return drawn[numbers.start % BLOCK :][: len(numbers)]
        if listed := self.settings.scenarios:
            matrices = Matrices()
            return [self._listed(listed[number], number, matrices) for number in numbers]
        chosen = (self._contingencies[number] for number in numbers)
        return [(name, Scenario(events=events)) for name, events in chosen]

    def check(self) -> None:
        self._check_fields()
        self._check_size()
        listed = bool(self.settings.scenarios)
        scenarios = [each for _, each in self.scenarios(range(self.size if listed else 1))]
        if self.model.architecture == "dense" and any(each.events for each in scenarios):
            raise InputError(
                "model",
                f"{self.version} is a dense model, which knows no events. Use a bus-local one, or"
                " study perturbed starts with monte_carlo.",
            )
        try:
            build_timelines(self.model.grid, scenarios, self.screener.t_end_s)
            self._check_starts(scenarios)
        except InputError as error:
            if listed or self.settings.monte_carlo is None:
                raise
            raise InputError(
                "monte_carlo", f"{error.field.split('.', 1)[1]}: {error.problem}"
            ) from None

    def _check_fields(self) -> None:
        settings, given = self.settings, self.settings.model_fields_set
        faults = settings.contingencies == "faults"
        if "scenarios" in given and not settings.scenarios:
            raise InputError("scenarios", "is empty; list some, or leave it out for an n-1 study.")
        if settings.scenarios and (settings.contingencies or settings.monte_carlo):
            raise InputError(
                "scenarios",
                "cannot go with contingencies or monte_carlo; make it a study of its own.",
            )
        if settings.fault != FaultSettings() and not faults:
            raise InputError("fault", 'applies only with "contingencies": "faults".')
        if settings.elements != "all" and (faults or not self._takes_contingencies):
            raise InputError("elements", "applies only to n-1 and n-2; leave it out.")
        if faults and settings.fault.duration_s >= self.screener.t_end_s:
            field = "fault.duration_s" if "fault" in given else "t_end_s"
            raise InputError(field, "the fault must clear before the run ends; raise t_end_s.")
        if settings.critical_clearing and not (faults or settings.scenarios):
            raise InputError(
                "critical_clearing",
                'needs faults: use "contingencies": "faults", or list your own.',
            )
        if settings.simulate_unsure and self.card.dataset is not None:
            raise InputError(
                "simulate_unsure",
                f"{self.version} learned from the recordings {self.card.dataset!r}, so the grid's"
                " simulator is not its truth. Leave this out, and run the unsure scenarios in the"
                " tool that made the recordings.",
            )

    def _check_size(self) -> None:
        if self._takes_contingencies and not self._contingencies:
            raise InputError("contingencies", "this grid has too few such elements; pick others.")
        field = "contingencies" if self._takes_contingencies else "scenarios"
        limits().study_scenarios.check(
            self.size, "monte_carlo.count" if self.settings.monte_carlo else field
        )

    def _check_starts(self, scenarios: list[Scenario]) -> None:
        """Only a rollout finds what is wrong with these. Histories take too long to read here."""
        own = [
            number
            for number, each in enumerate(scenarios)
            if not each.history and (each.parameters or each.voltages is not None)
        ]
        for first in range(0, len(own), BLOCK):
            some = own[first : first + BLOCK]
            try:
                self.model.roll_out([replace(scenarios[k], events=()) for k in some], np.zeros(1))
            except InputError as error:
                raise renumbered(error, some) from None

    def _listed(self, given: NamedScenario, number: int, matrices: Matrices) -> Named:
        try:
            scenario = given.on(self.model.grid, "keep_sources", matrices)
        except InputError as error:
            raise error.within(f"scenarios[{number}]") from None
        return given.name or f"Scenario {number}", scenario

    @property
    def _takes_contingencies(self) -> bool:
        settings = self.settings
        return bool(settings.contingencies) or not (settings.scenarios or settings.monte_carlo)

    @cached_property
    def _contingencies(self) -> Sequence[Contingency]:
        settings, grid = self.settings, self.model.grid
        if not self._takes_contingencies:
            return []
        if settings.contingencies == "faults":
            return cleared_faults(grid, self.model.engine().impedance_pu, settings.fault)
        singles = outages(grid, settings.elements)
        return Pairs(singles) if settings.contingencies == "n-2" else singles
