"""The latency of single rollouts over HTTP, on an idle server and while it trains.

    python -m benchmarks.jobs_latency

One client asks for 10 s of a line trip, waits for the reply, pauses, and asks again. The training
is a default one of rts96, from the start of its process on, and is submitted again if it ends.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from tests.service.jobs.deployment import Deployment, wait_for

from voltfold.service.jobs.store import JobStore

TARGET_RATIO = 3
PHASE_S, PAUSE_S, WARM_UP_S = 60.0, 0.01, 3.0
TRAINING = {"kind": "train", "model": "mine", "grid": "rts96"}
QUESTION = {
    "model": "ieee14-droop",
    "t_end_s": 10,
    "dt_s": 0.1,
    "scenarios": [{"events": [{"type": "trip_branch", "at_s": 1.0, "branch": "7"}]}],
}


def latencies_ms(
    deployment: Deployment, duration_s: float, between: Callable[[], None] = lambda: None
) -> list[float]:
    found, end = [], time.monotonic() + duration_s
    while time.monotonic() < end:
        began = time.perf_counter()
        deployment.http.post("/v1/rollouts", json=QUESTION).raise_for_status()
        found.append(1000 * (time.perf_counter() - began))
        between()
        time.sleep(PAUSE_S)
    return found


def p99_ms(name: str, measure: Callable[[], list[float]]) -> float:
    psutil.cpu_percent()
    found = measure()
    median, p99 = np.percentile(found, [50, 99])
    print(
        f"{name:10}{len(found):6} requests   p50 {median:6.2f} ms   p99 {p99:6.2f} ms"
        f"   machine {psutil.cpu_percent():3.0f}% busy",
        flush=True,
    )
    return float(p99)


def main() -> None:
    with TemporaryDirectory() as folder, Deployment(Path(folder), redis=False) as deployment:
        deployment.start()
        wait_for(lambda: deployment.answers("/readyz"), "the models")
        latencies_ms(deployment, WARM_UP_S)
        idle_ms = p99_ms("idle", lambda: latencies_ms(deployment, PHASE_S))
        jobs = JobStore(deployment.data_dir)

        def keep_training() -> None:
            if failed := [job.error for job in jobs.page(1, status="failed").jobs]:
                raise RuntimeError(f"The training failed: {failed[0]}")
            if not jobs.unfinished():
                deployment.process_of(deployment.submit(TRAINING))

        keep_training()
        busy_ms = p99_ms("training", lambda: latencies_ms(deployment, PHASE_S, keep_training))
    print(
        f"p99 during training: {busy_ms / idle_ms:.2f} times idle. Target: {TARGET_RATIO} or less."
    )
    sys.exit(busy_ms > TARGET_RATIO * idle_ms)


if __name__ == "__main__":
    main()
