"""From metrics to verdicts. Whatever is uncertain is not secure."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np

from voltfold.grid_cases.network.plants import idle_auxiliaries
from voltfold.grid_cases.scenarios.events import Fault
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import Timeline
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.screening.criteria import (
    KINDS,
    POLE_SLIP_DEGREE,
    POSSIBLE_SLIP_DEGREE,
    Limits,
)
from voltfold.models.grid.screening.metrics.supplies import Supplies
from voltfold.models.grid.screening.modes import Mode
from voltfold.models.grid.simulation.rollouts import Outcome, Status

Verdict = Literal["insecure", "unsure", "secure"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # the worst first
# What is insecure whatever the limits.
ISLANDED, LOST_LOAD, POLE_SLIP, COLLAPSE = "islanded", "lost_load", "pole_slip", "collapse"
BY_SWITCHING = frozenset({ISLANDED, LOST_LOAD})  # whatever the dynamics and the dispatch
LATEST_EVENT_SHARE = 0.9  # of the run


class Reading(NamedTuple):
    """One scenario's part of a `Metric`."""

    value: float
    low: float
    high: float
    bus: str
    at_s: float


@dataclass
class Finding:
    readings: dict[str, Reading]
    status: Status
    inside: bool
    simulated: bool
    error_share: float = 0.0  # see `margins`
    has_estimate: bool = False  # of its own error, however large
    lost_load_mw: float = 0.0
    broken: list[str] = field(default_factory=list)  # limits' names, and the four above
    breaches: list[str] = field(default_factory=list)  # the same in words
    unsure_reasons: list[str] = field(default_factory=list)
    # The share that is used up of the headroom from equilibrium to a limit; it may be infinite.
    severity: float = 0.0
    limits: dict[str, float] = field(default_factory=dict)  # that applied at its readings' places
    mode: Mode | None = None  # on request, the least damped after its events
    swing_degree: float = 0.0  # the most that two connected supplies turned apart
    lasts_s: float = math.inf  # until that came to half a turn, or the run failed

    @property
    def verdict(self) -> Verdict:
        return "insecure" if self.broken else "unsure" if self.unsure_reasons else "secure"

    @property
    def rank(self) -> tuple[int, float, float]:
        """The worst is the lowest."""
        return VERDICTS.index(self.verdict), -self.severity, self.lasts_s

    @property
    def reasons(self) -> list[str]:
        return self.breaches + self.unsure_reasons

    @property
    def needs_simulator(self) -> bool:
        """What follows from the switching alone is certain; what a model says outside is not."""
        return BY_SWITCHING.isdisjoint(self.broken) and (
            self.verdict == "unsure" or not self.inside
        )

    def fail(self, cause: str, words: str) -> None:
        self.broken.append(cause)
        self.breaches.append(words)
        self.severity = math.inf


def judge_switching(finding: Finding, timeline: Timeline) -> None:
    grid = timeline.grid
    if timeline.islanding is not None:
        finding.fail(ISLANDED, timeline.islanding.detail)
    for network in timeline.networks:
        if network.state.dead:
            vm_pu = np.abs(grid.operating_point)
            # Some cases state their loads as shunts.
            drawn_pu = (network.loads.consumption_pu(vm_pu) + grid.shunts_pu * vm_pu**2).real
            lost = (
                network.dead & (grid.operating_point != 0) & ~idle_auxiliaries(grid, network.dead)
            )
            rows = np.flatnonzero(lost & (drawn_pu > 0))
            if (lost_mw := float(drawn_pu[rows].sum() * grid.base_mva)) > finding.lost_load_mw:
                finding.lost_load_mw, buses = lost_mw, some_of([grid.bus_ids[row] for row in rows])
    if finding.lost_load_mw:
        finding.fail(LOST_LOAD, f"{finding.lost_load_mw:.4g} MW of load is lost at bus {buses}.")


def judge_joining(finding: Finding, supplies: Supplies, timeline: Timeline) -> None:
    """Angles are compared only within the islands of the operating point."""
    if len(supplies.islands) < 2:
        return
    for network in timeline.networks:
        labels = network.islands[supplies.rows]
        reached = [set(labels[members].tolist()) for members in supplies.islands]
        if len(set().union(*reached)) < sum(map(len, reached)):
            finding.unsure_reasons.append(
                "It joins islands, and a study does not measure whether those stay in step. Roll it"
                " out to see."
            )
            return


def judge_length(
    finding: Finding, scenario: Scenario, last_change_s: float, t_end_s: float
) -> None:
    if last_change_s > LATEST_EVENT_SHARE * t_end_s:
        finding.unsure_reasons.append("The run ends just after its last event; raise t_end_s.")
    if any(isinstance(event, Fault) and event.clear_s > t_end_s for event in scenario.events):
        finding.unsure_reasons.append("A fault is still on when the run ends; raise t_end_s.")


def judge_ending(finding: Finding, outcome: Outcome, *, ran: bool) -> None:
    """`ran` is false if the scenario itself is impossible, which says nothing about the grid."""
    if outcome.status not in ("ok", "islanded"):
        finding.lasts_s = min(finding.lasts_s, outcome.stopped_at_s or 0)
        words = f"The run stopped at {outcome.stopped_at_s:.3g} s. {outcome.detail}"
        if finding.simulated and ran:
            finding.fail(COLLAPSE, words)
        else:
            finding.unsure_reasons.append(words)
            finding.severity = math.inf


def judge_swing(finding: Finding, stopped_at_s: float | None) -> None:
    """`stopped_at_s` is when the engine stopped it for a pole slip, if it did."""
    if (swing_degree := finding.swing_degree) > POLE_SLIP_DEGREE:
        end = "" if stopped_at_s is None else f" The run was stopped at {stopped_at_s:.3g} s."
        words = "Synchronism is lost: sources turn apart by more than a full turn."
        finding.fail(POLE_SLIP, words + end)
    elif swing_degree > POSSIBLE_SLIP_DEGREE:
        finding.unsure_reasons.append(
            f"Sources turn apart by {swing_degree:.0f} degrees, and may slip."
        )


def judge_spread(finding: Finding, supplies: Supplies) -> None:
    """The usual sign of instability, on a grid whose angles do not span as much in equilibrium."""
    widest_degree = finding.readings["angle_spread_degree"].high
    slips = POLE_SLIP in finding.broken or any("may slip" in why for why in finding.unsure_reasons)
    if supplies.equilibrium_spread_degree < POSSIBLE_SLIP_DEGREE < widest_degree and not slips:
        finding.unsure_reasons.append(
            f"Sources may be {widest_degree:.0f} degrees apart, and may slip."
        )


def note_mode(finding: Finding, modes: list[Mode] | None) -> None:
    """The least damped after its events. `modes` is None if they are not known."""
    figures = (math.nan, -100.0, 100.0) if modes is None else (math.nan,) * 3
    if modes:
        finding.mode = modes[0]
        figures = modes[0].damping_percent, *modes[0].damping_range_percent
    finding.readings["mode_damping_percent"] = Reading(*figures, "", math.nan)


def headrooms_of(limits: Limits, supplies: Supplies) -> dict[str, float]:
    """Between equilibrium and each limit, but never so little that one limit swamps the ranking."""
    grid, points = supplies.grid, limits.recovery_envelope
    vm_pu = np.where(
        grid.is_internal | (grid.operating_point == 0), np.nan, abs(grid.operating_point)
    )
    equilibrium_and_least = {
        "vm_min_pu": (vm_pu, 0.01),
        "vm_max_pu": (vm_pu, 0.01),
        "frequency_min_hz": (grid.frequency_hz, 0.01),
        "frequency_max_hz": (grid.frequency_hz, 0.01),
        "angle_spread_degree": (supplies.equilibrium_spread_degree, 1),
        "damping_percent": (100, 1),
        "mode_damping_percent": (100, 1),
        "envelope_margin_pu": (vm_pu - (points[-1].vm_pu if points else 0), 0.01),
        "loading_percent": (supplies.rated_branches.at_rest_percent, 1),
    }
    headrooms, by_bus = {}, limits.at_buses(grid)
    for name in limits.bounded:
        equilibrium, least = equilibrium_and_least.get(name, (0, 0.01))
        limit = by_bus[name] if name in by_bus else limits.given[name]
        rooms = KINDS[name].sign * (limit - np.asarray(equilibrium))
        headrooms[name] = float(np.fmax(np.fmin.reduce(rooms, axis=None, initial=np.nan), least))
    return headrooms


def judge_limit(finding: Finding, name: str, limit: float, room: float) -> None:
    reading, kind = finding.readings[name], KINDS[name]
    finding.limits[name] = limit
    best, worst = (reading.low, reading.high)[:: kind.sign]
    shown = best if math.isnan(reading.value) else reading.value
    if math.isfinite(shown):
        finding.severity = max(finding.severity, 1 + kind.sign * (shown - limit) / room)
    if not kind.sign * (worst - limit) > 0:  # NaN too: there was nothing to measure
        return
    side, bound = "above" if kind.sign > 0 else "below", f"{limit:g} {kind.unit}"
    if kind.sign * (best - limit) > 0:
        mode = (
            f" It is at {finding.mode.in_words()}" if finding.mode and kind.stem == "mode" else ""
        )
        finding.broken.append(name)
        finding.breaches.append(f"{_in_words(name, reading)}, {side} the limit of {bound}.{mode}")
    elif math.isnan(reading.value):
        finding.unsure_reasons.append(
            f"The run does not show whether the {kind.words} is {side} {bound}; {kind.if_unknown}."
        )
    else:
        top = f"{reading.high:.5g}" if math.isfinite(reading.high) else "past the run's end"
        finding.unsure_reasons.append(
            f"{_in_words(name, reading)}, but may be from {reading.low:.5g} to {top}; the limit is"
            f" {bound}."
        )


def _in_words(name: str, reading: Reading) -> str:
    kind = KINDS[name]
    size = f"over {reading.low:.3g}" if math.isnan(reading.value) else f"{reading.value:.5g}"
    place = "" if math.isnan(reading.at_s) else f" at {kind.place} {reading.bus}"
    return f"The {kind.words} is {size} {kind.unit}{place}"
