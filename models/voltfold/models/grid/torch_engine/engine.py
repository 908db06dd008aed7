"""Runs a batch through its events and samples, as the compiled driver does for its lanes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.devices import MEASURED_SIGNALS
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.models import dormand_prince as rk
from voltfold.models.grid import traces
from voltfold.models.grid.engine import MODEL_TOLERANCE, Batch
from voltfold.models.grid.torch_engine.networks import Networks
from voltfold.models.grid.torch_engine.system import GridSystem
from voltfold.models.grid.traces import Traces, residual_floor_pu
from voltfold.models.stepper import AdaptiveStepper

MAX_BUSES = 500  # its matrices are dense
MATRIX_ENTRIES_AT_ONCE = 2**22  # about 1 GB of working memory


@dataclass(frozen=True, eq=False)
class TorchEngine:
    system: GridSystem
    tolerance: float = MODEL_TOLERANCE

    @property
    def grid(self) -> Grid:
        return self.system.grid

    @property
    def impedance_pu(self) -> Complexes:
        return self.system.impedance_pu

    @property
    def is_simulator(self) -> bool:
        return False

    def run(self, batch: Batch) -> Traces:
        if self.grid.size > MAX_BUSES:
            raise InputError("engine", f"torch takes up to {MAX_BUSES} buses; use compiled.")
        size, parts = MATRIX_ENTRIES_AT_ONCE // self.grid.size**2, []
        for first in range(0, len(batch.timelines), size):
            members = batch.part(slice(first, first + size))
            system = self.system.for_batch(members)
            with torch.no_grad():
                parts.append(_Run(system, members, self.tolerance).traces())
        return Traces._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))


class _Run:
    """One pass over a batch."""

    def __init__(self, system: GridSystem, batch: Batch, tolerance: float) -> None:
        self._system, self._batch = system, batch
        count, tensor = len(batch.timelines), system.tensor
        start = system.state(tensor(batch.voltages), tensor(batch.emf))
        if batch.hidden_states is not None:
            start = system.with_hidden_states(start, tensor(batch.hidden_states))
        rest = system.state(system.rest_voltage[None], system.rest_emf[None])
        self._stepper = AdaptiveStepper(start, rest, tolerance)
        self._networks = Networks.of([t.networks[0] for t in batch.timelines], system.device)
        self._projection = system.projection(self._networks)
        self._next_act = [0] * count
        self._next_act_s = start.new_zeros(count)
        self._max_steps = tensor([batch.max_steps(t, tolerance) for t in batch.timelines])
        self._unsolved_pu = 1e3 * residual_floor_pu(system.grid)
        sources, signals = len(system.grid.sources), MEASURED_SIGNALS + system.hidden_states
        self._limits = tensor(batch.limits_or_none(sources, signals))
        empty = traces.new_traces(count, 0, 0, sources, signals, source_outputs=False)
        self._out = {name: tensor(array) for name, array in empty._asdict().items()}
        samples = [self._advance_to(float(time_s)) for time_s in batch.time_s]
        self.voltages, self._sources = (torch.stack(s, dim=1) for s in zip(*samples, strict=True))

    @property
    def running(self) -> Tensor:
        return self._out["ending"] == traces.FINISHED

    def traces(self) -> Traces:
        sources = self._sources if self._batch.source_outputs else self._sources[:, :0]
        out = self._out | {"voltages": self.voltages, "sources": sources}
        return Traces._make(out[name].cpu().numpy() for name in Traces._fields)

    def _rates(self, u: Tensor) -> Tensor:
        return self._projection.tangent(u, self._system.unconstrained_rates(self._networks, u))

    def _stop(self, members: Tensor, ending: int, time_s: Tensor) -> None:
        members = members & self.running
        self._out["stopped_at_s"] = torch.where(members, time_s, self._out["stopped_at_s"])
        self._out["ending"] = torch.where(members, ending, self._out["ending"])

    def _advance_to(self, sample_s: float) -> tuple[Tensor, Tensor]:
        stepper = self._stepper
        while True:
            due = self.running & (self._next_act_s <= stepper.time_s.clamp(max=sample_s))
            behind = self.running & (stepper.time_s < sample_s)
            if due.any():
                self._act(due)
            elif behind.any():
                self._step(behind, sample_s)
            else:
                return self._sample(sample_s)

    def _act(self, members: Tensor) -> None:
        stepper, batch, system = self._stepper, self._batch, self._system
        self._stop(
            members & (stepper.time_s >= system.tensor(batch.halt_s)), traces.HALTED, stepper.time_s
        )
        members = members & self.running
        if not members.any():
            return
        indices, networks, following_s = members.nonzero()[:, 0], [], []
        for member in indices.tolist():
            now, *later = batch.timelines[member].networks[self._next_act[member] :]
            self._next_act[member] += 1
            networks.append(now)
            following_s.append(min(later[0].start_s if later else np.inf, batch.halt_s[member]))
        changed = Networks.of(networks, system.device)
        self._networks = self._networks.with_members(indices, changed)
        self._projection = system.projection(self._networks)
        self._next_act_s = self._next_act_s.index_copy(
            0, indices, system.tensor(np.array(following_s))
        )
        solved = system.after_switching(changed, stepper.state[indices])
        state = stepper.state.index_copy(0, indices, solved)
        self._stop(
            members & ~(self._residual(state) < self._unsolved_pu),
            traces.NO_SOLUTION,
            stepper.time_s,
        )
        stepper.restart(self._rates, state, members & self.running)
        self._watch(members & self.running)

    def _step(self, members: Tensor, sample_s: float) -> None:
        stepper, projection = self._stepper, self._projection
        limit_s = self._next_act_s.clamp(max=float(self._batch.time_s[-1]))
        accepted = stepper.try_step(
            self._rates, lambda u: projection.restore(u, 1), members, limit_s
        )
        self._watch(accepted)
        self._out["steps"] += members
        time_s = stepper.time_s.clamp(max=sample_s)
        self._stop(members & (stepper.amplitude > rk.UNBOUNDED_AMPLITUDE), traces.UNBOUNDED, time_s)
        # The projected rates grow without bound where the load equations are about to fail.
        self._stop(members & (stepper.step_s < rk.SMALLEST_STEP_S), traces.NO_SOLUTION, time_s)
        self._stop(self._out["steps"] > self._max_steps, traces.TOO_STIFF, time_s)

    def _sample(self, time_s: float) -> tuple[Tensor, Tensor]:
        system, out = self._system, self._out
        u = self._projection.restore(self._stepper.state_at(time_s), 2)
        v, residual = system.voltages(u), self._residual(u)
        now_s = torch.full_like(residual, time_s)
        self._stop(~(residual < self._unsolved_pu), traces.NO_SOLUTION, now_s)
        out["samples"] += self.running
        out["max_residual_pu"] = out["max_residual_pu"].maximum(
            torch.where(self.running, residual, 0)
        )
        self._watch_load_break(self.running, v, now_s)
        if not self._batch.source_outputs:
            return v, v.real.new_zeros(len(v), len(system.sources), 3)
        online = self._networks.online
        power = system.source_power(self._networks, v) * online
        speed = torch.where(online, (system.emf(self._rates(u)) / system.emf(u)).imag, torch.nan)
        return v, torch.stack([power.real, power.imag, speed], dim=-1)

    def _residual(self, u: Tensor) -> Tensor:
        mismatch = self._system.power_mismatch(self._networks, u).abs()
        return torch.nn.functional.pad(mismatch, (0, 1)).amax(dim=1)

    def _watch(self, members: Tensor) -> None:
        state, time_s = self._stepper.state, self._stepper.time_s
        signals = torch.where(
            members[:, None], self._system.signals(self._networks, state).flatten(1), 0
        )
        lowest, highest, left_s = self._out["ranges"].unbind(dim=-1)
        beyond = (signals < self._limits[:, 0]) | (signals > self._limits[:, 1])
        left_s = left_s.minimum(torch.where(beyond, time_s[:, None], torch.inf))
        self._out["ranges"] = torch.stack(
            [lowest.minimum(signals), highest.maximum(signals), left_s], -1
        )
        self._watch_load_break(members, self._system.voltages(state), time_s)

    def _watch_load_break(self, members: Tensor, v: Tensor, time_s: Tensor) -> None:
        loaded = (self._networks.loads[:, :2] != 0).any(dim=1)
        low = members & (loaded & (v.abs() < self._networks.break_pu)).any(dim=1)
        first_s = self._out["load_break_at_s"]
        self._out["load_break_at_s"] = torch.where(low, first_s.minimum(time_s), first_s)
