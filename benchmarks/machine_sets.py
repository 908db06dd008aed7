"""Sets of recorded runs of machines, which of their runs are kept for testing, and the errors."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Events = list[dict[str, Any]]


class RecordedSet(NamedTuple):
    folder: Path
    time_s: np.ndarray
    bus_ids: np.ndarray
    voltages: np.ndarray  # (run, time, bus); NaN after a stop
    events: list[Events]
    numbers: np.ndarray  # (run,) among all of the folder's

    @classmethod
    def read(cls, folder: Path) -> "RecordedSet":
        """Faults in runs.npz, on impedance loads; or mild events as CSV, on constant power."""
        if (folder / "runs.npz").exists():
            arrays = np.load(folder / "runs.npz")
            events = json.loads(str(arrays["events"]))
            time_s, buses, voltages = (arrays[name] for name in ("time_s", "bus_ids", "voltages"))
        else:
            by_name = json.loads((folder / "events.json").read_text())
            events, tables = list(by_name.values()), [pd.read_csv(folder / n) for n in by_name]
            buses = np.array([c.removeprefix("vm_pu_") for c in tables[0] if c.startswith("vm_pu")])
            vm, va = (
                np.array([table[[f"{kind}_{bus}" for bus in buses]] for table in tables])
                for kind in ("vm_pu", "va_degree")
            )
            time_s, voltages = tables[0]["time_s"].to_numpy(), vm * np.exp(1j * np.radians(va))
        return cls(folder, time_s, buses, voltages, events, np.arange(len(events)))

    @property
    def is_mild(self) -> bool:
        return not (self.folder / "runs.npz").exists()

    @property
    def grid_options(self) -> dict[str, Any]:
        loads = {"load_break_pu": 0} if self.is_mild else {"load_model": "impedance"}
        return {"frequency_hz": 60, **loads}

    def split(self) -> tuple["RecordedSet", "RecordedSet"]:
        """For training and for testing. Every fourth of the branches and units that trip is for
        testing, with all runs that trip it; of a mild set, every third of the branches."""
        tripped = [{_tripped(event) for event in run} - {None} for run in self.events]
        elements = sorted(set().union(*tripped))
        unseen = [e for e in elements if e[0] == "branch"][::3] if self.is_mild else elements[1::4]
        is_test = np.array([bool(each.intersection(unseen)) for each in tripped])
        return self.only(~is_test), self.only(is_test)

    def only(self, runs: np.ndarray) -> "RecordedSet":
        events = [run for run, kept in zip(self.events, runs, strict=True) if kept]
        return self._replace(
            voltages=self.voltages[runs], events=events, numbers=self.numbers[runs]
        )

    def with_noise(self, noise_pu: float) -> "RecordedSet":
        real, imag = np.random.default_rng(0).standard_normal((2, *self.voltages.shape))
        return self._replace(voltages=self.voltages + noise_pu * (real + 1j * imag))

    def save(self, file: Any, **more: Any) -> None:
        arrays = {"time_s": self.time_s, "bus_ids": self.bus_ids, "voltages": self.voltages}
        np.savez(file, **arrays, events=json.dumps(self.events), **more)

    @property
    def snapshots(self) -> np.ndarray:
        """(run,) the name of each one's case file, in a set of several dispatches."""
        return np.load(self.folder / "runs.npz")["snapshots"][self.numbers]

    def by_dispatch(self) -> tuple["RecordedSet", "RecordedSet"]:
        """The runs of the first half of its snapshots, and the others."""
        known = sorted(set(self.snapshots))
        is_first = np.isin(self.snapshots, known[: len(known) // 2])
        return self.only(is_first), self.only(~is_first)

    def errors(self, ours: np.ndarray) -> np.ndarray:
        """(2, run) the swing and the drift error, over the frames after a run's last event.

        Where ours has stopped and the recording has not, nothing is taken to change.
        """
        last_s = [max(e.get("clear_s", e["at_s"]) for e in run) for run in self.events]
        counted = (self.time_s > np.c_[last_s]) & np.isfinite(self.voltages[..., 0])
        squares = _squares(ours, self.voltages, counted)
        return np.sqrt(squares[:, 0] / squares[:, 1])


def pooled_errors(ours: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """The swing and the drift error over all frames of all runs together."""
    squares = _squares(ours, true, np.isfinite(true[..., 0])).sum(axis=2)
    swing, drift = np.sqrt(squares[:, 0] / squares[:, 1]).tolist()
    return swing, drift


def _squares(ours: np.ndarray, true: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """(swing or drift, ours or "nothing changes", run)."""
    start = true[:, :1]
    both = [np.where(np.isnan(v), start, v) for v in (ours, true)]
    unturned = [v * np.exp(-1j * np.angle((v / start).mean(2, keepdims=True))) for v in both]
    differences = np.array([[a - b, b - start] for a, b in (unturned, both)])
    return ((np.abs(differences) ** 2).sum(axis=-1) * counted).sum(axis=-1)


def _tripped(event: dict[str, Any]) -> tuple[str, int] | None:
    element = {"trip_branch": "branch", "trip_source": "bus"}.get(event["type"])
    return element and (element, int(event[element]))
