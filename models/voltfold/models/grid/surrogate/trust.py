"""Whether a rollout stayed within what its model was validated on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Flags, Reals
from voltfold.grid_cases.devices import MEASURED_SIGNALS
from voltfold.models.grid.simulation.rollouts import Rollouts
from voltfold.models.grid.simulation.traces import HIGHEST, LEFT_RANGE_S, LOWEST
from voltfold.models.grid.surrogate.card import Validation

MOST_REASONS = 3
_SIGNALS = [
    ("active power change", "pu of its rating"),
    ("reactive power change", "pu of its rating"),
    ("terminal voltage change", "pu"),
    ("internal voltage change", "pu"),
    ("frequency deviation", "rad/s"),
]


@dataclass(frozen=True, eq=False)
class Envelope:
    limits: Reals  # (source, signal, 2): lowest and highest
    horizon_s: float
    disturbed_s: float | None = None  # these two as in `Validation`
    setpoint_buses: tuple[str, ...] | None = None

    @classmethod
    def of(cls, limits: Reals, validation: Validation) -> Self:
        return cls(limits, validation.horizon_s, validation.disturbed_s, validation.setpoint_buses)

    def inside(self, rollouts: Rollouts) -> Flags:
        """For rollouts that watched these limits."""
        stayed = np.asarray(np.isinf(rollouts.traces.ranges[:, :, LEFT_RANGE_S]).all(axis=1))
        # An islanding follows from the switching alone; the other stops depend on the model.
        ended_well = np.array([o.status in ("ok", "islanded") for o in rollouts.outcomes])
        if rollouts.devices.trust_reasons:
            stayed[list(rollouts.devices.trust_reasons)] = False
        if self.disturbed_s is not None or self.setpoint_buses is not None:
            stayed &= [not self._unrecorded(rollouts, k) for k in range(len(stayed))]
        return np.asarray(stayed & ended_well & (rollouts.time_s[-1] <= self.horizon_s))

    def reasons(self, rollouts: Rollouts, index: int) -> list[str]:
        """Why rollout `index` is outside, the earliest departure first."""
        ranges = rollouts.traces.ranges[index]
        left_s = ranges[:, LEFT_RANGE_S]
        left = left_s.argsort(kind="stable")[: np.count_nonzero(left_s < np.inf)].tolist()
        reasons = list(rollouts.devices.trust_reasons.get(index, ())) + self._unrecorded(
            rollouts, index
        )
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
        grid, timeline, reasons = rollouts.grid, rollouts.timelines[index], []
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
            at_rest = (rollouts.start[index] == grid.operating_point).all()
            disturbed_s = rollouts.time_s[-1] - (timeline.first_change_s if at_rest else 0)
            if disturbed_s > self.disturbed_s:
                reasons.append(
                    f"The rollout runs for {disturbed_s:.3g} s after its first disturbance, but the"
                    f" model was validated only for {self.disturbed_s:.3g} s after one."
                )
        return reasons

    def _departure(self, rollouts: Rollouts, seen: list[float], slot: int) -> str:
        source, signal = divmod(slot, self.limits.shape[1])
        low, high = self.limits[source, signal].tolist()
        extreme = seen[HIGHEST] if seen[HIGHEST] - high > low - seen[LOWEST] else seen[LOWEST]
        hidden = f"hidden state {signal - MEASURED_SIGNALS + 1}", "units"
        name, unit = _SIGNALS[signal] if signal < len(_SIGNALS) else hidden
        return (
            f"Source at bus {rollouts.grid.sources[source].bus}: its {name} left the validated"
            f" range ({low:.3g} to {high:.3g} {unit}) at {seen[LEFT_RANGE_S]:.3g} s and"
            f" reached {extreme:.3g}."
        )
