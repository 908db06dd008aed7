"""The clients that ask. Each is a function that runs on a thread until the time is up."""

import math
import random
import socket
import time
from collections.abc import Callable
from functools import partial
from itertools import count, cycle

import httpx
import orjson
from benchmarks.soak import questions
from benchmarks.soak.ledger import BURST, Question
from benchmarks.soak.load import Load
from benchmarks.soak.questions import ROLLOUTS, SERVED
from benchmarks.speed.harness.client import NPZ
from benchmarks.speed.harness.crowd import Exchange, crowd

BURSTS, BURST_CLIENTS, BURST_S = 8, 200, 2.0  # two in each quarter, whose peaks are compared
LISTINGS = "/v1/models", "/v1/grids", "/v1/jobs", "/v1/datasets", "/v1/systems", "/metrics", "/"
CASE = b"""function mpc = triangle
mpc.version = '2'; mpc.baseMVA = 100;
mpc.bus = [1 3 0 0 0 0 1 1 0 110 1 1.1 0.9; 2 2 0 0 0 0 1 1 0 110 1 1.1 0.9
           3 1 80 20 0 0 1 1 0 110 1 1.1 0.9];
mpc.gen = [1 0 0 50 -50 1 100 1 100 0; 2 30 0 50 -50 1 100 1 50 0];
mpc.branch = [1 2 0.01 0.1 0 0 0 0 0 0 1; 2 3 0.01 0.1 0 0 0 0 0 0 1; 1 3 0.01 0.1 0 0 0 0 0 0 1];
"""


class Users:
    def __init__(self, client: httpx.Client, load: Load) -> None:
        self._load = load
        small, larger = questions.singles() + questions.mistakes(), questions.larger(client)
        heavy = {"model": "rts96", "dt_s": 0.5, "scenarios": questions.starts(32, "rts96")}
        self._heavy = Exchange.of(client, heavy, NPZ)
        # They pause, as jobs run at a low priority and get little more than what is left.
        self.all: list[Callable[[], None]] = [
            *(partial(self._ask, small, 0.05, seed) for seed in range(4)),
            *(partial(self._ask, larger, 1.0, seed) for seed in range(2)),
            self._hang_up,
            self._browse,
            self._upload,
            self._overload,
        ]

    def _ask(self, among: list[Question], pause_s: float, seed: int) -> None:
        rng = random.Random(seed)
        with self._load.client() as client:
            while self._load.go_on(rng.uniform(0, 2 * pause_s)):
                self._load.ask(client, rng.choice(among))

    def _hang_up(self) -> None:
        """In the middle of the body, right after it, and in the middle of the reply."""
        body = orjson.dumps({"model": SERVED, "dt_s": 0.01, "scenarios": questions.starts(1000)})
        head = (
            f"POST {ROLLOUTS} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Accept: {NPZ}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        for when in cycle(("sending", "waiting", "reading")):
            if not self._load.go_on(2):
                return
            with socket.create_connection((self._load.url.host, self._load.url.port)) as connection:
                connection.sendall(head.encode() + (body[:1000] if when == "sending" else body))
                if when == "reading":
                    connection.recv(1000)
            self._load.ledger.count("hang-up", f"while {when}")

    def _browse(self) -> None:
        with self._load.client() as client:
            for path in cycle(LISTINGS):
                if not self._load.go_on(0.5):
                    return
                self._load.got("listing", client.get(path))

    def _upload(self) -> None:
        """Each grid is new to the server's caches, and is gone again before the next."""
        with self._load.client() as client:
            for name in (f"grid-{number}" for number in count()):
                added = client.post("/v1/grids", data={"name": name}, files={"file": CASE})
                if self._load.got("upload", added, 201):
                    outage = {"events": [{"type": "trip_branch", "at_s": 1, "branch": "1"}]}
                    body = {"grid": name, "scenarios": [outage]}
                    self._load.got("upload", client.post("/v1/simulations", json=body))
                    self._load.got("upload", client.delete(f"/v1/grids/{name}"), 204)
                if not self._load.go_on(3):
                    return

    def _overload(self) -> None:
        for burst in range(BURSTS):
            due_s = self._load.until_s - self._load.duration_s * (1 - (burst + 0.25) / BURSTS)
            if not self._load.go_on(due_s - time.monotonic()):
                return
            self._load.overloaded_until_s = math.inf
            tally = crowd(self._load.url, [self._heavy], BURST_CLIENTS, BURST_S, pause_s=0.2)
            self._load.overloaded_until_s = time.monotonic()
            self._load.ledger.count(BURST, 200, len(tally.answered_ms))
            self._load.ledger.count(BURST, 503, len(tally.refused_ms))
