"""Refuses a request body that is too long, or would swell in memory, while it still arrives."""

from dataclasses import dataclass

import numpy as np
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voltfold.grid_cases.limit import TooLargeError
from voltfold.service.limits import limits

BODY_SIZE = "voltfold.body_size"  # in each request's scope
_BLOCK_BYTES, _SHORT_BYTES = 2**18, 2**12
_BYTES_PER_CONTAINER, _BYTES_PER_VALUE = 512, 48


@dataclass
class BodySize:
    """Of what has come so far. Brackets and commas within strings count too."""

    is_form: bool
    declared_bytes: int
    length_bytes: int = 0
    containers: int = 0
    values: int = 0

    @property
    def parsed_bytes(self) -> int:
        return self.containers * _BYTES_PER_CONTAINER + self.values * _BYTES_PER_VALUE

    def add(self, text: bytes) -> None:
        self.length_bytes += len(text)
        if self.is_form:
            return
        for first in range(0, len(text), _BLOCK_BYTES):
            lists, objects, commas = counts_in(text[first : first + _BLOCK_BYTES], b"[{,")
            self.containers += lists + objects
            self.values += commas

    def check(self) -> None:
        most = limits()
        try:
            most.body_bytes.check(self.declared_bytes, "body")
            for limit, so_far in (
                (most.body_bytes, self.length_bytes),
                (most.body_containers, self.containers),
                (most.body_values, self.values),
            ):
                if so_far > limit.most:
                    raise limit.refusal("body")
        except TooLargeError as error:  # FastAPI lets no other kind through while it reads
            raise HTTPException(413, error.problem) from None


def counts_in(text: bytes, characters: bytes) -> list[int]:
    if len(text) <= _SHORT_BYTES:
        return [text.count(code) for code in characters]
    codes = np.frombuffer(text, dtype=np.uint8)  # ten times as fast
    return [int(np.count_nonzero(codes == code)) for code in characters]


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(reversed(scope.get("headers", [])))  # the first of a name counts
        size = scope[BODY_SIZE] = BodySize(
            is_form=headers.get(b"content-type", b"").lower().startswith(b"multipart/form-data"),
            declared_bytes=int(headers.get(b"content-length", 0)),
        )

        async def counted() -> Message:
            if not size.length_bytes:
                size.check()
            message = await receive()
            size.add(message.get("body", b""))
            size.check()
            return message

        await self._app(scope, counted, send)
