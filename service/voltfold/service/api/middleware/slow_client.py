"""Gives up on a client that stalls or trickles, which could otherwise hold its claim for ever."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Send

from voltfold.service.limits import limits

T = TypeVar("T")

SLOWEST_CLIENT_BYTES_PER_S = 2**16  # that it must keep up, once it has used up its pause


class StalledError(Exception):
    """The client does not take its reply."""


class ClientTimeout:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send, self.is_sending = receive, send, True
        self._pause = limits().client_pause_s
        self._credit_s: float = self._pause.most

    async def receive(self) -> Message:
        if not self.is_sending:
            return await self._receive()  # only a disconnect can come, and that may take any time
        try:
            message = await self._in_time(self._receive())
        except TimeoutError:
            detail = f"came too slowly, or paused for over {self._pause}; {self._pause.way_out}."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        self.is_sending = message.get("more_body", False)
        self._earn(message)
        return message

    async def send(self, message: Message) -> None:
        try:
            await self._in_time(self._send(message))
        except TimeoutError:
            raise StalledError from None
        self._earn(message)

    async def _in_time(self, step: Awaitable[T]) -> T:
        began_s = time.monotonic()
        try:
            async with asyncio.timeout(self._credit_s):
                return await step
        finally:
            self._credit_s -= time.monotonic() - began_s

    def _earn(self, message: Message) -> None:
        earned_s = len(message.get("body", b"")) / SLOWEST_CLIENT_BYTES_PER_S
        self._credit_s = min(self._credit_s + earned_s, self._pause.most)
