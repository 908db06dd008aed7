"""The clients of the load. Each is a function that runs on a thread until the time is up."""

import math
import random
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, cycle

import httpx
import orjson
from benchmarks.server import PATIENCE_S
from benchmarks.soak import questions
from benchmarks.soak.ledger import Ledger, Question, version_in
from benchmarks.soak.questions import FLEET, GRID, PLUGIN_MODEL, ROLLOUTS, SERVED, SYSTEM
from benchmarks.speed.client import NPZ, Document
from benchmarks.speed.crowd import Exchange, crowd

BURSTS, BURST_CLIENTS, BURST_S = 8, 200, 2.0  # two in each quarter, whose peaks are compared
LISTINGS = "/v1/models", "/v1/grids", "/v1/jobs", "/v1/datasets", "/v1/systems", "/metrics", "/"
JOBS: dict[str, Document] = {
    "plugin training": {"kind": "train", "model": PLUGIN_MODEL, "system": SYSTEM}
    | {"segments": 16, "runs": 6, "epochs": 8},
    "study": {"kind": "study", "model": SERVED, "monte_carlo": {"count": 2000}},
    "training": {"kind": "train", "model": SERVED, "grid": GRID, "runs": 20},
}
CASE = b"""function mpc = triangle
mpc.version = '2'; mpc.baseMVA = 100;
mpc.bus = [1 3 0 0 0 0 1 1 0 110 1 1.1 0.9; 2 2 0 0 0 0 1 1 0 110 1 1.1 0.9
           3 1 80 20 0 0 1 1 0 110 1 1.1 0.9];
mpc.gen = [1 0 0 50 -50 1 100 1 100 0; 2 30 0 50 -50 1 100 1 50 0];
mpc.branch = [1 2 0.01 0.1 0 0 0 0 0 0 1; 2 3 0.01 0.1 0 0 0 0 0 0 1; 1 3 0.01 0.1 0 0 0 0 0 0 1];
"""


class Users:
    def __init__(self, client: httpx.Client, ledger: Ledger, duration_s: float) -> None:
        self._url, self._ledger, self._duration_s = client.base_url, ledger, duration_s
        for shipped in GRID, FLEET:  # two versions that answer differently
            archive = client.get(f"/v1/models/{shipped}/versions/1/archive").content
            client.post(f"/v1/models/{SERVED}/versions", files={"file": archive}).raise_for_status()
        _promote(client, 1).raise_for_status()
        small, self._larger = questions.singles() + questions.mistakes(), questions.larger(client)
        heavy = {"model": "rts96", "dt_s": 0.5, "scenarios": questions.starts(32, "rts96")}
        self._heavy = Exchange.of(client, heavy, NPZ)
        self._overloaded_until_s = -math.inf
        self._until_s = time.monotonic() + duration_s
        self.all: list[Callable[[], None]] = [
            *(partial(self._ask, small, 0.05, seed) for seed in range(4)),
            *(partial(self._ask, self._larger, 1.0, seed) for seed in range(2)),
            self._hang_up,
            self._browse,
            self._upload,
            self._promote,
            self._overload,
            self._keep_jobs_going,
        ]

    def go_on(self, after_s: float = 0) -> bool:
        time.sleep(max(min(after_s, self._until_s - time.monotonic()), 0))
        return time.monotonic() < self._until_s

    @contextmanager
    def _client(self) -> Iterator[httpx.Client]:
        limits = httpx.Limits(keepalive_expiry=1)  # sooner than the server closes a connection
        with httpx.Client(
            base_url=self._url, timeout=PATIENCE_S, limits=limits, trust_env=False
        ) as client:
            yield client

    def _got(self, kind: str, reply: httpx.Response, status: int = 200) -> bool:
        began_s = time.monotonic() - reply.elapsed.total_seconds()
        return self._ledger.expect(kind, reply, status, began_s < self._overloaded_until_s)

    def _ask(self, among: list[Question], pause_s: float, seed: int) -> None:
        rng = random.Random(seed)
        with self._client() as client:
            while self.go_on(rng.uniform(0, 2 * pause_s)):
                question = rng.choice(among)
                answered = self._got(question.kind, reply := question.ask(client), question.status)
                if answered and question.status != 404:  # which lists the models of the moment
                    self._ledger.keep(question, reply)

    def _hang_up(self) -> None:
        """In the middle of the body, right after it, and in the middle of the reply."""
        body = orjson.dumps({"model": SERVED, "dt_s": 0.01, "scenarios": questions.starts(1000)})
        head = (
            f"POST {ROLLOUTS} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Accept: {NPZ}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        for when in cycle(("sending", "waiting", "reading")):
            if not self.go_on(2):
                return
            with socket.create_connection((self._url.host, self._url.port)) as connection:
                connection.sendall(head.encode() + (body[:1000] if when == "sending" else body))
                if when == "reading":
                    connection.recv(1000)
            self._ledger.count("hang-up", f"while {when}")

    def _browse(self) -> None:
        with self._client() as client:
            for path in cycle(LISTINGS):
                if not self.go_on(0.5):
                    return
                self._got("listing", client.get(path))

    def _upload(self) -> None:
        """Each grid is new to the server's caches, and is gone again before the next."""
        with self._client() as client:
            for name in (f"grid-{number}" for number in count()):
                added = client.post("/v1/grids", data={"name": name}, files={"file": CASE})
                if self._got("upload", added, 201):
                    outage = {"events": [{"type": "trip_branch", "at_s": 1, "branch": "1"}]}
                    body = {"grid": name, "scenarios": [outage]}
                    self._got("upload", client.post("/v1/simulations", json=body))
                    self._got("upload", client.delete(f"/v1/grids/{name}"), 204)
                if not self.go_on(3):
                    return

    def _promote(self) -> None:
        """Each version in turn, the trained ones too. The very next request must get it."""
        probe = Question("after a promotion", ROLLOUTS, {"model": SERVED, "scenarios": [{}]})
        with self._client() as client:
            for turn in count(1):
                if not self.go_on(1):
                    return
                versions = client.get(f"/v1/models/{SERVED}").json()["versions"]
                wanted = versions[turn % len(versions)]
                self._got("promotion", _promote(client, wanted))
                if self._got(probe.kind, reply := probe.ask(client)):
                    # Or a job has promoted its own version in between.
                    now = client.get(f"/v1/models/{SERVED}").json()["aliases"]["production"]
                    if version_in(reply) not in (f"{SERVED}@{wanted}", f"{SERVED}@{now}"):
                        self._ledger.faults.append(f"{version_in(reply)} answered for {wanted}.")
                    self._ledger.keep(probe, reply)

    def _overload(self) -> None:
        for burst in range(BURSTS):
            due_s = self._until_s - self._duration_s * (1 - (burst + 0.25) / BURSTS)
            if not self.go_on(due_s - time.monotonic()):
                return
            self._overloaded_until_s = math.inf
            tally = crowd(self._url, [self._heavy], BURST_CLIENTS, BURST_S, pause_s=0.2)
            self._overloaded_until_s = time.monotonic()
            self._ledger.count("burst", 200, len(tally.answered_ms))
            self._ledger.count("burst", 503, len(tally.refused_ms))

    def _keep_jobs_going(self) -> None:
        """Each kind at least once. The last one may end after the load."""
        with self._client() as client:
            for seed, (kind, request) in enumerate(cycle(JOBS.items())):
                if seed >= len(JOBS) and not self.go_on():
                    return
                own = request if kind == "study" else request | {"seed": seed}
                job = client.post("/v1/jobs", json=own).raise_for_status().json()
                while job["status"] in ("queued", "running"):
                    time.sleep(1)
                    job = client.get(f"/v1/jobs/{job['id']}").raise_for_status().json()
                when = "under load" if self.go_on() else "afterwards"
                self._ledger.count(kind, f"{job['status']} {when}")
                if job["status"] != "succeeded":
                    self._ledger.faults.append(f"{kind}: {job['status']}: {job['error']}")
                elif seed == 0:
                    self._larger.append(questions.of_the_plugin(client, job["result"]["model"]))


def _promote(client: httpx.Client, version: int) -> httpx.Response:
    return client.put(f"/v1/models/{SERVED}/aliases/production", json={"version": version})
