"""A mixed load on a server on loopback, while it trains, screens and promotes.

    python -m benchmarks.soak [--minutes 10]

It checks that there is no 5xx but 503 under overload, that each answer is, byte for byte, what the
version that it names gives when the server is idle, and that the server's memory stays flat.
Clients pause between requests, as jobs run at a low priority and need what is left of the cores.
"""

import argparse
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from benchmarks.server import Server, started_server
from benchmarks.soak.ledger import Ledger
from benchmarks.soak.users import Users
from benchmarks.speed import report

FLAT_GROWTH = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=10)
    duration_s = 60 * parser.parse_args().minutes
    with started_server() as server:
        ledger, process, resident_mb = Ledger(), psutil.Process(server.pid), []
        users = Users(server.client, ledger, duration_s)
        with ThreadPoolExecutor(len(users.all)) as threads:
            running = [threads.submit(user) for user in users.all]
            while users.go_on():
                resident_mb.append(process.memory_info().rss / 1e6)
                time.sleep(0.25)
        for user in running:
            user.result()
        compared = ledger.compare_with_idle(server.client)
        ledger.faults += _faults_seen_by(server)
    peaks_mb = [quarter.max() for quarter in np.array_split(resident_mb, 4)]
    growth = peaks_mb[3] / peaks_mb[1] - 1  # caches fill during the first quarter
    if growth > FLAT_GROWTH:
        ledger.faults.append(f"Memory grew by {growth:.1%}, which is over {FLAT_GROWTH:.0%}.")
    rows = [[kind, outcome, count] for (kind, outcome), count in sorted(ledger.counts.items())]
    report.table(["Kind", "Outcome", "Count"], rows)
    print(f"{compared:,} answers were compared with the idle server's.")
    print(f"Peak memory by quarter: {', '.join(f'{mb:.0f}' for mb in peaks_mb)} MB.")
    print("\n".join([*ledger.faults[:20], f"Faults: {len(ledger.faults)}. Target: 0."]))
    sys.exit(bool(ledger.faults))


def _faults_seen_by(server: Server) -> list[str]:
    """Clients that hung up cannot tell what became of their requests."""
    metrics = server.client.get("/metrics").text
    failed = re.findall(r'^voltfold_requests_total.*status="5(?!03).*', metrics, re.MULTILINE)
    stuck = re.findall(r"^voltfold_queue_depth\S* [1-9].*", metrics, re.MULTILINE)
    lines = server.log.read_text().splitlines()
    logged = [line for line in lines if line[:1] != "{" or json.loads(line)["level"] == "error"]
    return [*failed, *stuck, *(line[:1000] for line in logged)]


if __name__ == "__main__":
    main()
