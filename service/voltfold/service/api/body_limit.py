"""Refuses an oversized request body before it is held in memory."""

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class BodyLimit:
    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app, self._max_bytes = app, max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        declared, seen = int(dict(scope.get("headers", [])).get(b"content-length", 0)), 0

        def check(size: int) -> None:
            if size > self._max_bytes:
                raise HTTPException(
                    413,
                    f"body: is over the limit of {self._max_bytes:,} bytes. Send fewer scenarios at"
                    " a time, and matrices in sparse form.",
                )

        async def counted() -> Message:
            nonlocal seen
            check(declared)
            message = await receive()
            seen += len(message.get("body", b""))
            check(seen)
            return message

        await self._app(scope, counted, send)
