"""Every error leaves as an RFC 9457 problem document."""

import errno
import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import TooLargeError
from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.errors import ConflictError, NotFoundError, OverloadedError
from voltfold.service.validation_errors import as_input_error

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_STATUS = {NotFoundError: 404, ConflictError: 409, TooLargeError: 413, InputError: 422}
_LONGEST_TEXT = 2000
RETRY_SOON = {"Retry-After": "1"}
_LONG_TEXT_PART = (
    "a form's field may have 1 MB as text, and one of these has more. Send it as a file: with"
    " curl, -F dynamics=@dynamics.json or -F events=@events.json."
)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None


_CONTENT = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
_RETRY_AFTER = {"description": "In seconds", "required": True, "schema": {"type": "integer"}}
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Refused", "content": _CONTENT},
    503: {"description": "Busy", "content": _CONTENT, "headers": {"Retry-After": _RETRY_AFTER}},
    "5XX": {"description": "Failed", "content": _CONTENT},
}


def problem(
    status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    document = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": _shortened(detail),
    }
    if field:
        document["field"] = _shortened(field)
    # Not pydantic's encoder, which fails on a lone surrogate quoted from the request.
    return Response(json.dumps(document), status, headers, MEDIA_TYPE)


def busy(error: OverloadedError) -> Response:
    return problem(503, str(error), headers=RETRY_SOON)


def add_problem_handlers(app: FastAPI) -> None:
    for kind in (
        RequestValidationError,
        InputError,
        OverloadedError,
        UnreadableError,
        HTTPException,
        OSError,
    ):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    reply = _reply_to(request, error)
    drop_tracebacks(error)
    return reply


def _reply_to(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            return _reply_to(request, _explained(error))
        case InputError():
            status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
            return problem(status, str(error), error.field)
        case OverloadedError():
            return busy(error)
        case UnreadableError():
            log.error("%s", error)
            return problem(500, str(error))
        case HTTPException(__cause__=OSError(errno=errno.ENOSPC | errno.EDQUOT) as cause):
            return _reply_to(request, cause)  # an upload waits in a temporary file
        case HTTPException():
            return _from_framework(request, error)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            log.error("%s", error)
            return problem(507, "The server's disk is full; free some space and try again.")
    raise error  # `RequestLogging` logs it, with its traceback


def _from_framework(request: Request, error: HTTPException) -> Response:
    status, detail, field = error.status_code, str(error.detail), None
    if status in (404, 405) and detail == HTTPStatus(status).phrase:
        field = "path" if status == 404 else "method"
        detail = f"there is no {request.method} {request.scope['path'][:200]}; /docs lists the API."
    elif status in (400, 408, 413):  # all from reading the body
        field = "body"
        detail = _LONG_TEXT_PART if "exceeded maximum size" in detail else detail
    return problem(status, f"{field}: {detail}" if field else detail, field, error.headers)


def _shortened(text: str) -> str:
    """A message may quote the request. Its start names the field and its end the way out."""
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} ... {text[-half:]}"


def not_json(fault: str, character: int) -> InputError:
    return InputError("body", f"is not valid JSON: {fault} at character {character}.")


def _explained(error: RequestValidationError) -> InputError:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return not_json(first["ctx"]["error"], first["loc"][1])
    in_body = first["loc"][0] == "body"
    if in_body and isinstance(error.body, bytes):
        return InputError(
            "body", "must be JSON, sent with the header Content-Type: application/json."
        )
    errors = [{**e, "loc": e["loc"][1:]} for e in error.errors() if e["loc"][0] == first["loc"][0]]
    return as_input_error(errors, "body", error.body if in_body else None)


def drop_tracebacks(error: BaseException) -> None:
    """For an error that has been dealt with.

    Its traceback holds the frames, which hold the body and also the future that holds the error.
    Only the collector frees such a cycle, and it goes by the number of objects, not by their size.
    """
    chain: list[BaseException | None] = [error]
    while chain:
        if (each := chain.pop()) is not None:
            chain += each.__cause__, each.__context__
            each.__traceback__ = each.__cause__ = each.__context__ = None
