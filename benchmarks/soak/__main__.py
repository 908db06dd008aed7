"""A mixed load on a server on loopback, while it trains, screens and promotes.

    python -m benchmarks.soak [--minutes 10]

It checks that there is no 5xx but 503 under overload, that each answer is, byte for byte, what the
version that it names gives on a fresh and idle server, that a promotion holds from the next request
on, and that the server's memory and open files stay flat. A run in which no training was promoted,
or no burst overloaded the server, has not shown that, and fails too.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from benchmarks.server import running_server, started_server
from benchmarks.soak.admin import Admin
from benchmarks.soak.ledger import Ledger
from benchmarks.soak.load import Load
from benchmarks.soak.monitor import ResourceMonitor, faults_seen_by
from benchmarks.soak.questions import SERVED
from benchmarks.soak.users import Users
from benchmarks.speed.harness import report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=10)
    duration_s = 60 * parser.parse_args().minutes
    with started_server() as server:
        ledger = Ledger()
        load = Load(server.client.base_url, ledger, duration_s)
        admin = Admin(server.client, load)
        everyone = [*admin.all, *Users(server.client, load).all]
        resources = ResourceMonitor(server.pid)
        load.begin()
        with ThreadPoolExecutor(len(everyone)) as threads:
            running = [threads.submit(user) for user in everyone]
            while load.go_on():
                resources.sample()
                time.sleep(0.25)
        ledger.faults += [f"A client failed: {e!r}" for each in running if (e := each.exception())]
        with running_server() as fresh:
            _copy_models(server.client, fresh)
            compared = ledger.compare_with_idle(fresh)
        ledger.faults += faults_seen_by(server.client.get("/metrics").text, server.log.read_text())
    faults = [*ledger.not_shown(), *resources.faults(), *ledger.faults]
    rows = [[kind, outcome, count] for (kind, outcome), count in sorted(ledger.counts.items())]
    report.table(["Kind", "Outcome", "Count"], rows)
    resources.print()
    print(f"{compared:,} answers were compared with a fresh server's.")
    print("\n".join([*faults[:20], f"Faults: {len(faults)}. Target: 0."]))
    sys.exit(bool(faults))


def _copy_models(source: httpx.Client, target: httpx.Client) -> None:
    """In order, so that they get the same numbers."""
    shipped = {model["name"] for model in target.get("/v1/models").json()["models"]}
    for model in source.get("/v1/models").json()["models"]:
        path = f"/v1/models/{model['name']}/versions"
        for number in model["versions"][model["name"] in shipped :]:
            archive = source.get(f"{path}/{number}/archive").raise_for_status().content
            target.post(path, files={"file": archive}).raise_for_status()
    target.put(f"/v1/models/{SERVED}/aliases/production", json={"version": 1}).raise_for_status()


if __name__ == "__main__":
    main()
