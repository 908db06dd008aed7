"""Reads large JSON bodies quickly, and refuses those that would swell a hundredfold in memory."""

import json
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, get_type_hints

import numpy as np
import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from voltfold.service.api.admission import CLAIM
from voltfold.service.api.delivery import result_of
from voltfold.service.budget import Claim
from voltfold.service.limits import MAX_JSON_CONTAINERS, MAX_JSON_VALUES

_INLINE_BYTES = 2**16  # a longer body would hold up the event loop
_BLOCK_BYTES = 2**18
_BYTES_PER_CONTAINER, _BYTES_PER_VALUE = 512, 48  # once parsed


class LargeJsonRoute(APIRoute):
    """Validates the endpoint's `body` itself. FastAPI takes over where that fails, to say why."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, hints = super().get_route_handler(), get_type_hints(self.endpoint)
        if "body" not in hints:
            return handle
        # Solving for no dependencies at all costs FastAPI more than a rollout takes.
        is_plain = hints == {"body": hints["body"], "request": Request, "return": Response}

        async def with_our_parser(plain: Request) -> Response:
            request = _Request(plain.scope, plain.receive)
            text = await request.body()
            if len(text) > _INLINE_BYTES:
                _claim_for(text, request.scope[CLAIM])
            if request.headers.get("content-type", "").partition(";")[0] == "application/json":
                read = partial(_validated, hints["body"], text)
                if len(text) <= _INLINE_BYTES:
                    request.validated = read()
                else:
                    worker = request.app.state.services.workers.cpu
                    request.validated = await result_of(request.receive, worker.submit(read))
            if is_plain and request.validated:
                reply: Response = await self.endpoint(request.validated, request)
                return reply
            return await handle(request)

        return with_our_parser


class _Request(Request):
    validated: BaseModel | None = None

    async def json(self) -> Any:
        if self.validated:
            return self.validated
        text = await self.body()
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            # The slower parser takes NaN and Infinity, so that validation can name their field.
            return json.loads(text)


def _validated(kind: type[BaseModel], text: bytes) -> BaseModel | None:
    try:
        return kind.model_validate(orjson.loads(text))
    except ValueError:
        return None


def _claim_for(text: bytes, claim: Claim) -> None:
    codes = np.frombuffer(text, dtype=np.uint8)
    containers = values = 0
    for first in range(0, len(codes), _BLOCK_BYTES):  # ten times as fast as `bytes.count`
        block = codes[first : first + _BLOCK_BYTES]
        lists, objects, commas = (int(np.count_nonzero(block == code)) for code in b"[{,")
        containers, values = containers + lists + objects, values + commas
    if containers > MAX_JSON_CONTAINERS or values > MAX_JSON_VALUES:
        raise HTTPException(
            413,
            f"body: holds over {MAX_JSON_CONTAINERS:,} objects and lists, or over"
            f" {MAX_JSON_VALUES:,} values. Send fewer scenarios at a time.",
        )
    needed = containers * _BYTES_PER_CONTAINER + values * _BYTES_PER_VALUE
    claim.add(max(needed - claim.held_bytes, 0))  # more than its length made us expect
