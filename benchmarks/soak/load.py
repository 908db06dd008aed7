"""What the clients share: the time that is left, and what the server owes them right now."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from benchmarks.server import PATIENCE_S
from benchmarks.soak.ledger import Ledger, Question, version_in
from benchmarks.soak.questions import RETRAINED


class Load:
    def __init__(self, url: httpx.URL, ledger: Ledger, duration_s: float) -> None:
        self.url, self.ledger, self.duration_s = url, ledger, duration_s
        self.until_s, self.overloaded_until_s = math.inf, -math.inf
        self.last_promoted = 1  # the version of RETRAINED that a job was last seen to promote

    def begin(self) -> None:
        self.until_s = time.monotonic() + self.duration_s

    def go_on(self, after_s: float = 0) -> bool:
        time.sleep(max(min(after_s, self.until_s - time.monotonic()), 0))
        return time.monotonic() < self.until_s

    @contextmanager
    def client(self) -> Iterator[httpx.Client]:
        limits = httpx.Limits(keepalive_expiry=1)  # sooner than the server closes a connection
        with httpx.Client(
            base_url=self.url, timeout=PATIENCE_S, limits=limits, trust_env=False
        ) as client:
            yield client

    def got(self, kind: str, reply: httpx.Response, status: int = 200) -> bool:
        began_s = time.monotonic() - reply.elapsed.total_seconds()
        return self.ledger.expect(kind, reply, status, began_s < self.overloaded_until_s)

    def ask(self, client: httpx.Client, question: Question) -> str | None:
        """Gives the version that answered, if one did."""
        oldest, reply = self.last_promoted, question.ask(client)
        # A 404 lists the models of the moment, and so cannot be compared later.
        if not self.got(question.kind, reply, question.status) or question.status == 404:
            return None
        version = version_in(reply)
        self.ledger.keep(question, version, reply)
        name, _, number = (version or "").partition("@")
        if name == RETRAINED and int(number) < oldest:
            self.ledger.faults.append(f"{version} answered after version {oldest} was promoted.")
        return version
