"""Sends a reply whole or as it is made."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import TypeVar

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from voltfold.service.api.disconnect import Listener
from voltfold.service.api.metrics import Metrics
from voltfold.service.api.middleware.admission import CLAIM
from voltfold.service.api.negotiation import prefers
from voltfold.service.inference.encoding import NPZ
from voltfold.service.inference.memory_budget import Claim
from voltfold.service.inference.npz import Piece, Pieces
from voltfold.service.inference.workers import Worker

T = TypeVar("T")

# The server copies a chunk, and keeps it until the client has taken it.
_CHUNK_BYTES = 2**20
_BUFFERED_BYTES = 2**16  # what the server takes without making the next chunk wait


def prefers_npz(request: Request) -> bool:
    return prefers(request.headers.get("accept", ""), NPZ)


class Delivery(Response):
    """A reply that `deliver` makes. Until it sends something, an error is an ordinary refusal."""

    def __init__(self, deliver: Callable[["Delivery"], Awaitable[None]], *, as_npz: bool) -> None:
        self._deliver, self.as_npz, self._begun = deliver, as_npz, False
        media_type = NPZ if as_npz else "application/json"
        self.status_code, self.background = 200, None
        self.raw_headers = [(b"content-type", media_type.encode()), (b"vary", b"Accept")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.claim: Claim = scope[CLAIM]
        self._metrics: Metrics = scope["app"].state.metrics
        self._send, self._listener = send, Listener(receive)
        with closing(self._listener):
            await self._deliver(self)

    async def result_of(self, work: Future[T]) -> T:
        return await self._listener.result_of(work)

    def timed(self, worker: Worker, work: Callable[[], T]) -> Callable[[], T]:
        """Counts how long the work waits from now until the worker takes it."""
        queued_s = time.perf_counter()

        def counted() -> T:
            self._metrics.count_wait(worker.device, time.perf_counter() - queued_s)
            return work()

        return counted

    async def send_result(self, worker: Worker, work: Callable[[], Pieces]) -> None:
        await self.send_whole(await self.result_of(worker.submit(self.timed(worker, work))))

    async def send_whole(self, pieces: Pieces) -> None:
        size = sum(map(len, pieces))
        self.raw_headers.append((b"content-length", b"%d" % size))
        if size <= _BUFFERED_BYTES:
            await self.end(b"".join(pieces))
        else:
            await self.send_some(pieces)
            await self.end()

    async def send_some(self, pieces: Iterable[Piece]) -> None:
        await self._begin()
        for number, chunk in enumerate(_chunks(pieces)):
            if number:
                await asyncio.sleep(0)  # a quick client must not keep the loop to itself
            self._listener.check()
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def end(self, last: bytes = b"") -> None:
        """Waits until the server has passed on what went before, and only then frees the claim."""
        await self._begin()
        await self._send({"type": "http.response.body", "body": last})

    async def _begin(self) -> None:
        if not self._begun:
            self._begun = True
            start = {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
            await self._send(start)


def _chunks(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Small pieces joined, and large ones cut."""
    small = bytearray()
    for piece in pieces:
        if is_small := len(piece) <= _BUFFERED_BYTES:
            small += piece
        if small and (not is_small or len(small) >= _CHUNK_BYTES):
            yield bytes(small)
            small.clear()
        if not is_small:
            for start in range(0, len(piece), _CHUNK_BYTES):
                yield memoryview(piece)[start : start + _CHUNK_BYTES]
    if small:
        yield bytes(small)
