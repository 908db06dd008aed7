"""Many clients at once, on one thread and bare sockets, as they share the server's cores."""

import asyncio
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle

import httpx
import numpy as np
import orjson
from benchmarks.speed.harness.client import JSON, Document, post, voltages_in


@dataclass(frozen=True)
class Exchange:
    """A request as it goes over the wire, and what an idle server answers to it."""

    message: bytes
    kind: str
    answer: bytes

    @classmethod
    def of(cls, client: httpx.Client, request: Document, kind: str) -> "Exchange":
        body, answer = orjson.dumps(request), post(client, request, kind)
        voltages_in(answer, kind)
        head = (
            f"POST /v1/rollouts HTTP/1.1\r\nHost: {client.base_url.netloc.decode()}\r\n"
            f"Content-Type: {JSON}\r\nAccept: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        return cls(head.encode() + body, kind, answer)

    def check(self, answer: bytes) -> None:
        """Equal bytes cost next to nothing. A zip's may differ, as it can hold a date."""
        if answer != self.answer and not np.array_equal(
            voltages_in(answer, self.kind), voltages_in(self.answer, self.kind)
        ):
            raise RuntimeError("An answer under load differs from the idle server's.")


@dataclass
class Tally:
    answered_ms: list[float] = field(default_factory=list)
    refused_ms: list[float] = field(default_factory=list)  # with 503 and Retry-After
    wall_s: float = 0.0
    cpu_s: float = 0.0  # of the clients


def crowd(
    url: httpx.URL, exchanges: Sequence[Exchange], clients: int, seconds: float, pause_s: float = 0
) -> Tally:
    """Each client asks again as soon as it has an answer, or about `pause_s` after a refusal.

    They also arrive spread over `pause_s`.
    """
    tally, turns, rng = Tally(), cycle(exchanges), random.Random(0)
    cpu_before_s, before_s = time.thread_time(), time.perf_counter()
    pauses_s = iter(lambda: rng.uniform(0, 2 * pause_s), None)

    async def everyone() -> None:
        until_s = before_s + seconds
        await asyncio.gather(
            *(_client(url, turns, pauses_s, until_s, tally) for _ in range(clients))
        )

    asyncio.run(everyone())
    tally.wall_s, tally.cpu_s = time.perf_counter() - before_s, time.thread_time() - cpu_before_s
    return tally


async def _client(
    url: httpx.URL,
    turns: Iterator[Exchange],
    pauses_s: Iterator[float],
    until_s: float,
    tally: Tally,
) -> None:
    await asyncio.sleep(next(pauses_s))
    while time.perf_counter() < until_s:
        reader, writer = await asyncio.open_connection(url.host, url.port, limit=2**22)
        head = b""
        try:
            while time.perf_counter() < until_s and b"connection: close" not in head:
                exchange, before_s = next(turns), time.perf_counter()
                writer.write(exchange.message)
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = int(head.partition(b"content-length:")[2].partition(b"\r\n")[0])
                body = await reader.readexactly(length)
                taken_ms = 1000 * (time.perf_counter() - before_s)
                if head.startswith(b"http/1.1 200"):
                    exchange.check(body)
                    tally.answered_ms.append(taken_ms)
                elif head.startswith(b"http/1.1 503") and b"retry-after:" in head:
                    tally.refused_ms.append(taken_ms)
                    await asyncio.sleep(next(pauses_s))
                else:
                    raise RuntimeError(f"Under load the server answered {head + body[:500]!r}.")
        finally:
            writer.close()
