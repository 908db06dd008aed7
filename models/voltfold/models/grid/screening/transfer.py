"""The transfer limit: how much generation may shift before some scenario is no longer secure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import UnitKey
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.names import with_names
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import Timeline, build_timelines
from voltfold.grid_cases.snapshots.differences import dispatch_name
from voltfold.grid_cases.snapshots.dispatch import units_named
from voltfold.grid_cases.snapshots.shifts import Shift, output_mw, rating_mva, running_units
from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.screening.boundary import (
    Tried,
    first_insecure,
    last_secure,
    next_try,
)
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.screening.verdicts import Finding, Verdict
from voltfold.models.progress import NO_PROGRESS, Progress

COARSE_STEPS, USUAL_TRIALS = 16, 30
# A loss of synchronism comes so abruptly that a margin on the angles is none on the shift. So every
# fit must also stand a shift that is this much larger, and by a share of any generation that the
# scenario loses: which units make that up is what short runs determine least.
LARGER, LOST_SHARE = 1.015, 0.01
_FITS_DIFFER = "It is too close to call: not all of the model's fits find it secure with a margin."


Group = Annotated[tuple[str, ...], Field(min_length=1, max_length=10_000)]
Cause = Literal["insecure", "unsure", "rating", "power_flow", "max_mw"]


class Transfer(Strict):
    """Each group shares the shift by rating. The swing bus also makes up the change of losses."""

    model_config = ConfigDict(serialize_by_alias=True)

    raised: Group = Field(alias="from")
    """The buses, or units as `BUS:ID`, that raise their output. Or one infinite bus."""
    lowered: Group = Field(alias="to")
    """Those that lower it."""
    max_mw: Annotated[float, Field(ge=1e-3, le=1e7)] | None = None
    """The largest shift to try. By default, as far as the units go."""

    def on(self, grid: Grid) -> Shift:
        try:
            raised, lowered = _group(grid, self.raised, "from"), _group(grid, self.lowered, "to")
            for unit in set(raised).intersection(lowered):
                raise InputError("to", f'unit {dispatch_name(grid, unit)} is also in "from".')
            if not raised and not lowered:
                raise InputError("to", "one of the groups must have units.")
            return Shift.between(grid, raised, lowered)
        except InputError as error:
            raise error.within("transfer") from None


def _group(grid: Grid, names: Sequence[str], field: str) -> list[UnitKey]:
    if any(grid.bus_rows.get(name) in grid.slack_rows for name in names):
        if len(names) > 1:
            raise InputError(field, "an infinite bus has no rating to share by; give it alone.")
        return []
    named = dict.fromkeys(unit for name in names for unit in units_named(grid, name, field))
    if not (running := [(k, id) for k, id in named if id not in grid.sources[k].units_out]):
        raise InputError(field, "none of these units is in service.")
    return running


class Trial(NamedTuple):
    """Of one shift. Unless it is secure, the worst scenario there, and why."""

    verdict: Verdict
    cause: Cause = "max_mw"
    scenario: int | None = None
    reasons: Sequence[str] = ()


class TransferLimit(NamedTuple):
    secure_mw: float  # it and all smaller shifts that were tried were secure; 0 if none was
    insecure_mw: float | None  # the smallest that was insecure
    next_trial: Trial  # above `secure_mw`
    trials: dict[float, Trial]  # by shift, rising


def transfer_limit(
    screener: Screener,
    scenarios: Sequence[Scenario],
    transfer: Transfer,
    progress: Progress = NO_PROGRESS,
) -> TransferLimit:
    """Each scenario's own operating point is shifted."""
    grids = dict.fromkeys(scenario.snapshot or screener.grid for scenario in scenarios)
    shifts = [transfer.on(grid) for grid in grids]
    # No group goes further than from taking in its rating to giving it.
    most_mw = transfer.max_mw or 2 * sum(rating_mva(shifts[0].grid, u) for u in shifts[0].shares)
    ticks_per_mw = max(10, 10 ** (3 - math.floor(math.log10(most_mw))))
    search = _Search(screener.for_a_search, scenarios, shifts, ticks_per_mw)
    top = search.furthest(math.floor(round(most_mw * ticks_per_mw, 6)))
    coarse = [top * step // COARSE_STEPS for step in range(COARSE_STEPS + 1)]
    while (ticks := next_try(search.tried, coarse)) is not None:
        done = min(len(search.trials) / USUAL_TRIALS, 1)
        progress.report(done, "searching for the transfer limit")
        search.trials[ticks] = search.trial(ticks)
    (secure, past), insecure = last_secure(search.tried), first_insecure(search.tried)[1]
    return TransferLimit(
        secure / ticks_per_mw,
        None if insecure is None else insecure / ticks_per_mw,
        Trial("secure") if past is None else search.trials[past],
        {ticks / ticks_per_mw: trial for ticks, trial in sorted(search.trials.items())},
    )


@dataclass(eq=False)
class _Search:
    screener: Screener
    scenarios: Sequence[Scenario]
    shifts: list[Shift]
    ticks_per_mw: int
    trials: dict[int, Trial] = field(default_factory=dict)

    @property
    def tried(self) -> Tried:
        return {ticks: trial.verdict for ticks, trial in self.trials.items()}

    def furthest(self, most: int) -> int:
        """That the units and the power flow allow. What stops it there becomes a trial."""
        possible: Tried = {0: "secure"}
        stop = None
        while (ticks := next_try(possible, [most])) is not None:
            found = self._shifted(ticks)
            possible[ticks] = "insecure" if isinstance(found, Trial) else "secure"
            stop = (ticks, found) if isinstance(found, Trial) else stop
        self.trials.update([stop] if stop else [])
        return last_secure(possible)[0]

    def trial(self, ticks: int) -> Trial:
        if isinstance(grids := self._shifted(ticks), Trial):
            return grids
        # If one that failed at another shift fails here too, the others need not run.
        suspects = {each.scenario for each in self.trials.values() if each.scenario is not None}
        findings: dict[int, Finding] = {}
        for numbers in (suspects, set(range(len(self.scenarios))) - suspects):
            if numbers and not any(each.verdict == "insecure" for each in findings.values()):
                findings |= self._findings(self._at(sorted(numbers), grids), ticks)
        number, worst = min(findings.items(), key=lambda item: (item[1].rank, item[0]))
        if worst.verdict == "secure":
            return Trial("secure")
        return Trial(worst.verdict, worst.verdict, number, worst.reasons)

    def _findings(self, scenarios: dict[int, Scenario], ticks: int) -> dict[int, Finding]:
        screener = self.screener
        findings = dict(zip(scenarios, screener.screen(list(scenarios.values())), strict=True))
        unsure = [k for k, f in findings.items() if f.verdict == "unsure" and f.has_estimate]
        agreed = screener.agreed_by_every_fit({k: scenarios[k] for k in unsure})
        secure = [k for k, each in agreed.items() if each.verdict == "secure"]
        findings |= {k: each for k, each in agreed.items() if each.verdict == "insecure"}
        beyond = self.at_larger_shifts({k: scenarios[k] for k in secure}, ticks)
        stood = screener.agreed_by_every_fit(beyond, with_margin=False)
        findings |= {k: agreed[k] for k, each in stood.items() if each.verdict == "secure"}
        for k in unsure if ticks and screener.model and len(screener.model.ensemble) else ():
            if findings[k].verdict == "unsure":
                # Outside, they only speak of the error estimate that the fits have replaced.
                kept = findings[k].unsure_reasons * findings[k].inside
                findings[k].unsure_reasons = [_FITS_DIFFER, *kept]
        return findings

    def at_larger_shifts(self, scenarios: dict[int, Scenario], ticks: int) -> dict[int, Scenario]:
        """Those for which there is one. `scenarios` are at `ticks`."""
        screener, groups, found = self.screener, defaultdict(list), dict[int, Scenario]()
        timelines = build_timelines(screener.grid, list(scenarios.values()), screener.t_end_s)
        for k, timeline in zip(scenarios, timelines, strict=True):
            groups[LARGER * ticks + LOST_SHARE * _lost_mw(timeline) * self.ticks_per_mw].append(k)
        for larger, numbers in groups.items():
            if isinstance(grids := self._shifted(larger, any_output=True), dict):
                found |= self._at(numbers, grids)
        return found

    def _at(self, numbers: list[int], grids: dict[Grid, Grid]) -> dict[int, Scenario]:
        own = {k: self.scenarios[k] for k in numbers}
        if not grids:
            return own
        return {
            k: replace(s, snapshot=grids[s.snapshot or self.screener.grid]) for k, s in own.items()
        }

    def _shifted(self, ticks: float, *, any_output: bool = False) -> dict[Grid, Grid] | Trial:
        """By the operating point that each is of. A shift that cannot be had is not secure."""
        grids = {}
        for shift in self.shifts if ticks else ():
            try:
                grids[shift.grid] = shifted = shift.of(ticks / self.ticks_per_mw)
            except InputError:
                return Trial("unsure", "power_flow", None, ["The power flow has no solution."])
            if not any_output and (beyond := shift.beyond_range(shifted)):
                return Trial("unsure", "rating", None, [with_names(shifted, beyond)])
        return grids


def _lost_mw(timeline: Timeline) -> float:
    grid, state = timeline.grid, timeline.networks[-1].state
    units = state.tripped_units.union(*(running_units(grid, k) for k in state.tripped))
    return sum(
        abs(output_mw(grid, (k, id))) for k, id in units if id not in grid.sources[k].units_out
    )
