"""The critical clearing time: how long a scenario's fault may last before it is insecure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Event, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.boundary import (
    Tried,
    first_insecure,
    last_secure,
    open_tries,
)
from voltfold.models.grid.screening.screener import Screener

TICK_S = 0.005  # the resolution; scenarios that try the same duration then share a batch
COARSE_TICKS = (1, 8, 16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 200)
LONGER = 1.03  # than an unsure duration: what every fit must stand for it to count as secure


class Clearing(NamedTuple):
    """Durations of the fault. The critical one lies between them."""

    secure_s: float  # it was secure at this and all shorter ones that were tried; 0 if at none
    insecure_s: float | None  # None if none that was tried was insecure


def critical_clearing(screener: Screener, scenarios: Sequence[Scenario]) -> list[Clearing | None]:
    """None for a scenario without a fault, or whose faults do not start and end together."""
    spans = {k: span for k, scenario in enumerate(scenarios) if (span := _fault_span(scenario))}
    tried: dict[int, Tried] = {k: {} for k in spans}
    # Half of what is left of the run must remain to show what follows.
    coarse = {
        k: [ticks for ticks in COARSE_TICKS if ticks * TICK_S <= (screener.t_end_s - at_s) / 2]
        for k, (at_s, _) in spans.items()
    }

    def trial(k: int, ticks: float) -> Scenario:
        return _lasting(scenarios[k], spans[k], ticks * TICK_S, screener.t_end_s)

    screener = screener.for_a_search
    while wanted := _widest({k: open_tries(tried[k], coarse[k]) for k in spans}):
        findings, longer = screener.screen([trial(*each) for each in wanted]), {}
        for place, ((k, ticks), finding) in enumerate(zip(wanted, findings, strict=True)):
            tried[k][ticks] = finding.verdict
            if finding.verdict == "unsure" and finding.has_estimate:
                longer[place] = trial(k, LONGER * ticks)
        for place, finding in screener.agreed_by_every_fit(longer).items():
            k, ticks = wanted[place]
            if finding.verdict == "secure":
                tried[k][ticks] = "secure"
    return [_bounds(tried[k]) if tried.get(k) else None for k in range(len(scenarios))]


def _widest(tries: dict[int, dict[int, float]]) -> list[tuple[int, int]]:
    """Scenarios and durations. The others wait, so that all which try a duration do so at once."""
    widest = max((width for own in tries.values() for width in own.values()), default=0)
    return [(k, t) for k, own in tries.items() for t, width in own.items() if width == widest]


def _fault_span(scenario: Scenario) -> tuple[float, float] | None:
    spans = {(e.at_s, e.clear_s) for e in scenario.events if isinstance(e, Fault)}
    if len(spans) != 1:
        return None
    at_s, clear_s = span = spans.pop()
    return None if any(at_s < event.at_s < clear_s for event in scenario.events) else span


def _lasting(
    scenario: Scenario, span: tuple[float, float], duration_s: float, t_end_s: float
) -> Scenario:
    """What happens at the clearing or later, such as a trip and a reclosing, moves along."""
    at_s, clear_s = span

    def moved(event: Event) -> Event:
        if isinstance(event, Fault):
            return event.model_copy(update={"clear_s": round(at_s + duration_s, TIME_DECIMALS)})
        if event.at_s < clear_s:
            return event
        later_s = round(at_s + duration_s + (event.at_s - clear_s), TIME_DECIMALS)
        return event.model_copy(update={"at_s": min(later_s, t_end_s)})

    return replace(scenario, events=tuple(map(moved, scenario.events)))


def _bounds(tried: Tried) -> Clearing:
    secure, insecure = last_secure(tried)[0], first_insecure(tried)[1]
    return Clearing(round(secure * TICK_S, 3), insecure and round(insecure * TICK_S, 3))
