"""The server as seen from outside: what its process takes, its metrics and its log."""

import json
import time

import numpy as np
import psutil
from benchmarks.speed.harness import report
from prometheus_client.parser import text_string_to_metric_families

FLAT_GROWTH = 0.05
SPARE_FILES = 10  # connections and models come and go


class ResourceMonitor:
    def __init__(self, pid: int) -> None:
        self._server = psutil.Process(pid)
        self.resident_mb: list[float] = []
        self.open_files: list[int] = []
        self._spent_s: list[tuple[float, float, float, float]] = []

    def sample(self) -> None:
        self.resident_mb.append(self._server.memory_info().rss / 1e6)
        self.open_files.append(self._server.num_fds())
        own = self._server.cpu_times()
        jobs_s = own.children_user + own.children_system  # of those that have ended
        self._spent_s.append((time.monotonic(), own.user + own.system, jobs_s, time.process_time()))

    def faults(self) -> list[str]:
        """The last quarter against the second, as caches fill during the first."""
        found = []
        for name, mb in self._memory_mb().items():
            if (growth := mb[3] / mb[1] - 1) > FLAT_GROWTH:
                found.append(f"{name} grew by {growth:.1%}, which is over {FLAT_GROWTH:.0%}.")
        files = _medians(self.open_files)
        if files[3] - files[1] > SPARE_FILES:
            found.append(f"The open files grew from {files[1]:.0f} to {files[3]:.0f}.")
        return found

    def print(self) -> None:
        rows = {f"{name}, MB": mb for name, mb in self._memory_mb().items()}
        rows["Median open files"] = _medians(self.open_files)
        report.table(
            ["By quarter", "1", "2", "3", "4"],
            ([name, *map(round, values)] for name, values in rows.items()),
        )
        wall_s, *cpu_s = np.subtract(self._spent_s[-1], self._spent_s[0])
        server, jobs, clients = (f"{each_s / wall_s:.2f}" for each_s in cpu_s)
        print(f"Cores taken: server {server}, jobs that ended {jobs}, clients {clients}.")

    def _memory_mb(self) -> dict[str, list[float]]:
        """A leak raises the median; what piles up under overload shows only in the peak."""
        peaks_mb = [float(quarter.max()) for quarter in np.array_split(self.resident_mb, 4)]
        return {"Median memory": _medians(self.resident_mb), "Peak memory": peaks_mb}


def faults_seen_by(metrics: str, log: str) -> list[str]:
    """Of a server that is idle again. Clients that hung up cannot tell what became of them."""
    found = []
    for family in text_string_to_metric_families(metrics):
        for name, labels, value, *_ in family.samples:
            status = labels.get("status", "")
            failed = name == "voltfold_requests_total" and status[:1] == "5" and status != "503"
            if value and (failed or name == "voltfold_queue_depth"):
                found.append(f"{name} is {value:g} for {labels}.")
    lines = log.splitlines()
    return found + [
        line[:1000] for line in lines if line[:1] != "{" or json.loads(line)["level"] == "error"
    ]


def _medians(samples: list[float] | list[int]) -> list[float]:
    return [float(np.median(quarter)) for quarter in np.array_split(samples, 4)]
