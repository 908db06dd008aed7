"""Replies with a job or a schedule whose request is long, without taking that into memory."""

from collections.abc import Iterator
from itertools import chain

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel


def with_whole_request(
    brief: BaseModel, field: str, blocks: Iterator[bytes] | None, status: int = 200
) -> Response:
    """`blocks` are the JSON that takes the place of `field`, if anything is left out of that."""
    if blocks is None:
        return Response(brief.model_dump_json(), status, media_type="application/json")
    before = f'{brief.model_dump_json(exclude={field})[:-1]},"{field}":'.encode()
    return StreamingResponse(chain([before], blocks, [b"}"]), status, media_type="application/json")
