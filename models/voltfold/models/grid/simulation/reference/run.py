"""A batch on its way, held on the device.

Nothing here reads a tensor on the host or sends one to the device, but for the constructor and
`traces`. What goes wrong in a member is written into its `ending`, which stops it.
"""

import torch
from torch import Tensor

from voltfold.grid_cases.devices.learned.neural_droop import MEASURED_SIGNALS
from voltfold.models.grid.simulation import traces
from voltfold.models.grid.simulation.engine import Batch, max_steps_per_s
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.simulation.reference.system import GridSystem
from voltfold.models.grid.simulation.traces import Traces, residual_floor_pu
from voltfold.models.ode import dormand_prince as rk
from voltfold.models.ode.stepper import AdaptiveStepper

# One Newton step leaves about the square of a step's error. With more than this, the step is too
# long for it, and is rejected.
STEP_MISMATCH_PU = 1e-6


class Run:
    """Each member starts with a `switch` at t = 0."""

    def __init__(self, system: GridSystem, batch: Batch, tolerance: float) -> None:
        self._system, self._end_s = system, float(batch.time_s[-1])
        count, tensor = len(batch.timelines), system.tensor
        start = system.state(tensor(batch.voltages), tensor(batch.emf))
        if batch.hidden_states is not None:
            start = system.with_hidden_states(start, tensor(batch.hidden_states))
        rest = system.state(system.rest_voltage[None], system.rest_emf[None])
        self.stepper = AdaptiveStepper(start, rest, tolerance)
        self.networks = Networks.of([t.networks[0] for t in batch.timelines], system.device)
        self._constraints = system.constraints(self.networks)
        self._halt_s, self.next_switch_s = tensor(batch.halt_s), start.new_zeros(count)
        self._max_steps = tensor([batch.max_steps(t, tolerance) for t in batch.timelines])
        self._max_steps_per_s = max_steps_per_s(tolerance)
        self._unsolved_pu = 1e3 * residual_floor_pu(system.grid)
        sources, signals = len(system.grid.sources), MEASURED_SIGNALS + system.hidden_states
        self._limits = tensor(batch.limits_or_none(sources, signals))
        empty = traces.new_traces(count, 0, 0, sources, signals, source_outputs=False)
        self._out = {name: tensor(array) for name, array in empty._asdict().items()}
        times = len(batch.time_s)
        self._out["voltages"] = self._out["voltages"].new_empty(count, times, system.grid.size)
        self._out["sources"] = start.new_empty(count, times * batch.source_outputs, sources, 3)

    @property
    def running(self) -> Tensor:
        return self._out["ending"] == traces.FINISHED

    def traces(self) -> Traces:
        return Traces._make(self._out[name].cpu().numpy() for name in Traces._fields)

    def due(self, sample_s: float) -> Tensor:
        """The members that must halt or switch before they can go on to this sample."""
        return self.running & (self.next_switch_s <= self.stepper.time_s.clamp(max=sample_s))

    def halt(self, members: Tensor) -> None:
        """Stops those of them whose time has come."""
        time_s = self.stepper.time_s
        self._stop(members & (time_s >= self._halt_s), traces.HALTED, time_s)

    def switch(self, indices: Tensor, networks: Networks, state: Tensor, until_s: Tensor) -> None:
        """These members go on from `state` on `networks`."""
        stepper = self.stepper
        members = torch.zeros_like(self.running).index_fill(0, indices, True)
        self.networks = self.networks.with_members(indices, networks)
        self._constraints = self._system.constraints(self.networks)
        self.next_switch_s = self.next_switch_s.index_copy(0, indices, until_s)
        state = stepper.state.index_copy(0, indices, state)
        unsolved = ~(self._residual(state) < self._unsolved_pu)
        self._stop(members & unsolved, traces.NO_SOLUTION, stepper.time_s)
        stepper.restart(self._rates, state, members & self.running)
        self._watch(members & self.running)

    def step(self, sample_s: float) -> None:
        """One try in each member that has reached neither this sample nor its next switch."""
        stepper = self.stepper
        members = self.running & (stepper.time_s < self.next_switch_s.clamp(max=sample_s))
        limit_s = self.next_switch_s.clamp(max=self._end_s)
        self._watch(stepper.try_step(self._rates, self._restored, members, limit_s))
        self._out["steps"] += members
        time_s = stepper.time_s.clamp(max=sample_s)
        self._stop(members & (stepper.amplitude > rk.UNBOUNDED_AMPLITUDE), traces.UNBOUNDED, time_s)
        # The projected rates grow without bound where the load equations are about to fail.
        self._stop(members & (stepper.step_s < rk.SMALLEST_STEP_S), traces.NO_SOLUTION, time_s)
        distant_s = (self._end_s - rk.STEPS_AHEAD_S - stepper.time_s).clamp(min=0)
        spent = self._out["steps"] + distant_s * self._max_steps_per_s > self._max_steps
        self._stop(spent, traces.TOO_STIFF, time_s)

    def sample(self, index: int, time_s: float) -> None:
        """Every running member's last step must cover `time_s`."""
        system, out = self._system, self._out
        u = self._constraints.restore(self.stepper.state_at(time_s), 2)
        v, residual = system.voltages(u), self._residual(u)
        now_s = torch.full_like(residual, time_s)
        self._stop(~(residual < self._unsolved_pu), traces.NO_SOLUTION, now_s)
        running = self.running
        out["samples"] += running
        out["max_residual_pu"] = out["max_residual_pu"].maximum(torch.where(running, residual, 0))
        self._watch_load_break(running, v, now_s)
        out["voltages"][:, index] = v
        if out["sources"].shape[1]:
            online = self.networks.online
            power = system.source_power(self.networks, v) * online
            rates = self._rates(u)
            speed = torch.where(online, (system.emf(rates) / system.emf(u)).imag, torch.nan)
            out["sources"][:, index] = torch.stack([power.real, power.imag, speed], dim=-1)

    def _rates(self, u: Tensor) -> Tensor:
        return self._constraints.tangent(u, self._system.unconstrained_rates(self.networks, u))

    def _restored(self, u: Tensor) -> Tensor:
        u = self._constraints.restore(u, 1)
        solved = self._residual(u) < max(STEP_MISMATCH_PU, self._unsolved_pu)
        return torch.where(solved[:, None], u, torch.nan)

    def _residual(self, u: Tensor) -> Tensor:
        mismatch = self._constraints.power_mismatch(u).abs()
        return torch.nn.functional.pad(mismatch, (0, 1)).amax(dim=1)

    def _stop(self, members: Tensor, ending: int, time_s: Tensor) -> None:
        members = members & self.running
        self._out["stopped_at_s"] = torch.where(members, time_s, self._out["stopped_at_s"])
        self._out["ending"] = torch.where(members, ending, self._out["ending"])

    def _watch(self, members: Tensor) -> None:
        state, time_s = self.stepper.state, self.stepper.time_s
        signals = torch.where(
            members[:, None], self._system.signals(self.networks, state).flatten(1), 0
        )
        lowest, highest, left_s = self._out["ranges"].unbind(dim=-1)
        beyond = (signals < self._limits[:, 0]) | (signals > self._limits[:, 1])
        left_s = left_s.minimum(torch.where(beyond, time_s[:, None], torch.inf))
        self._out["ranges"] = torch.stack(
            [lowest.minimum(signals), highest.maximum(signals), left_s], -1
        )
        self._watch_load_break(members, self._system.voltages(state), time_s)

    def _watch_load_break(self, members: Tensor, v: Tensor, time_s: Tensor) -> None:
        loaded = (self.networks.loads[:, :2] != 0).any(dim=1)
        low = members & (loaded & (v.abs() < self.networks.break_pu)).any(dim=1)
        first_s = self._out["load_break_at_s"]
        self._out["load_break_at_s"] = torch.where(low, first_s.minimum(time_s), first_s)
