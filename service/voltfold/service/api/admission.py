"""Lets a question in only if there is room for it, and decides that before its body is read."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voltfold.service.api.body_limit import BODY_SIZE
from voltfold.service.api.guard import POSTS_THAT_ONLY_READ
from voltfold.service.api.problems import busy
from voltfold.service.budget import Claim
from voltfold.service.errors import OverloadedError
from voltfold.service.limits import limits
from voltfold.service.services import Services

T = TypeVar("T")

CLAIM = "voltfold.claim"  # in the scope of each request that is let in
MEMORY_PER_BODY_BYTE = 8  # the text, the parser's own tree, Python's objects and pydantic's
SLOWEST_CLIENT_BYTES_PER_S = 2**16  # that it must keep up, once it has used up its pause


class StalledError(Exception):
    """The client does not take its reply."""


class Admission:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services
        # Read, and not yet answered. Some have no place with a worker yet, but will ask for one.
        self._in_hand: set[_Client] = set()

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
        client = _Client(receive, send, claim, declared, self._in_hand)
        try:
            await self._app(scope, client.receive, client.send)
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


class _Client:
    """Gives up on one that stalls or trickles, which could otherwise hold its claim for ever."""

    def __init__(
        self,
        receive: Receive,
        send: Send,
        claim: Claim,
        claimed_body_bytes: int,
        in_hand: set["_Client"],
    ) -> None:
        self._receive, self._send, self._claim, self._in_hand = receive, send, claim, in_hand
        self._unread_bytes, self._more_body = claimed_body_bytes, True
        self._pause = limits().client_pause_s
        self._credit_s: float = self._pause.most

    async def receive(self) -> Message:
        if not self._more_body:
            return await self._receive()  # only a hang-up can come, and that may take any time
        try:
            message = await self._in_time(self._receive())
        except TimeoutError:
            detail = f"came too slowly, or paused for over {self._pause}; {self._pause.way_out}."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        size, self._more_body = len(message.get("body", b"")), message.get("more_body", False)
        if size > self._unread_bytes:  # its length was not declared
            self._claim.add(MEMORY_PER_BODY_BYTE * (size - self._unread_bytes))
        self._unread_bytes = max(self._unread_bytes - size, 0)
        self._earn(size)
        if not self._more_body:
            self._in_hand.add(self)
        return message

    async def send(self, message: Message) -> None:
        self._in_hand.discard(self)
        try:
            await self._in_time(self._send(message))
        except TimeoutError:
            raise StalledError from None
        self._earn(len(message.get("body", b"")))

    async def _in_time(self, step: Awaitable[T]) -> T:
        began_s = time.monotonic()
        try:
            async with asyncio.timeout(self._credit_s):
                return await step
        finally:
            self._credit_s -= time.monotonic() - began_s

    def _earn(self, size_bytes: int) -> None:
        earned_s = size_bytes / SLOWEST_CLIENT_BYTES_PER_S
        self._credit_s = min(self._credit_s + earned_s, self._pause.most)
