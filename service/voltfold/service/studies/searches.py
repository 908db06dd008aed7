"""What a study searches for beyond its table: modes, a transfer limit, and redispatches."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import bus_name
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.snapshots.differences import dispatch_between
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.redispatch import Redispatch, best_redispatches
from voltfold.models.grid.screening.transfer import Cause, Transfer, transfer_limit
from voltfold.models.grid.screening.verdicts import Verdict
from voltfold.models.progress import Progress
from voltfold.service.limits import limits
from voltfold.service.studies.study import Named, Study
from voltfold.service.studies.study_modes import OperatingPointModes, study_modes


class TransferTrial(Strict):
    shift_mw: float
    verdict: Verdict
    scenario: int | None
    """The worst there, unless all are secure or the shift cannot be had."""


class TransferOut(Strict):
    secure_mw: float
    """It and every smaller shift that was tried is secure. It is also 0 if none is."""
    insecure_mw: float | None
    """The smallest shift that was insecure. Those between the two were unsure."""
    limited_by: Cause
    scenario: int | None
    """The one that is not secure just above `secure_mw`, like its `name` and `snapshot`."""
    name: str | None
    snapshot: str | None
    reasons: list[str]
    dispatch: dict[str, Any] | None
    """At the limit, for the snapshot of that scenario, or else of the first."""
    trials: list[TransferTrial]

    def in_words(self) -> str:
        if self.trials[0].verdict != "secure":
            start = "No transfer is secure, not even that of the base case."
        elif self.limited_by == "max_mw":
            return f"Every scenario is secure up to {self.secure_mw:g} MW, the most that was tried."
        else:
            start = f"The transfer limit is {self.secure_mw:g} MW."
        culprit = [f"{self.name} is {self.limited_by}{' beyond it' * bool(self.secure_mw)}."]
        return " ".join([start, *culprit * (self.name is not None), *self.reasons[:1]])


class RedispatchOut(Strict):
    raised: str
    """The bus of the source that raises its output by `shift_mw`."""
    raised_name: str | None
    lowered: str
    lowered_name: str | None
    shift_mw: float
    verdict: Verdict
    """After it, like `severity`, `broken` and `reasons`."""
    severity: float | None
    broken: list[str]
    reasons: list[str]
    snapshot: str | None
    dispatch: dict[str, Any]
    """With `snapshot`, the operating point after it. It includes any dispatch of the study."""

    def in_words(self) -> str:
        severity = "" if self.severity is None else f", severity {self.severity:.2f}"
        return (
            f"Raise bus {self.raised} and lower bus {self.lowered} by {self.shift_mw:g} MW:"
            f" {self.verdict}{severity}."
        )


class Found(NamedTuple):
    transfer: TransferOut | None = None
    redispatches: list[RedispatchOut] | None = None
    modes: list[OperatingPointModes] | None = None


def check_searches(study: Study, scenarios: Sequence[Scenario]) -> None:
    """`scenarios` are all that are listed, or else one."""
    settings = study.settings
    if not (settings.transfer or settings.redispatch):
        return
    field = "transfer" if settings.transfer else "redispatch"
    if settings.redispatch and study.size != 1:
        raise InputError(
            "redispatch",
            "is for a study of one scenario. List only that one, or ask for a finished study's row"
            " by POST /v1/jobs/ID/scenarios/NUMBER/redispatches.",
        )
    limits().listed_scenarios.check(study.size, field, "search with fewer contingencies")
    if any(each.voltages is not None or each.history for each in scenarios):
        raise InputError(
            field,
            "needs scenarios that start at rest, since disturbed voltages would mean something"
            " else at another dispatch. Disturb them by events.",
        )
    for grid in dict.fromkeys(each.snapshot or study.grid for each in scenarios):
        if grid.given_admittance is not None:
            raise InputError(
                field,
                'needs a power flow, which a matrix with "start": "steady" rules out. Store the'
                " case file as a snapshot.",
            )
        if settings.transfer:
            settings.transfer.on(grid)


def search(study: Study, progress: Progress) -> Found:
    settings = study.settings
    found = Found(modes=study_modes(study, progress.part(0, 0 if settings.transfer else 1)))
    if not (settings.transfer or settings.redispatch):
        return found
    named = study.scenarios(range(study.size))
    if settings.transfer:
        found = found._replace(transfer=_transfer(study, named, settings.transfer, progress))
    if settings.redispatch:
        progress.report(float(bool(settings.transfer)), "trying redispatches")
        best = best_redispatches(study.screener, named[0].scenario, settings.redispatch)
        found = found._replace(redispatches=[_redispatch(study, named[0], each) for each in best])
    return found


def _transfer(
    study: Study, named: list[Named], transfer: Transfer, progress: Progress
) -> TransferOut:
    limit = transfer_limit(study.screener, [each.scenario for each in named], transfer, progress)
    _, cause, number, reasons = limit.next_trial
    name, snapshot, scenario = named[number or 0]
    shifted = transfer.on(scenario.snapshot or study.grid).of(limit.secure_mw)
    return TransferOut(
        secure_mw=limit.secure_mw,
        insecure_mw=limit.insecure_mw,
        limited_by=cause,
        scenario=number,
        name=None if number is None else name,
        snapshot=snapshot,
        reasons=list(reasons),
        dispatch=_dispatch(study, snapshot, shifted) if limit.secure_mw else None,
        trials=[
            TransferTrial(shift_mw=shift_mw, verdict=trial.verdict, scenario=trial.scenario)
            for shift_mw, trial in limit.trials.items()
        ],
    )


def _redispatch(study: Study, named: Named, found: Redispatch) -> RedispatchOut:
    finding, sources = found.finding, study.grid.sources
    return RedispatchOut(
        raised=sources[found.raised].bus,
        raised_name=bus_name(study.grid, sources[found.raised].bus),
        lowered=sources[found.lowered].bus,
        lowered_name=bus_name(study.grid, sources[found.lowered].bus),
        shift_mw=found.shift_mw,
        verdict=finding.verdict,
        severity=finding.severity if math.isfinite(finding.severity) else None,
        broken=finding.broken,
        reasons=finding.reasons,
        snapshot=named.snapshot,
        dispatch=_dispatch(study, named.snapshot, found.snapshot),
    )


def _dispatch(study: Study, snapshot: str | None, moved: Grid) -> dict[str, Any]:
    return dispatch_between(study.stored(snapshot), moved).model_dump(exclude_unset=True)
