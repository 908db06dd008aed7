"""Reads large JSON bodies quickly, and refuses those that would swell a hundredfold in memory."""

import json
from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from voltfold.service.limits import MAX_JSON_CONTAINERS, MAX_JSON_VALUES


class LargeJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_our_parser(request: Request) -> Response:
            return await handle(_Request(request.scope, request.receive))

        return with_our_parser


class _Request(Request):
    async def json(self) -> Any:
        body = await self.body()
        containers = body.count(b"{") + body.count(b"[")
        if containers > MAX_JSON_CONTAINERS or body.count(b",") > MAX_JSON_VALUES:
            raise HTTPException(
                413,
                f"body: holds over {MAX_JSON_CONTAINERS:,} objects and lists, or over"
                f" {MAX_JSON_VALUES:,} values. Send fewer scenarios at a time.",
            )
        try:
            return orjson.loads(body)
        except orjson.JSONDecodeError:
            # The slower parser takes NaN and Infinity, so that validation can name their field.
            return json.loads(body)
