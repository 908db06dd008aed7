"""Runs as a learner gets them, whatever file or simulator they came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.stored import digest


@dataclass(frozen=True, eq=False)
class Run:
    """The sources' hidden states are in equilibrium at t = 0."""

    name: str
    time_s: Reals  # (sample,) from 0, strictly rising, at any spacing
    voltages: Complexes  # (sample, bus) all finite; at an event's time, the state just after it
    events: tuple[Event, ...] = ()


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
    return digest(np.c_[run.time_s, run.voltages].tobytes()) + events
