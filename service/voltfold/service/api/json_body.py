"""Reads JSON bodies quickly, off the event loop, and within the memory that they have claimed."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, get_type_hints

import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.exceptions import HTTPException

from voltfold.service.api.middleware.body_limit import (
    MOST_KEYS_OF_AN_ENTRY,
    check_key_lengths,
    check_keys,
    counts_in,
)
from voltfold.service.api.problems import not_json
from voltfold.service.inference.memory_budget import RETURN_FROM_BYTES, return_to_system
from voltfold.service.validation_errors import explained

_INLINE_BYTES = 2**16  # a longer body would hold up the event loop
_HARMLESS_BYTES = 2**24  # of copies of a long key
_JSON = re.compile(r"\s*application/([^;]*\+)?json\s*(;.*)?", re.IGNORECASE)


class LargeJsonRoute(APIRoute):
    """Validates the endpoint's `body` itself. FastAPI refuses one that is missing or not JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        hints = get_type_hints(self.endpoint, include_extras=True)
        if "body" not in hints:
            return handle
        kind = TypeAdapter[BaseModel](hints["body"])
        # Solving for no dependencies at all costs FastAPI more than a rollout takes.
        is_plain = hints == {"body": hints["body"], "request": Request, "return": Response}

        async def with_our_parser(plain: Request) -> Response:
            request = _Request(plain.scope, plain.receive)
            text = await request.body()
            if text and _JSON.fullmatch(request.headers.get("content-type", "")):
                read = partial(_validated, kind, text)
                if len(text) <= _INLINE_BYTES:
                    request.validated = read()
                else:  # even if the client hangs up, as the parser goes on and holds its memory
                    worker = request.app.state.services.workers.cpu
                    request.validated = await asyncio.wrap_future(worker.submit(read))
            if is_plain and request.validated:
                reply: Response = await self.endpoint(request.validated, request)
                return reply
            return await handle(request)

        return with_our_parser


class _Request(Request):
    validated: BaseModel | None = None

    async def json(self) -> Any:
        return self.validated or await self.body()


def _validated(kind: TypeAdapter[BaseModel], text: bytes) -> BaseModel:
    if len(text) >= RETURN_FROM_BYTES:
        return_to_system()  # the chunks that it came in, which the parser cannot use again
    [keys] = counts_in(text, b":")
    if keys * len(text) > _HARMLESS_BYTES:
        check_key_lengths(text)
    try:
        given = orjson.loads(text)
        # orjson keeps the last value of a repeated key. Each key that it drops takes a colon along.
        is_whole = [keys] == counts_in(orjson.dumps(given), b":")
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        is_whole = False
    if not is_whole:
        given = None  # or it would be in memory twice
        given = _read_slowly(text)
    if keys > MOST_KEYS_OF_AN_ENTRY:
        check_keys(given)
    try:
        return kind.validate_python(given)
    except ValidationError as error:
        raise explained(error, "body", given) from None


def _read_slowly(text: bytes) -> Any:
    """This parser takes NaN and Infinity, so that validation can name their field."""
    try:
        return json.loads(text, object_pairs_hook=_each_key_once)
    except json.JSONDecodeError as error:
        raise not_json(error.msg, error.pos) from None
    except RecursionError:
        detail = "is nested too deeply, or has a key twice in one object; check its brackets."
        raise HTTPException(400, detail) from None
    except ValueError:
        raise HTTPException(400, "must be JSON in UTF-8, with numbers of a usual length.") from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise HTTPException(400, f"has the key {key[:80]!r} twice in one object; give it once.")
    return found
