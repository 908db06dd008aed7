"""What a study found in all: counts, probabilities, and the limits that they rest on."""

from collections import Counter
from dataclasses import dataclass, field

import orjson
from pydantic import AwareDatetime

from voltfold.grid_cases.stored import Stored
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.criteria import EnvelopePoint, Measures, VoltageLevel
from voltfold.models.grid.screening.monte_carlo import Probability
from voltfold.models.grid.screening.verdicts import BY_SWITCHING, VERDICTS, Verdict
from voltfold.models.grid.surrogate.trust import ASSUMED
from voltfold.service.studies.omissions import Omission, omission_notes, omissions
from voltfold.service.studies.searches import Found, RedispatchOut, TransferOut
from voltfold.service.studies.shards import ShardIndex
from voltfold.service.studies.study import Study
from voltfold.service.studies.study_modes import OperatingPointModes


class SnapshotVerdicts(Strict):
    name: str
    created: AwareDatetime
    verdicts: dict[Verdict, int]


class Summary(Stored):
    format_version: int = 2  # also of the rows, which `Results` migrates from 1
    model: str | None
    """The version that answered. Null if the grid's own devices were simulated."""
    grid: str
    snapshots: tuple[SnapshotVerdicts, ...] = ()
    """The stored ones that its rows start from, in the order of the scenarios."""
    latest_snapshot: str | None = None
    """The one that `@latest` stood for."""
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
    recovery_envelope: tuple[EnvelopePoint, ...] | None = None
    voltage_levels: tuple[VoltageLevel, ...] | None = None
    """With the limits that applied at each, like `limits` for all other buses."""
    measures: Measures
    error_share: float
    """That of a mild scenario. Each row has its own."""
    notes: list[str]
    not_simulated: tuple[Omission, ...] = ()
    """Of the `contingency_list`."""
    modes: list[OperatingPointModes] | None = None
    transfer_limit_mw: float | None = None
    """On request, like `limiting_scenario`. `transfer` has the details."""
    limiting_scenario: int | None = None
    transfer: TransferOut | None = None
    redispatches: list[RedispatchOut] | None = None
    """On request. The best first."""


@dataclass
class Tally:
    study: Study
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    broken: Counter[str] = field(default_factory=Counter)
    by_snapshot: dict[str, Counter[Verdict]] = field(default_factory=dict)
    outside: int = 0
    simulated: int = 0
    # What each insecure draw breaks, if it is also unsure of something: it may then break more.
    also_unsure: Counter[frozenset[str]] = field(default_factory=Counter)

    def add(self, index: ShardIndex, rows: bytes) -> None:
        verdicts = [VERDICTS[place] for place in index.verdicts]
        self.verdicts.update(verdicts)
        self.broken.update(index.broken)
        for snapshot, counts in index.by_snapshot.items():
            self.by_snapshot.setdefault(snapshot, Counter()).update(counts)
        self.outside += index.outside
        self.simulated += index.simulated
        if self.study.settings.monte_carlo:
            lines = zip(verdicts, rows.splitlines(), strict=True)
            for row in (orjson.loads(line) for verdict, line in lines if verdict == "insecure"):
                if len(row["reasons"]) > len(row["broken"]):  # one for each cause comes first
                    self.also_unsure[frozenset(row["broken"])] += 1

    def summary(self, found: Found) -> Summary:
        study, screener = self.study, self.study.screener
        drawn = study.settings.monte_carlo is not None
        causes = sorted({*screener.limits.bounded, *self.broken})
        left_out = omissions(study)
        return Summary(
            model=study.version,
            grid=study.card.grid if study.card else study.grid.name,
            snapshots=tuple(
                SnapshotVerdicts(
                    name=name,
                    created=study.snapshots.store.summary(study.grid.name, name).created,
                    verdicts={verdict: counts[verdict] for verdict in VERDICTS},
                )
                for name, counts in self.by_snapshot.items()
            ),
            latest_snapshot=study.latest_snapshot,
            scenarios=self.verdicts.total(),
            verdicts={verdict: self.verdicts[verdict] for verdict in VERDICTS},
            broken=dict(sorted(self.broken.items())),
            outside=self.outside,
            simulated=self.simulated,
            probability_insecure=self._chance(self.verdicts["insecure"], 0) if drawn else None,
            probability_by_cause={c: self._chance_of(c) for c in causes} if drawn else None,
            t_end_s=screener.t_end_s,
            limits=screener.limits.given,
            recovery_envelope=screener.limits.recovery_envelope,
            voltage_levels=screener.limits.voltage_levels,
            measures=screener.measures,
            error_share=screener.mild_error_share,
            notes=omission_notes(study, left_out) + _notes(study) + _search_notes(found, self),
            not_simulated=tuple(left_out),
            modes=found.modes,
            transfer_limit_mw=found.transfer.secure_mw if found.transfer else None,
            limiting_scenario=found.transfer.scenario if found.transfer else None,
            transfer=found.transfer,
            redispatches=found.redispatches,
        )

    def _chance_of(self, cause: str) -> Probability:
        also_unsure = sum(
            count for broken, count in self.also_unsure.items() if cause not in broken
        )
        return self._chance(self.broken[cause], also_unsure)

    def _chance(self, certain: int, also_unsure: int) -> Probability:
        possible = certain + also_unsure + self.verdicts["unsure"]
        return Probability.of(certain, possible, self.verdicts.total())


def _search_notes(found: Found, tally: Tally) -> list[str]:
    notes = [found.transfer.in_words()] if found.transfer else []
    if found.transfer and found.transfer.secure_mw and tally.verdicts["unsure"]:
        notes.append(
            "The search asked each of the model's fits about the scenarios that the table leaves"
            " unsure, and all found them secure."
        )
    if found.redispatches != []:
        return notes
    if tally.verdicts["secure"]:
        return [*notes, "The scenario is secure, and needs no redispatch."]
    if BY_SWITCHING.intersection(tally.broken):
        return [*notes, "No redispatch helps where the grid splits or load is cut off."]
    return [*notes, "No redispatch between two sources was found to help."]


def _notes(study: Study) -> list[str]:
    card, t_end_s, notes = study.card, study.screener.t_end_s, []
    is_assumed = (card or study.grid).dynamics_assumed
    if is_assumed and study.settings.accept_assumed:
        notes.append("Some sources' dynamics are assumed defaults, and the verdicts rest on them.")
    elif is_assumed:
        notes.append(f"No scenario is called secure. {ASSUMED}")
    limits = study.screener.limits
    if any(p.vm_pu < (limits.vm_min_pu or 0) for p in limits.recovery_envelope or ()):
        notes.append(
            f"The limit vm_min_pu of {limits.vm_min_pu:g} pu is stricter than part of the recovery"
            " envelope. Set it to null to judge by the envelope alone."
        )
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
