"""Lets a request in only if there is room for it, and decides that before its body is read."""

import asyncio
import time

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voltfold.service.api.middleware.auth import INFERENCE_PATHS
from voltfold.service.api.middleware.body_limit import BODY_SIZE
from voltfold.service.api.middleware.slow_client import ClientTimeout
from voltfold.service.api.problems import RETRY_SOON, busy
from voltfold.service.errors import OverloadedError
from voltfold.service.inference.memory_budget import RETURN_FROM_BYTES, Claim, return_to_system
from voltfold.service.limits import limits
from voltfold.service.services import Services

CLAIM = "voltfold.claim"  # in the scope of each request that is let in
MEMORY_PER_BODY_BYTE = 8  # what is usual; JSON claims more if its punctuation calls for that


class Admission:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app, self._services = app, services
        # Read, and not yet answered. Some have no place with a worker yet, but will ask for one.
        self._in_hand: set[ClientTimeout] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") not in ("POST", "PUT"):
            await self._app(scope, receive, send)
            return
        size, is_inference = scope[BODY_SIZE], INFERENCE_PATHS.fullmatch(scope["path"])
        declared = size.declared_bytes
        if declared > limits().body_bytes.most:
            declared = 0  # it gets a 413 unread, as trying again would not help
        claim = scope[CLAIM] = Claim(self._services.budget)
        try:
            if is_inference:
                await self._until_warm()
                self._services.workers.refuse_if_full(len(self._in_hand))
            claim.add(MEMORY_PER_BODY_BYTE * declared)
        except OverloadedError as error:
            await busy(error)(scope, receive, send)
            return
        client = ClientTimeout(receive, send)

        async def claiming() -> Message:
            message = await client.receive()
            if message["type"] != "http.request":
                return message
            needed_bytes = max(MEMORY_PER_BODY_BYTE * size.length_bytes, size.parsed_bytes)
            try:
                claim.add(max(needed_bytes - claim.held_bytes, 0))
            except OverloadedError as error:  # FastAPI lets no other kind through while it reads
                raise HTTPException(503, str(error), RETRY_SOON) from None
            if is_inference and not client.is_sending:
                self._in_hand.add(client)
            return message

        async def answering(message: Message) -> None:
            self._in_hand.discard(client)
            await client.send(message)

        try:
            await self._app(scope, claiming, answering)
        finally:
            self._in_hand.discard(client)
            if claim.held_bytes - claim.recycled_bytes >= RETURN_FROM_BYTES:
                return_to_system()
            claim.release()

    async def _until_warm(self) -> None:
        """An early request would otherwise compile the engine itself."""
        wait = limits().warm_up_wait_s
        deadline_s = time.monotonic() + wait.most
        while self._services.warming_up.is_set():
            if time.monotonic() > deadline_s:
                raise OverloadedError(f"The server is still starting after {wait}; {wait.way_out}.")
            await asyncio.sleep(0.05)
