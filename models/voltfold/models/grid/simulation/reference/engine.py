"""The host's part: splits a batch, and between steps decides what each `Run` does next."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.pattern import Pattern
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE, Batch
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.simulation.reference.run import Run
from voltfold.models.grid.simulation.reference.system import GridSystem
from voltfold.models.grid.simulation.traces import Traces
from voltfold.models.threads import stop_if_abandoned

WORKING_BYTES = 2**30
MOST_STEPS_UNSEEN = 8  # a step that no member needs changes nothing, but costs as much as any


@dataclass(frozen=True, eq=False)
class TorchEngine:
    system: GridSystem
    tolerance: float = MODEL_TOLERANCE
    reads_only_emf = False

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
        parts, order = [], []
        for members in self._parts(batch):
            part = batch.part(members)
            with torch.inference_mode():
                parts.append(_Driver(self.system.for_batch(part), part, self.tolerance).traces())
            order += members
        if len(parts) == 1:
            return parts[0]
        places = np.argsort(order)
        return Traces._make(np.concatenate(arrays)[places] for arrays in zip(*parts, strict=True))

    def _parts(self, batch: Batch) -> Iterator[list[int]]:
        """Scenarios that run together. Each keeps its own pattern, and so its own arithmetic."""
        groups: dict[Pattern, list[int]] = defaultdict(list)
        for index, timeline in enumerate(batch.timelines):
            groups[timeline.networks[0].pattern].append(index)
        for pattern, members in groups.items():
            try:
                size = max(1, WORKING_BYTES // self.system.working_bytes(pattern))
            except InputError as error:
                raise error.within(f"scenarios[{members[0]}]") from None
            yield from (members[first : first + size] for first in range(0, len(members), size))


class _Driver:
    """Takes a run through its events and samples."""

    def __init__(self, system: GridSystem, batch: Batch, tolerance: float) -> None:
        self._system, self._batch = system, batch
        self._run = Run(system, batch, tolerance)
        self._next_network = [0] * len(batch.timelines)

    def traces(self) -> Traces:
        ready_s = -np.inf
        for index, sample_s in enumerate(self._batch.time_s.tolist()):
            if sample_s >= ready_s:
                ready_s = self._advance_to(sample_s)
            self._run.sample(index, sample_s)
        return self._run.traces()

    def _advance_to(self, sample_s: float) -> float:
        """Returns the time that the slowest member has reached."""
        run = self._run
        while True:
            stop_if_abandoned()
            time_s, running = run.stepper.time_s, run.running
            steps = (run.next_switch_s.clamp(max=sample_s) - time_s) / run.stepper.step_s
            seen = [
                run.due(sample_s).any(),
                torch.where(running, time_s, torch.inf).amin(),
                torch.where(running, steps, 0).amax(),
            ]
            any_due, slowest_s, steps_to_go = torch.stack(seen).tolist()  # waits for the device
            if any_due:
                self._switch(sample_s)
            elif slowest_s >= sample_s:
                return float(slowest_s)
            else:  # half of them, since steps tend to grow
                for _ in range(int(np.clip(steps_to_go / 2, 1, MOST_STEPS_UNSEEN))):
                    run.step(sample_s)

    def _switch(self, sample_s: float) -> None:
        run, batch, system = self._run, self._batch, self._system
        run.halt(run.due(sample_s))
        indices, networks, until_s = run.due(sample_s).nonzero()[:, 0], [], []
        for member in indices.tolist():
            now, *later = batch.timelines[member].networks[self._next_network[member] :]
            self._next_network[member] += 1
            networks.append(now)
            until_s.append(min(later[0].start_s if later else np.inf, batch.halt_s[member]))
        if networks:
            changed = Networks.of(networks, system.device)
            state = system.after_switching(changed, run.stepper.state[indices])
            run.switch(indices, changed, state, system.tensor(np.array(until_s, dtype=float)))
