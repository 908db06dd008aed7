"""A batch on its way through its events and samples.

Each member has its own steps. What goes wrong in one is written into its `ending`, which stops it.
"""

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.models.grid.simulation import traces
from voltfold.models.grid.simulation.engine import Batch, max_steps_per_s
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.simulation.reference.system import Reading, System, largest
from voltfold.models.grid.simulation.traces import Traces, new_traces, residual_floor_pu
from voltfold.models.ode import dormand_prince as rk
from voltfold.models.ode.stepper import AdaptiveStepper
from voltfold.models.threads import stop_if_abandoned


class Run:
    def __init__(
        self,
        system: System,
        units: UnitSet,
        batch: Batch,
        start: Tensor,
        equilibrium: Tensor,
        tolerance: float,
    ) -> None:
        self._system, self._batch, self._equilibrium = system, batch, equilibrium
        self._stepper = AdaptiveStepper(start, equilibrium, tolerance)
        self._networks = Networks.of(
            [t.networks[0] for t in batch.timelines], system.device, system.units
        )
        self._next_network = [0] * len(start)
        self._next_event_s, self._halt_s = start.new_zeros(len(start)), self._tensor(batch.halt_s)
        self._max_steps = self._tensor([batch.max_steps(t, tolerance) for t in batch.timelines])
        self._max_steps_per_s = max_steps_per_s(tolerance)
        self._unsolved_pu = 1e3 * residual_floor_pu(system.grid)
        self._limits = self._tensor(batch.limits_or_none(units.signal_count))
        shape = len(start), len(batch.time_s), system.grid.size
        blank = new_traces(*shape, units, unit_outputs=batch.unit_outputs)._asdict()
        self._out = {name: torch.from_numpy(a).to(system.device) for name, a in blank.items()}

    def finish(self) -> list[Tensor]:
        """The fields of `Traces`."""
        for index, sample_s in enumerate(self._batch.time_s.tolist()):
            while True:
                stop_if_abandoned()
                time_s, running = self._stepper.time_s, self._running
                if (due := running & (self._next_event_s <= time_s.clamp(max=sample_s))).any():
                    self._apply_events(due)
                elif (behind := running & (time_s < sample_s)).any():
                    self._step(behind, sample_s)
                else:
                    break
            self._sample(index, sample_s)
        return [self._out[name] for name in Traces._fields]

    @property
    def _running(self) -> Tensor:
        return self._out["ending"] == traces.FINISHED

    def _apply_events(self, members: Tensor) -> None:
        """Each member begins with this, at t = 0."""
        stepper, batch = self._stepper, self._batch
        self._stop(members & (stepper.time_s >= self._halt_s), traces.HALTED, stepper.time_s)
        members = members & self._running
        indices, networks, until_s = members.nonzero()[:, 0], [], []
        for member in indices.tolist():
            now, *later = batch.timelines[member].networks[self._next_network[member] :]
            self._next_network[member] += 1
            networks.append(now)
            until_s.append(float(min(later[0].start_s if later else np.inf, batch.halt_s[member])))
        if not networks:
            return
        changed = Networks.of(networks, self._system.device, self._system.units)
        self._networks = self._networks.with_members(indices, changed)
        self._next_event_s[indices] = self._halt_s.new_tensor(until_s)
        state = self._system.after_event(self._networks, self._unless_stopped(stepper.state))
        reading = self._solved(members, state, stepper.time_s)
        stepper.restart(self._rates, state, members & self._running)
        self._monitor(members & self._running, reading)

    def _step(self, members: Tensor, sample_s: float) -> None:
        stepper, end_s = self._stepper, float(self._batch.time_s[-1])
        limit_s = self._next_event_s.clamp(max=end_s)
        accepted = stepper.try_step(self._rates, self._projected, members, limit_s)
        self._monitor(
            accepted, self._system.read(self._networks, self._unless_stopped(stepper.state))
        )
        self._out["steps"] += members
        time_s = stepper.time_s.clamp(max=sample_s)
        distance = largest((stepper.state - self._equilibrium)[:, self._system.angle_count :])
        self._stop(members & (distance > rk.UNBOUNDED_AMPLITUDE), traces.UNBOUNDED, time_s)
        # Steps shrink to nothing where the load equations are about to fail.
        self._stop(members & (stepper.step_s < rk.SMALLEST_STEP_S), traces.NO_SOLUTION, time_s)
        distant_s = (end_s - rk.STEPS_AHEAD_S - stepper.time_s).clamp(min=0)
        spent = self._out["steps"] + distant_s * self._max_steps_per_s > self._max_steps
        self._stop(members & spent, traces.TOO_STIFF, time_s)

    def _sample(self, index: int, time_s: float) -> None:
        """Every running member's last step must cover `time_s`."""
        out, now_s = self._out, torch.full_like(self._halt_s, time_s)
        u = self._projected(self._stepper.state_at(time_s), steps=2)
        reading = self._solved(self._running, u, now_s)
        running = self._running
        out["samples"] += running
        residual_pu = torch.where(running, reading.residual_pu, 0)
        out["max_residual_pu"] = out["max_residual_pu"].maximum(residual_pu)
        self._monitor_load_break(running, reading.voltages, now_s)
        out["voltages"][:, index] = reading.voltages
        if self._batch.unit_outputs:
            out["units"][:, index] = self._system.outputs(self._networks, u)

    def _unless_stopped(self, u: Tensor) -> Tensor:
        """NaN there, so that no time goes into networks that have no solution."""
        return torch.where(self._running[:, None], u, torch.nan)

    def _rates(self, u: Tensor) -> Tensor:
        return self._system.rates(self._networks, self._unless_stopped(u))

    def _projected(self, u: Tensor, steps: int = 1) -> Tensor:
        return self._system.project(self._networks, self._unless_stopped(u), steps)

    def _solved(self, members: Tensor, u: Tensor, time_s: Tensor) -> Reading:
        """Stops those of the members whose load equations are not met."""
        reading = self._system.read(self._networks, u)
        self._stop(members & ~(reading.residual_pu < self._unsolved_pu), traces.NO_SOLUTION, time_s)
        return reading

    def _stop(self, members: Tensor, ending: int, time_s: Tensor) -> None:
        members = members & self._running
        self._out["stopped_at_s"] = torch.where(members, time_s, self._out["stopped_at_s"])
        self._out["ending"] = torch.where(members, ending, self._out["ending"])

    def _monitor(self, members: Tensor, reading: Reading) -> None:
        out, time_s = self._out, self._stepper.time_s
        signals = torch.where(members[:, None], reading.signals, 0)
        lowest, highest, left_s = out["ranges"].unbind(dim=-1)
        beyond = members[:, None] & (
            (signals < self._limits[:, 0]) | (signals > self._limits[:, 1])
        )
        left_s = left_s.minimum(torch.where(beyond, time_s[:, None], torch.inf))
        out["ranges"] = torch.stack([lowest.minimum(signals), highest.maximum(signals), left_s], -1)
        if self._batch.monitors_swing:
            cosine = torch.where(members, reading.swing_cosine, 1)
            out["swing_cosine"] = out["swing_cosine"].minimum(cosine)
        self._monitor_load_break(members, reading.voltages, time_s)

    def _monitor_load_break(self, members: Tensor, v: Tensor, time_s: Tensor) -> None:
        loaded = (self._networks.loads[:, :2] != 0).any(dim=1)
        low = members & (loaded & (v.abs() < self._networks.break_pu)).any(dim=1)
        first_s = self._out["load_break_at_s"]
        self._out["load_break_at_s"] = torch.where(low, first_s.minimum(time_s), first_s)

    def _tensor(self, values: object) -> Tensor:
        return torch.tensor(values, device=self._system.device)
