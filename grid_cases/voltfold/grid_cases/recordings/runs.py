"""Runs as a learner gets them, whatever file or simulator they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.stored import digest


@dataclass(frozen=True, eq=False)
class Run:
    """The sources' hidden states are in equilibrium at t = 0."""

    name: str
    time_s: Reals  # (sample,) from 0, strictly rising, at any spacing
    # (sample, bus); at an event's time, the state just after it. Only a run with `powers_pu` may
    # have NaN, at buses that were not recorded.
    voltages: Complexes
    events: tuple[Event, ...] = ()
    snapshot: Grid | None = None  # at which it starts, if not at the grid's own operating point
    powers_pu: Complexes | None = None  # (sample, source) measured at the terminals; else NaN

    def source_powers_pu(self, grid: Grid, network: Network, samples: Indices | slice) -> Complexes:
        """(sample, source) as measured, or else by this network. NaN where neither tells."""
        v = self.voltages[samples]
        implied = generation_pu(network.admittance, network.loads, v)[:, grid.source_rows]
        if self.powers_pu is None:
            return implied
        return np.where(np.isnan(self.powers_pu[samples]), implied, self.powers_pu[samples])

    def keeping(self, samples: Indices | slice) -> "Run":
        powers_pu = None if self.powers_pu is None else self.powers_pu[samples]
        return replace(
            self, time_s=self.time_s[samples], voltages=self.voltages[samples], powers_pu=powers_pu
        )

    @property
    def known_buses(self) -> Flags:
        return np.asarray(np.isfinite(self.voltages).all(axis=0))

    @property
    def start_key(self) -> str:
        """The same for runs that start at the same operating point."""
        return digest(self.snapshot.operating_point.tobytes()) if self.snapshot else ""


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    runs: tuple[Run, ...]
    noise_pu: float = 0.0  # estimated standard deviation of each part of each voltage


def runs_digest(runs: Sequence[Run]) -> str:
    """Of the content, without the names."""
    return digest("".join(map(fingerprint, runs)).encode())


def fingerprint(run: Run) -> str:
    """A run's share of `runs_digest`."""
    events = "".join(event.model_dump_json() for event in run.events)
    signals = [run.time_s, run.voltages, *([] if run.powers_pu is None else [run.powers_pu])]
    return digest(np.column_stack(signals).tobytes()) + events + run.start_key
