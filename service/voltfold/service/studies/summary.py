"""What a study found in all: counts, probabilities, and the limits that they rest on."""

from collections import Counter
from dataclasses import dataclass, field

import orjson

from voltfold.grid_cases.stored import Stored
from voltfold.models.grid.screening.criteria import Measures
from voltfold.models.grid.screening.monte_carlo import Probability
from voltfold.models.grid.screening.verdicts import VERDICTS, Verdict
from voltfold.models.grid.surrogate.trust import ASSUMED
from voltfold.service.studies.shards import ShardIndex
from voltfold.service.studies.study import Study


class Summary(Stored):
    format_version: int = 2  # also of the rows, which `Results` migrates from 1
    model: str | None
    """The version that answered. Null if the grid's own devices were simulated."""
    grid: str
    scenarios: int
    verdicts: dict[Verdict, int]
    broken: dict[str, int]
    """How many scenarios are insecure for each cause."""
    outside: int
    """How many rows rest on a rollout outside what the model was validated on."""
    simulated: int
    """How many the physical simulator judged."""
    probability_insecure: Probability | None
    """Of a Monte Carlo study, like `probability_by_cause`."""
    probability_by_cause: dict[str, Probability] | None
    t_end_s: float
    limits: dict[str, float]
    measures: Measures
    error_share: float
    """That of a mild scenario. Each row has its own."""
    notes: list[str]


@dataclass
class Tally:
    study: Study
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    broken: Counter[str] = field(default_factory=Counter)
    outside: int = 0
    simulated: int = 0
    # What each insecure draw breaks, if it is also unsure of something: it may then break more.
    also_unsure: Counter[frozenset[str]] = field(default_factory=Counter)

    def add(self, index: ShardIndex, rows: bytes) -> None:
        verdicts = [VERDICTS[place] for place in index.verdicts]
        self.verdicts.update(verdicts)
        self.broken.update(index.broken)
        self.outside += index.outside
        self.simulated += index.simulated
        if self.study.settings.monte_carlo:
            lines = zip(verdicts, rows.splitlines(), strict=True)
            for row in (orjson.loads(line) for verdict, line in lines if verdict == "insecure"):
                if len(row["reasons"]) > len(row["broken"]):  # one for each cause comes first
                    self.also_unsure[frozenset(row["broken"])] += 1

    def summary(self) -> Summary:
        study, screener = self.study, self.study.screener
        drawn = study.settings.monte_carlo is not None
        causes = sorted({*screener.limits.given, *self.broken})
        return Summary(
            model=study.version,
            grid=study.card.grid if study.card else study.grid.name,
            scenarios=self.verdicts.total(),
            verdicts={verdict: self.verdicts[verdict] for verdict in VERDICTS},
            broken=dict(sorted(self.broken.items())),
            outside=self.outside,
            simulated=self.simulated,
            probability_insecure=self._chance(self.verdicts["insecure"], 0) if drawn else None,
            probability_by_cause={c: self._chance_of(c) for c in causes} if drawn else None,
            t_end_s=screener.t_end_s,
            limits=screener.limits.given,
            measures=screener.measures,
            error_share=screener.mild_error_share,
            notes=_notes(study),
        )

    def _chance_of(self, cause: str) -> Probability:
        also_unsure = sum(
            count for broken, count in self.also_unsure.items() if cause not in broken
        )
        return self._chance(self.broken[cause], also_unsure)

    def _chance(self, certain: int, also_unsure: int) -> Probability:
        possible = certain + also_unsure + self.verdicts["unsure"]
        return Probability.of(certain, possible, self.verdicts.total())


def _notes(study: Study) -> list[str]:
    card, t_end_s, notes = study.card, study.screener.t_end_s, []
    is_assumed = (card or study.grid).dynamics_assumed
    if is_assumed and study.settings.accept_assumed:
        notes.append("Some sources' dynamics are assumed defaults, and the verdicts rest on them.")
    elif is_assumed:
        notes.append(f"No scenario is called secure. {ASSUMED}")
    if card and t_end_s > card.validation.horizon_s:
        notes.append(
            f"The model was validated up to {card.validation.horizon_s:g} s only, so it calls"
            " nothing secure on this longer run."
        )
    elif card and t_end_s > study.validated_s:
        notes.append(
            f"The model was validated for {card.validation.disturbed_s:.3g} s after a disturbance"
            " only, so it calls nothing secure that runs on for longer."
        )
    return notes
