"""Whether a rollout can be relied on: its estimated error, and what the model was validated on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices.learned.neural_droop import MEASURED_SIGNALS
from voltfold.grid_cases.devices.machine import Machine
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.switching_state import SwitchingState
from voltfold.grid_cases.scenarios.timeline import by_snapshot
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.simulation.rollouts import Rollouts
from voltfold.models.grid.simulation.traces import HIGHEST, LEFT_RANGE_S, LOWEST, is_one_island
from voltfold.models.grid.surrogate.card import RECLOSINGS, Calibration, OperatingRange, Validation
from voltfold.models.grid.surrogate.dispatches import Departure, departure
from voltfold.models.grid.surrogate.ensemble import draws_spread, ensemble_spread

LARGEST_ERROR = 0.1  # that an `inside` rollout's estimate may have
# No unit loses synchronism before it has turned this far from the others.
MILD_SWING_DEGREE = 20.0
# Near the stability boundary one direction of error outgrows all others, and a few members may
# happen to lie across it. So there the estimate is at least this many times their spread.
WIDE_SWING_DEGREE, WIDE_SWING_FACTOR = 60.0, 8.0
MILD_DIP_PU = 0.5  # a closer fault drives a unit's controls to their limits
OUT_OF_STEP_DEGREE = 160.0  # short of half a turn by what a step may pass over
# Closing onto a larger swing gives a unit high power and high speed at once, as nothing else does.
RECLOSING_SWING_DEGREE = 10.0
DRAWS_FACTOR = 2.0  # from the spread over one standard deviation of the parameters
MOST_REASONS = 3
_TERMINAL_VOLTAGE = 2  # among a unit's signals

ASSUMED = (
    "Some sources' dynamics or ratings are assumed, so these curves need not be the real grid's."
    " State them in the grid's dynamics, train on recordings, or set accept_assumed."
)
_SLIPPED = "A unit loses synchronism, and no run vouches for the curves after that."
_COLLAPSED = (
    "The voltages collapse: a load falls below the grid's load_break_pu, where the load equations"
    " may have several solutions or none."
)
_RECLOSED = (
    f"A branch closes while a unit swings by over {RECLOSING_SWING_DEGREE:.0f} degrees, and the"
    " model was not validated on that. Train it again."
)
_UNSEEN_OUTPUT = (
    "At this dispatch, a learned inverter reaches a power or a voltage that no validation run did,"
    " where it may have a limit. Add recordings from such a dispatch."
)
_SIGNALS = [
    ("active power change", "pu of its rating"),
    ("reactive power change", "pu of its rating"),
    ("terminal voltage change", "pu"),
    ("internal voltage change", "pu"),
    ("frequency deviation", "rad/s"),
]


class Trust(NamedTuple):
    inside: Flags  # (scenario,)
    # (scenario,) an estimated bound on the swing and the drift error; NaN where there is none
    error: Reals
    reasons: dict[int, list[str]]  # for those outside

    @classmethod
    def of_simulator(cls, count: int) -> Self:
        """It is what models are validated against."""
        return cls(np.ones(count, dtype=bool), np.full(count, np.nan), {})

    def of_assumed_devices(self) -> Self:
        """No error estimate covers what invented dynamics get wrong."""
        reasons = {k: [ASSUMED, *self.reasons.get(k, ())] for k in range(len(self.inside))}
        return type(self)(np.zeros_like(self.inside), np.full_like(self.error, np.nan), reasons)


@dataclass(frozen=True, eq=False)
class Envelope:
    """What a model was validated on."""

    limits: Reals  # (signal, 2): lowest and highest
    mild_limits: Reals  # the same, of rollouts for which the ensemble need not run
    horizon_s: float
    calibration: Calibration
    disturbed_s: float | None = None  # these two as in `Validation`
    setpoint_buses: tuple[str, ...] | None = None
    covers_reclosings: bool = True
    contradicted: tuple[str, ...] = ()  # stated units that the recordings do not bear out
    operating_ranges: Mapping[str, OperatingRange] = field(default_factory=dict)
    output_ranges: Mapping[str, OperatingRange] = field(default_factory=dict)
    _departures: "WeakKeyDictionary[Grid, Departure]" = field(
        default_factory=WeakKeyDictionary, init=False
    )

    @classmethod
    def of(cls, limits: Reals, validation: Validation, mild_limits: Reals | None = None) -> Self:
        return cls(
            limits.reshape(-1, 2),
            (limits if mild_limits is None else mild_limits).reshape(-1, 2),
            validation.horizon_s,
            validation.calibration or Calibration.of_worst(validation),
            validation.disturbed_s,
            validation.setpoint_buses,
            RECLOSINGS in validation.scores,
            tuple(
                name for name, error in validation.stated_errors.items() if error > LARGEST_ERROR
            ),
            validation.operating_ranges,
            validation.output_ranges,
        )

    def assess(self, rollouts: Rollouts, ensemble: Reals, *, always: bool = False) -> Trust:
        """For rollouts that monitored these limits.

        The ensemble runs only for those that are not mild, unless it is `always` to.
        """
        left = np.isfinite(rollouts.traces.ranges[:, :, LEFT_RANGE_S])
        # An islanding follows from the switching alone; the other stops depend on the model.
        ended_well = np.array([o.status in ("ok", "islanded") for o in rollouts.outcomes], bool)
        binding = _binding_signals(rollouts.units, ensemble)
        inside = (
            ended_well & ~left[:, binding].any(axis=1) & (rollouts.time_s[-1] <= self.horizon_s)
        )
        reclosed = (
            np.zeros_like(inside) if self.covers_reclosings else _recloses_in_a_swing(rollouts)
        )
        unchecked = {
            _SLIPPED: slips_poles(rollouts),
            _COLLAPSED: _collapses(rollouts),
            _RECLOSED: reclosed & (not len(ensemble)),
        }
        if self.contradicted:
            unchecked[_contradiction(self.contradicted)] = np.ones_like(inside)
        added_error, moved = self._at_snapshots(rollouts, ensemble, binding, unchecked)
        inside &= ~np.any(list(unchecked.values()), axis=0)
        if rollouts.devices.trust_reasons:
            inside[list(rollouts.devices.trust_reasons)] = False
        if self.disturbed_s is not None or self.setpoint_buses is not None:
            inside &= [not self._unrecorded(rollouts, k) for k in range(len(inside))]
        error = np.full(len(inside), self.calibration.mild_error)
        if (of_parameters := rollouts.devices.added_error) is not None:
            added_error, moved = np.hypot(added_error, of_parameters), moved | (of_parameters > 0)
        if len(ensemble):
            always |= self.calibration.mild_error > LARGEST_ERROR
            mild = held_by(self.mild_limits, rollouts.traces.ranges) & ~left.any(axis=1)
            mild &= is_gentle(rollouts) & ~reclosed & ~moved
            chosen = np.flatnonzero(inside & (always | ~mild))
            spread = ensemble_spread(rollouts, ensemble, chosen)
            near_boundary = _turns_over(rollouts, WIDE_SWING_DEGREE)[chosen]
            error[chosen] = np.maximum(
                self.calibration.bound(spread), near_boundary * WIDE_SWING_FACTOR * spread
            )
        vouched = inside.copy()
        if len(uncertain := np.array([k for k in rollouts.devices.draws if inside[k]], dtype=int)):
            spread = draws_spread(rollouts, uncertain)
            added_error[uncertain] = np.hypot(added_error[uncertain], DRAWS_FACTOR * spread)
            inside[uncertain] = added_error[uncertain] <= LARGEST_ERROR
        error = np.hypot(error, added_error)
        if len(ensemble):
            inside &= error <= LARGEST_ERROR
        reasons = {
            k: [_too_uncertain(error[k], k in rollouts.devices.draws)]
            if vouched[k]
            else self._reasons(rollouts, k, binding)
            + [why for why, of in unchecked.items() if of[k]]
            for k in (~inside).nonzero()[0].tolist()
        }
        return Trust(inside, np.where(vouched, error, np.nan), reasons)

    def departure(self, grid: Grid, snapshot: Grid, units: UnitSet, ensemble: Reals) -> Departure:
        if (found := self._departures.get(snapshot)) is None:
            learned = _learned_units(units, ensemble) if len(ensemble) else None
            seen = self.operating_ranges, self.limits, self.output_ranges
            found = departure(grid, snapshot, units, learned, *seen)
            self._departures[snapshot] = found
        return found

    def _at_snapshots(
        self, rollouts: Rollouts, ensemble: Reals, binding: Flags, unchecked: dict[str, Flags]
    ) -> tuple[Reals, Flags]:
        """Each (scenario,): the error that its operating point adds, and whether it has its own.

        Adds its reasons to `unchecked`.
        """
        count, units = len(rollouts.outcomes), rollouts.units
        error, moved = np.zeros(count), np.zeros(count, dtype=bool)
        for snapshot, members in by_snapshot(rollouts.timelines).items():
            # A model that learned at snapshots may never have seen the grid's own dispatch.
            if snapshot is rollouts.grid and not self.operating_ranges:
                continue
            found = self.departure(rollouts.grid, snapshot, units, ensemble)
            error[members], moved[members] = found.error, snapshot is not rollouts.grid
            flagged = dict.fromkeys(found.reasons, members)
            if len(ensemble) and not found.reasons:
                # An inverter's limits are on its output, and not on the change of that.
                ranges = rollouts.traces.ranges[members][:, binding]
                flagged[_UNSEEN_OUTPUT] = members[~held_by(found.limits[binding], ranges)]
            for why, concerned in flagged.items():
                unchecked.setdefault(why, np.zeros(count, dtype=bool))[concerned] = True
        return error, moved

    def _reasons(self, rollouts: Rollouts, index: int, binding: Flags) -> list[str]:
        """The earliest departure from a range first."""
        ranges = rollouts.traces.ranges[index]
        left_s = np.where(binding, ranges[:, LEFT_RANGE_S], np.inf)
        left = left_s.argsort(kind="stable")[: np.count_nonzero(left_s < np.inf)].tolist()
        reasons = [
            *rollouts.devices.trust_reasons.get(index, ()),
            *self._unrecorded(rollouts, index),
        ]
        reasons += [self._departure(rollouts, ranges[k].tolist(), k) for k in left[:MOST_REASONS]]
        if len(left) > MOST_REASONS:
            reasons.append(f"{len(left) - MOST_REASONS} more signals left their ranges too.")
        if rollouts.time_s[-1] > self.horizon_s:
            reasons.append(
                f"The rollout runs to {rollouts.time_s[-1]:g} s, but the model was validated only"
                f" up to {self.horizon_s:g} s."
            )
        if rollouts.outcomes[index].status not in ("ok", "islanded"):
            reasons.append("The rollout failed, and the model was not validated on failures.")
        return reasons

    def _unrecorded(self, rollouts: Rollouts, index: int) -> list[str]:
        """What recordings may never have shown, although every signal stays in its range."""
        timeline, reasons = rollouts.timelines[index], []
        grid = timeline.grid
        if self.setpoint_buses is not None:
            # The model passes a set point straight to the rotor. A governor would delay it.
            moved = {
                source
                for network in timeline.networks
                for source, shift_pu in network.state.setpoint_shift_pu.items()
                if shift_pu
            }
            reasons += [
                f"Source at bus {bus}: no recording confirms its answer to a set-point step."
                for source in sorted(moved)
                if (bus := grid.sources[source].bus) not in self.setpoint_buses
            ]
        if self.disturbed_s is not None and rollouts.time_s[-1] > self.disturbed_s:
            in_equilibrium = (rollouts.start[index] == grid.operating_point).all()
            disturbed_s = rollouts.time_s[-1] - (timeline.first_change_s if in_equilibrium else 0)
            if disturbed_s > self.disturbed_s:
                reasons.append(
                    f"The rollout runs for {disturbed_s:.3g} s after its first disturbance, but the"
                    f" model was validated only for {self.disturbed_s:.3g} s after one."
                )
        return reasons

    def _departure(self, rollouts: Rollouts, seen: list[float], slot: int) -> str:
        unit = int(rollouts.units.first_signal.searchsorted(slot, side="right")) - 1
        signal, (low, high) = slot - rollouts.units.first_signal[unit], self.limits[slot].tolist()
        extreme = seen[HIGHEST] if seen[HIGHEST] - high > low - seen[LOWEST] else seen[LOWEST]
        hidden = f"hidden state {signal - MEASURED_SIGNALS + 1}", "units"
        name, measure = _SIGNALS[signal] if signal < len(_SIGNALS) else hidden
        return (
            f"Source at bus {rollouts.units.units[unit].bus}: its {name} left the validated"
            f" range ({low:.3g} to {high:.3g} {measure}) at {seen[LEFT_RANGE_S]:.3g} s and"
            f" reached {extreme:.3g}."
        )


def held_by(limits: Reals, ranges: Reals) -> Flags:
    """(scenario,) from limits (signal, 2) and ranges (scenario, signal, 2 or more)."""
    within = (limits[:, 0] <= ranges[..., LOWEST]) & (ranges[..., HIGHEST] <= limits[:, 1])
    return np.asarray(within.all(axis=1))


def _turns_over(rollouts: Rollouts, angle_degree: float) -> Flags:
    """Some unit does, against the others."""
    return np.asarray(rollouts.traces.swing_cosine < math.cos(math.radians(angle_degree)))


def is_gentle(rollouts: Rollouts) -> Flags:
    """No unit came near a loss of synchronism, or met a close fault.

    Such a rollout is mild if its signals also kept to their validated ranges.
    """
    traces, slots = rollouts.traces, rollouts.units.first_signal[:-1] + _TERMINAL_VOLTAGE
    shallow = (traces.ranges[:, slots, LOWEST] > -MILD_DIP_PU).all(axis=1)
    return np.asarray(shallow & ~_turns_over(rollouts, MILD_SWING_DEGREE))


def slips_poles(rollouts: Rollouts) -> Flags:
    """A fit takes such runs for outliers, so a whole ensemble can agree on a wrong curve.

    None does on a grid of several islands, which turn apart in any case.
    """
    slipped = _turns_over(rollouts, OUT_OF_STEP_DEGREE)
    return slipped & is_one_island(rollouts.grid) if slipped.any() else slipped


def _recloses_in_a_swing(rollouts: Rollouts) -> Flags:
    swings = _turns_over(rollouts, RECLOSING_SWING_DEGREE)
    for k in swings.nonzero()[0].tolist():
        states = [each.state for each in rollouts.timelines[k].networks]
        swings[k] = any(
            _is_closed(after, branch) and not _is_closed(before, branch)
            for before, after in pairwise(states)
            for branch in {*before.branch_pu, *after.branch_pu}
        )
    return swings


def _is_closed(state: SwitchingState, branch: int) -> bool:
    switched = state.branch_pu.get(branch)
    return bool((state.base.branch_pu[branch] if switched is None else switched)[1])


def _collapses(rollouts: Rollouts) -> Flags:
    """It ends past the nose of its power-voltage curve, or a step of load drives it there.

    No fault holds it there. Long time steps may pass over the nose, where short ones stop.
    """
    break_s = rollouts.traces.load_break_at_s
    low = np.isfinite(break_s)
    for k in low.nonzero()[0].tolist():
        *_, last = networks = rollouts.timelines[k].networks
        so_far = [each.state for each in networks if each.start_s <= break_s[k]]
        if so_far[-1].load_power_pu and not any(state.faulted for state in so_far):
            continue
        loads, vm_pu = last.loads, np.abs(rollouts.voltages[k, -1])
        below = (loads.power_pu != 0) & ~last.dead & (vm_pu < loads.break_pu)
        low[k] = not last.state.faulted and below.any()
    return low


def _binding_signals(units: UnitSet, ensemble: Reals) -> Flags:
    """Those whose ranges a rollout must keep to.

    A machine's physics holds beyond them, and the ensemble shows what unseen limits could do. An
    learned inverter may have any limit or control that no run revealed.
    """
    if not len(ensemble):
        return np.ones(units.signal_count, dtype=bool)
    return np.repeat(learned_inverters(units, ensemble), np.diff(units.first_signal))


def learned_inverters(units: UnitSet, ensemble: Reals) -> Flags:
    """(unit,) those that are no machines, unless a standard model states them."""
    each = zip(units.units, _learned_units(units, ensemble).tolist(), strict=True)
    return np.array(
        [
            not isinstance(u.generator, Machine) and (own or not u.generator.record)
            for u, own in each
        ]
    )


def _learned_units(units: UnitSet, ensemble: Reals) -> Flags:
    """(unit,) those in which the fits differ. The others are stated."""
    return np.logical_or.reduceat((ensemble != units.parameters).any(0), units.first_parameter[:-1])


def _contradiction(units: tuple[str, ...]) -> str:
    return (
        f"The recordings contradict what the grid states for unit {some_of(units)}; see the card's"
        " stated_errors. Correct those records, or take them out so that training learns the unit."
    )


def _too_uncertain(error: float, by_parameters: bool) -> str:
    size = f"{error:.0%}" if error < 1 else "over 100%"
    if by_parameters:
        return (
            f"Its error may be {size} of the disturbance's effect, with the uncertainty of the"
            " estimated parameters. Refine them, or estimate them from a livelier window."
        )
    return (
        f"Its error may be {size} of the disturbance's effect: fits to different runs disagree"
        " here. That happens near a loss of synchronism, and where no run was like this one."
    )
