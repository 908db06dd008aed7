"""Time and memory of a large study, from the request to the ranked table, on a real server.

    python -m benchmarks.study_scale [SCENARIOS ...]

Each scenario is 10 s of ieee14-droop from a random start, with all metrics and the default limits.
Memory is the peak of the job's process, and of that and the server together, with the CSV's
download. The baseline is the same screening on the physical simulator, from 1024 scenarios.
"""

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from tests.service.jobs.deployment import Deployment, wait_for

from voltfold.service.stores import Stores
from voltfold.service.studies.settings import StudySettings
from voltfold.service.studies.study import Study

SIZES = 10_000, 100_000
MOST_S, MOST_GB, MOST_GROWTH = 90, 1.5, 1.15


def settings(count: int) -> dict:
    return {"model": "ieee14-droop", "t_end_s": 10, "monte_carlo": {"count": count}}


class Meter(threading.Thread):
    def __init__(self, server: psutil.Process) -> None:
        super().__init__(daemon=True)
        self.server, self.done = server, threading.Event()
        self.job_gb = self.both_gb = self.cpu_s = 0.0

    def run(self) -> None:
        while not self.done.wait(0.1):
            with suppress(psutil.Error):
                children = self.server.children()
                job_gb = sum(child.memory_info().rss for child in children) / 1e9
                self.job_gb = max(self.job_gb, job_gb)
                self.both_gb = max(self.both_gb, job_gb + self.server.memory_info().rss / 1e9)
                self.cpu_s = max([self.cpu_s, *(sum(child.cpu_times()[:2]) for child in children)])


def measure(deployment: Deployment, count: int) -> tuple[float, Meter]:
    meter = Meter(psutil.Process(deployment.processes["server"].pid))
    meter.start()
    began = time.perf_counter()
    job = deployment.ended(deployment.submit({"kind": "study"} | settings(count)))
    assert job["status"] == "succeeded", job["error"]
    path = f"/v1/jobs/{job['id']}/results"
    assert deployment.http.get(path).json()["total"] == count
    took_s = time.perf_counter() - began
    with deployment.http.stream("GET", path, headers={"Accept": "text/csv"}) as reply:
        assert sum(1 for _ in reply.iter_lines()) == count + 1
    meter.done.set()
    print(
        f"{count:9,} scenarios {took_s:6.1f} s ({meter.cpu_s:.0f} CPU s)"
        f"   job {meter.job_gb:.2f} GB   with the server {meter.both_gb:.2f} GB"
        f"   CSV {time.perf_counter() - began - took_s:.1f} s   {job['result']['verdicts']}"
    )
    return took_s, meter


def baseline(data_dir: Path) -> None:
    given = StudySettings(**settings(1024))
    study = Study.of(given, Stores.at(data_dir))
    scenarios = [each.scenario for each in study.scenarios(range(study.size))]
    for name, run in (("model", study.screener.screen), ("simulator", study.screener.simulate)):
        run(scenarios[:8])
        began = time.process_time()
        run(scenarios)
        print(f"{name:>9}: {1000 * (time.process_time() - began) / study.size:.2f} CPU ms each")


def main() -> int:
    sizes = [int(size) for size in sys.argv[1:]] or SIZES
    with TemporaryDirectory() as folder, Deployment(Path(folder), redis=False) as deployment:
        deployment.start()
        wait_for(lambda: deployment.answers("/readyz"), "the engine", every_s=0.5)
        results = [measure(deployment, count) for count in sizes]
        baseline(deployment.data_dir)
    (_, first), (took_s, last) = results[0], results[-1]
    flat = last.job_gb <= MOST_GROWTH * first.job_gb
    print(f"Targets: {MOST_S} s and {MOST_GB} GB for {SIZES[-1]:,}, and flat memory.")
    return 0 if took_s <= MOST_S and last.both_gb <= MOST_GB and flat else 1


if __name__ == "__main__":
    sys.exit(main())
