"""The critical clearing time: how long a scenario's fault may last before it is insecure."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from voltfold.grid_cases.scenarios.events import TIME_DECIMALS, Event, Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.screening.verdicts import Verdict

TICK_S = 0.005  # the resolution; scenarios that try the same duration then share a batch
# Scanned upwards before the bisection, as a longer fault may clear at a kinder point of the swing.
COARSE_TICKS = (1, 8, 16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 200)
LONGER = 1.03  # than an unsure duration: what every fit must stand for it to count as secure

Tried = dict[int, Verdict]  # by duration in ticks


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

    while wanted := {k: ticks for k in spans if (ticks := _next_try(tried[k], coarse[k]))}:
        findings = dict(
            zip(wanted, screener.screen([trial(k, wanted[k]) for k in wanted]), strict=True)
        )
        # Close to the limit, fits soon swing out of phase. That makes the error estimate large, but
        # leaves the peaks alike, so here the fits are asked directly.
        unsure = [
            k for k, each in findings.items() if each.verdict == "unsure" and each.has_estimate
        ]
        agreed = screener.secure_in_every_fit({k: trial(k, LONGER * wanted[k]) for k in unsure})
        for k, finding in findings.items():
            tried[k][wanted[k]] = "secure" if k in agreed else finding.verdict
    return [_bounds(tried[k]) if tried.get(k) else None for k in range(len(scenarios))]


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


def _not_secure(verdict: Verdict) -> bool:
    return verdict != "secure"


def _insecure(verdict: Verdict) -> bool:
    return verdict == "insecure"


def _edge(tried: Tried, is_past: Callable[[Verdict], bool]) -> tuple[int, int | None]:
    """The first duration that is past an edge, and before it the one that was tried last."""
    past = min((ticks for ticks, verdict in tried.items() if is_past(verdict)), default=None)
    return max((t for t in tried if past is None or t < past), default=0), past


def _next_try(tried: Tried, coarse: list[int]) -> int | None:
    if "insecure" not in tried.values() and (untried := [t for t in coarse if t not in tried]):
        return untried[0]
    for is_past in (_not_secure, _insecure):
        before, past = _edge(tried, is_past)
        if past is not None and past - before > 1:
            return (before + past) // 2
    return None


def _bounds(tried: Tried) -> Clearing:
    secure, insecure = _edge(tried, _not_secure)[0], _edge(tried, _insecure)[1]
    return Clearing(round(secure * TICK_S, 3), insecure and round(insecure * TICK_S, 3))
