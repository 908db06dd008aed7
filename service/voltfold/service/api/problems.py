"""Every error leaves as an RFC 9457 problem document."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.errors import ConflictError, NotFoundError, OverloadedError, TooLargeError
from voltfold.service.validation_errors import as_input_error

MEDIA_TYPE = "application/problem+json"
_STATUS = {NotFoundError: 404, ConflictError: 409, TooLargeError: 413}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None


PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": text, "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for status, text in (("4XX", "Refused"), ("5XX", "Busy, or failed"))
}


def problem(
    status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, field=field)
    # Not pydantic's encoder, which fails on a lone surrogate quoted from the request.
    return Response(json.dumps(document.model_dump(exclude_none=True)), status, headers, MEDIA_TYPE)


def add_problem_handlers(app: FastAPI) -> None:
    for kind in (
        RequestValidationError,
        InputError,
        OverloadedError,
        UnreadableError,
        HTTPException,
        Exception,
    ):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            return await _handle(request, _explained(error))
        case InputError():
            return problem(_STATUS.get(type(error), 422), str(error), error.field)
        case OverloadedError():
            return problem(503, str(error), headers={"Retry-After": "1"})
        case UnreadableError():
            return problem(500, str(error))
        case HTTPException():
            return problem(error.status_code, error.detail, headers=error.headers)
        case _:  # the server logs it, with its traceback
            return problem(500, "An unexpected error occurred; the server's log has the details.")


def _explained(error: RequestValidationError) -> InputError:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return InputError(
            "body", f"is not valid JSON: {first['ctx']['error']} at character {first['loc'][1]}."
        )
    if isinstance(error.body, bytes):
        return InputError(
            "body", "must be JSON, sent with the header Content-Type: application/json."
        )
    return as_input_error([{**e, "loc": e["loc"][1:]} for e in error.errors()], "body")
