"""Lets a question in only if there is room for it, and decides that before its body is read."""

import asyncio
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voltfold.service.api.body_limit import BODY_SIZE
from voltfold.service.api.guard import POSTS_THAT_ONLY_READ
from voltfold.service.api.pace import PacedClient
from voltfold.service.api.problems import busy
from voltfold.service.budget import Claim
from voltfold.service.errors import OverloadedError
from voltfold.service.limits import limits
from voltfold.service.services import Services

CLAIM = "voltfold.claim"  # in the scope of each request that is let in
MEMORY_PER_BODY_BYTE = 8  # the text, the parser's own tree, Python's objects and pydantic's


class Admission:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services
        # Read, and not yet answered. Some have no place with a worker yet, but will ask for one.
        self._in_hand: set[PacedClient] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not POSTS_THAT_ONLY_READ.fullmatch(scope["path"]):
            await self._app(scope, receive, send)
            return
        declared = scope[BODY_SIZE].declared_bytes
        if declared > limits().body_bytes.most:
            declared = 0  # it gets a 413 unread, as trying again would not help
        claim = scope[CLAIM] = Claim(self._services.budget)
        try:
            await self._until_warm()
            self._services.workers.refuse_if_full(len(self._in_hand))
            claim.add(MEMORY_PER_BODY_BYTE * declared)
        except OverloadedError as error:
            await busy(error)(scope, receive, send)
            return
        client, read_bytes, claimed_bytes = PacedClient(receive, send), 0, declared

        async def claiming() -> Message:
            nonlocal read_bytes, claimed_bytes
            message = await client.receive()
            read_bytes += len(message.get("body", b""))
            if read_bytes > claimed_bytes:  # its length was not declared
                claim.add(MEMORY_PER_BODY_BYTE * (read_bytes - claimed_bytes))
                claimed_bytes = read_bytes
            if message["type"] == "http.request" and not client.is_sending:
                self._in_hand.add(client)
            return message

        async def answering(message: Message) -> None:
            self._in_hand.discard(client)
            await client.send(message)

        try:
            await self._app(scope, claiming, answering)
        finally:
            self._in_hand.discard(client)
            claim.release()

    async def _until_warm(self) -> None:
        """An early request would otherwise compile the engine itself."""
        wait = limits().warm_up_wait_s
        deadline_s = time.monotonic() + wait.most
        while self._services.warming_up.is_set():
            if time.monotonic() > deadline_s:
                raise OverloadedError(f"The server is still starting after {wait}; {wait.way_out}.")
            await asyncio.sleep(0.05)
