"""How long a training job stands still after its worker is killed.

    python -m benchmarks.jobs_recovery

The clock runs from the signal to the first checkpoint that the next attempt writes. With Redis a
second worker is waiting; the embedded queue's server is started again at once. A frozen worker
stands for a lost machine, which gives no sign but silence.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.service.jobs.deployment import ENDLESS, Deployment, wait_for

from voltfold.service.jobs.store import JobStore

TARGET_S = 60
REPEATS = 3


def recovery_s(*, redis: bool, frozen: bool) -> float:
    with TemporaryDirectory() as folder, Deployment(Path(folder), redis=redis) as deployment:
        deployment.start()
        job_id, jobs = deployment.submit(ENDLESS, model="mine"), JobStore(deployment.data_dir)
        process = deployment.under_way(job_id)
        if redis:
            deployment.start("worker-2")
            wait_for(lambda: deployment.logs().count("Taking jobs") == 2, "the second worker")
        with jobs.locked(job_id):  # a frozen process would keep it, which a lost machine does not
            began = time.monotonic()
            if frozen:
                process.parent().suspend()
                process.kill()
            else:
                deployment.kill(deployment.runner)
        if not redis:
            deployment.start()
        [checkpoint] = deployment.checkpoints(job_id)
        wait_for(lambda: jobs.get(job_id).attempt == 2, "the second attempt")
        before = checkpoint.read_bytes()
        wait_for(lambda: checkpoint.read_bytes() != before, "a new checkpoint")
        took_s = time.monotonic() - began
        if "Resuming from checkpoint" not in jobs.log_tail(job_id):
            raise RuntimeError("The job started over instead of resuming.")
        return took_s


def main() -> None:
    cases = {
        "embedded queue, server killed": {"redis": False, "frozen": False},
        "Redis, worker killed": {"redis": True, "frozen": False},
        "Redis, worker frozen": {"redis": True, "frozen": True},
    }
    worst_s = 0.0
    for name, case in cases.items():
        times_s = [recovery_s(**case) for _ in range(REPEATS)]
        worst_s = max(worst_s, *times_s)
        print(f"{name:32}" + "".join(f"{each:7.1f} s" for each in times_s), flush=True)
    print(f"Worst: {worst_s:.1f} s. Target: {TARGET_S} s or less.")
    sys.exit(worst_s > TARGET_S)


if __name__ == "__main__":
    main()
