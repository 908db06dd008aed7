"""What was asked and answered, kept as digests until the server is idle."""

import hashlib
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass

import httpx
import orjson
from benchmarks.speed.harness.client import JSON, NPZ, Document, arrays_of

TRAINING, PROMOTED, BURST = "training", "promoted", "burst"


@dataclass(frozen=True, eq=False)
class Question:
    kind: str
    path: str
    body: Document
    accept: str = JSON
    status: int = 200  # that it should get

    def ask(self, client: httpx.Client, version: str | None = None) -> httpx.Response:
        body = self.body | {"model": version} if version else self.body
        headers = {"Content-Type": JSON, "Accept": self.accept}
        return client.post(self.path, content=orjson.dumps(body), headers=headers)


def version_in(reply: httpx.Response) -> str | None:
    """None for a simulation or a refusal."""
    if reply.headers["content-type"] == NPZ:
        arrays = arrays_of(reply.content)
        return str(arrays["model"]) if "model" in arrays else None
    return orjson.loads(reply.content).get("model")


class Ledger:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()  # by kind and outcome
        self.faults: list[str] = []
        self._digests: dict[tuple[Question, str | None], Counter[bytes]] = defaultdict(Counter)
        self._lock = threading.Lock()

    def count(self, kind: str, outcome: object, times: int = 1) -> None:
        with self._lock:
            self.counts[kind, str(outcome)] += times

    def expect(self, kind: str, reply: httpx.Response, status: int, overloaded: bool) -> bool:
        self.count(kind, reply.status_code)
        excused = overloaded and reply.status_code == 503 and "retry-after" in reply.headers
        if reply.status_code != status and not excused:
            self.faults.append(f"{kind}: {reply.status_code} for {status}: {reply.text[:300]}")
        return reply.status_code == status

    def keep(self, question: Question, version: str | None, reply: httpx.Response) -> None:
        digest = _digest(reply)
        with self._lock:
            self._digests[question, version][digest] += 1

    def not_shown(self) -> list[str]:
        """What had to happen under load, and did not."""
        needed = {
            (TRAINING, PROMOTED): "No training ended in a promotion under load.",
            (BURST, "503"): "No burst overloaded the server.",
        }
        return [words for key, words in needed.items() if not self.counts[key]]

    def compare_with_idle(self, client: httpx.Client) -> int:
        """Gives the number of answers compared."""
        for (question, version), digests in self._digests.items():
            if wrong := digests.total() - digests[_digest(question.ask(client, version))]:
                self.faults.append(
                    f"{question.kind}: {wrong} answers differ from the idle ones of {version}."
                )
        return sum(digests.total() for digests in self._digests.values())


def _digest(reply: httpx.Response) -> bytes:
    return hashlib.sha256(reply.content).digest()
