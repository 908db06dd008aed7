"""Chooses a reply's format, waits for it while its client does, and sends it whole or streamed."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import aclosing, nullcontext
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

from anyio import CancelScope
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from voltfold.service.inference.dispatcher import ReplyPart
from voltfold.service.inference.npz import Piece

T = TypeVar("T")

JSON, NPZ = "application/json", "application/x-npz"
OR_NPZ: dict[int | str, dict[str, Any]] = {200: {"content": {NPZ: {}}}}

_LISTEN_AFTER_S = 0.05  # most requests have ended by then, and listening would slow them
_CHUNK_BYTES = 2**20  # the server copies a chunk, and keeps it until the client has taken it
_BUFFERED_BYTES = 2**16  # what it takes without making the next chunk wait


@lru_cache(maxsize=16)
def prefers(accept: str, media_type: str) -> bool:
    """Whether an Accept header names it, and likes it at least as much as JSON."""
    weights = {}
    for entry in accept.lower().replace(" ", "").split(","):
        weight = re.search(r";q=([01](?:\.[0-9]*)?)", entry)
        weights[entry.partition(";")[0]] = float(weight[1]) if weight else 1.0
    wanted = weights.get(media_type, 0)
    return wanted > 0 and wanted >= weights.get(JSON, 0)


def prefers_npz(request: Request) -> bool:
    return prefers(request.headers.get("accept", ""), NPZ)


async def unless_disconnected(request: Request, work: Awaitable[T]) -> T:
    """Cancels the work if its client leaves, so that retries do not pile up."""
    listeners = []

    def listen() -> None:
        listeners.append(asyncio.ensure_future(request.receive()))  # all that can follow the body
        listeners[0].add_done_callback(lambda _: scope.cancel())

    with CancelScope() as scope:
        timer = asyncio.get_running_loop().call_later(_LISTEN_AFTER_S, listen)
        try:
            return await work
        finally:
            timer.cancel()
            for listener in listeners:
                listener.cancel()
    raise ClientDisconnect


def arrays_response(
    first: Iterable[Piece], later: AsyncGenerator[ReplyPart] | None = None, *, as_npz: bool
) -> Response:
    """Streamed, unless it is whole and small."""
    media_type, headers = NPZ if as_npz else JSON, {"vary": "Accept"}
    if later is None:
        size = sum(map(len, first := list(first)))
        if size <= _BUFFERED_BYTES:
            return Response(b"".join(first), 200, headers, media_type)
        headers["content-length"] = str(size)
    response = _ClosingStream(_body(first, later), 200, headers, media_type)
    response.source = later
    return response


class _ClosingStream(StreamingResponse):
    """Starlette leaves its content open when a client leaves, and the work would go on."""

    source: AsyncGenerator[ReplyPart] | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self.source) if self.source else nullcontext():
            await super().__call__(scope, receive, send)


async def _body(
    pieces: Iterable[Piece], later: AsyncIterator[ReplyPart] | None
) -> AsyncIterator[Piece]:
    while True:
        for chunk in _chunks(pieces):
            yield chunk
            await asyncio.sleep(0)  # a quick client must not keep the loop to itself
        if later is None or (part := await anext(later, None)) is None:
            return
        pieces = part.pieces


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


def with_whole_request(
    brief: BaseModel, field: str, blocks: Iterator[bytes] | None, status: int = 200
) -> Response:
    """A job or a schedule. `blocks` stream the JSON of `field`, if that is too long for memory."""
    if blocks is None:
        return Response(brief.model_dump_json(), status, media_type=JSON)
    before = f'{brief.model_dump_json(exclude={field})[:-1]},"{field}":'.encode()
    return StreamingResponse(chain([before], blocks, [b"}"]), status, media_type=JSON)
