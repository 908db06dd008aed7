"""Talks to `andes_script.py`, which runs in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from benchmarks.speed.harness.client import Document
from scipy.interpolate import CubicSpline

from voltfold.grid_cases.arrays import Complexes, Reals

SCRIPT = Path(__file__).with_name("andes_script.py")


def installed_version() -> str | None:
    try:
        return metadata.version("andes")
    except metadata.PackageNotFoundError:
        return None


class Run(NamedTuple):
    voltages: Complexes | None  # (time, bus), unless it stopped early
    steps_cpu_s: float
    whole_cpu_s: float  # with the loading, the power flow and the initialisation


@dataclass(frozen=True)
class Andes:
    process: subprocess.Popen[str]
    case: str = "ieee39/ieee39_full.xlsx"
    dispatch: Document = field(default_factory=dict)  # changes to the case's own

    def matpower_text(self) -> str:
        return self.ask({})["matpower"]

    def simulate(self, events: list[Document], time_s: Reals, step_s: float | None = None) -> Run:
        answer = self.ask({"events": events, "t_end_s": time_s[-1], "step_s": step_s})
        return Run(sampled(answer, events, time_s), answer["cpu_s"], answer["whole_cpu_s"])

    def ask(self, request: Document) -> Document:
        request = {"case": self.case, "dispatch": self.dispatch} | request
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise RuntimeError("ANDES's process ended; its own message is above.")
        return json.loads(line)


@contextmanager
def running_andes(cache: Path) -> Iterator[Andes]:
    """Its home, where it keeps the code that it generates and compiles, is inside `cache`."""
    home = cache.resolve() / f"andes-{installed_version()}-home"
    home.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as temporary:
        own = {"HOME": home, "USERPROFILE": home, "NUMBA_CACHE_DIR": home, "TMPDIR": temporary}
        own |= {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}  # spinning would count as work
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
        with subprocess.Popen(
            [sys.executable, "-I", SCRIPT],
            cwd=temporary,
            env=inherited | {name: str(value) for name, value in own.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            yield Andes(process)


def sampled(answer: Document, events: list[Document], time_s: Reals) -> Complexes | None:
    """An answer's voltages as (time, bus), unless it stopped early."""
    if not answer["finished"]:
        return None
    polar = np.stack([answer["vm_pu"], answer["va_rad"]], axis=-1)
    jumps_s = [event[key] for event in events for key in ("at_s", "clear_s") if key in event]
    samples = resampled(np.array(answer["time_s"]), polar, jumps_s, time_s)
    return samples[..., 0] * np.exp(1j * samples[..., 1])


def resampled(steps_s: Reals, values: Reals, jumps_s: list[float], time_s: Reals) -> Reals:
    """By cubic splines, none of which crosses a jump. A value at a jump's time is from before."""
    edges_s = np.unique(jumps_s) + 1e-9
    given, wanted = np.searchsorted(edges_s, steps_s), np.searchsorted(edges_s, time_s)
    samples = np.empty((len(time_s), *values.shape[1:]))
    for piece in np.unique(wanted):
        spline = CubicSpline(steps_s[given == piece], values[given == piece])
        samples[wanted == piece] = spline(time_s[wanted == piece])
    return samples
