"""Waits for work only as long as its client does."""

import asyncio
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

T = TypeVar("T")


class Listener:
    """Notices a hang-up, so that no work is done for nobody and retries do not pile up."""

    def __init__(self, receive: Receive) -> None:
        self._loop = asyncio.get_running_loop()
        self._hang_up = asyncio.ensure_future(receive())  # the body is read; nothing else can come
        self._hang_up.add_done_callback(self._wake)
        self._news = asyncio.Event()

    def check(self) -> None:
        if self._hang_up.done():
            raise ClientDisconnect

    async def result_of(self, work: Future[T]) -> T:
        try:
            if not work.done():
                work.add_done_callback(self._wake_from_thread)
            while not work.done():
                self.check()
                self._news.clear()
                await self._news.wait()
            return work.result()
        finally:
            work.cancel()

    def close(self) -> None:
        self._hang_up.remove_done_callback(self._wake)
        self._hang_up.cancel()

    def _wake(self, _: object) -> None:
        self._news.set()

    def _wake_from_thread(self, work: Future[Any]) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._news.set)


async def result_of(receive: Receive, work: Future[T]) -> T:
    with closing(Listener(receive)) as listener:
        return await listener.result_of(work)
