"""Reads large JSON bodies quickly, and claims the memory that they take once parsed."""

import json
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, get_type_hints

import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from voltfold.service.api.admission import CLAIM
from voltfold.service.api.body_limit import BODY_SIZE, counts_in
from voltfold.service.api.hang_up import result_of
from voltfold.service.budget import Claim
from voltfold.service.validation_errors import as_input_error

_INLINE_BYTES = 2**16  # a longer body would hold up the event loop


class LargeJsonRoute(APIRoute):
    """Validates the endpoint's `body` itself. FastAPI takes over if that is not plain JSON."""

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
                claim: Claim = request.scope[CLAIM]  # so far for what its length made us expect
                claim.add(max(request.scope[BODY_SIZE].parsed_bytes - claim.held_bytes, 0))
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
        """This slower parser takes NaN and Infinity, so that validation can name their field."""
        return self.validated or json.loads(await self.body(), object_pairs_hook=_each_key_once)


def _validated(kind: type[BaseModel], text: bytes) -> BaseModel | None:
    try:
        given = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    try:
        validated = kind.model_validate(given)
    except ValidationError as error:
        raise as_input_error(error.errors(), "body", given) from None
    # orjson keeps the last value of a repeated key. Each key that it drops takes a colon with it.
    if counts_in(text, b":") != counts_in(orjson.dumps(given), b":"):
        try:
            json.loads(text, object_pairs_hook=_each_key_once)
        except RecursionError:  # in a value that was dropped, as the rest is valid
            raise HTTPException(400, "has a key twice in one object; give it once.") from None
    return validated


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        # FastAPI lets no other kind of error through while it reads.
        raise HTTPException(400, f"has the key {key[:80]!r} twice in one object; give it once.")
    return found
