"""Gives each request an id, a log line and its metrics, and turns a crash into a problem."""

import logging
import math
import random
import re
import time

import structlog
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voltfold.service.api.middleware.slow_client import StalledError
from voltfold.service.api.problems import drop_tracebacks, problem
from voltfold.service.inference.metrics import Metrics

log = logging.getLogger(__name__)

_USABLE_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_DISCONNECTED = 499  # as proxies log it; nobody is there to read it
REFUSAL_LOGGED_EVERY_S = 1.0  # a line for each 503 would add much to the overload
_PROBES = ("/healthz", "/readyz", "/metrics")
# Another site may neither frame our pages nor run a reply as a script.
_ALWAYS = (b"x-frame-options", b"DENY"), (b"x-content-type-options", b"nosniff")


class RequestLogging:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._refusal_logged_s, self._refusals_unlogged = -math.inf, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _USABLE_ID.fullmatch(given) else f"{random.getrandbits(128):032x}"
        started, status, is_complete = time.perf_counter(), 0, False

        async def stamped(message: Message) -> None:
            nonlocal status, is_complete
            if message["type"] == "http.response.start":
                status = message["status"]
                stamp = b"x-request-id", request_id.encode()
                message["headers"] = [*message.get("headers", ()), stamp, *_ALWAYS]
            else:
                is_complete = not message.get("more_body")
            await send(message)

        with structlog.contextvars.bound_contextvars(request_id=request_id):
            try:
                await self._app(scope, receive, stamped)
                status = status if is_complete else _DISCONNECTED
            except ClientDisconnect:
                if not status:
                    await Response(status_code=_DISCONNECTED)(scope, receive, stamped)
                status = _DISCONNECTED
            except StalledError:
                status = 408  # the reply stays unfinished, so the server drops the connection
            except Exception as error:
                if status:
                    status = 500
                    raise  # too late for a reply: the server logs it and drops the connection
                log.exception("Unexpected error.")
                drop_tracebacks(error)
                detail = f"An unexpected error occurred; see request {request_id} in the log."
                await problem(500, detail)(scope, receive, stamped)
            finally:
                self._record(scope, status or 500, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, duration_s: float) -> None:
        route = getattr(scope.get("route"), "path", None)
        self._metrics.count_request(scope["method"], route, status, duration_s)
        routine = route in _PROBES and status in (200, 503)
        level = logging.DEBUG if routine else logging.WARNING if status >= 500 else logging.INFO
        facts: dict[str, object] = {}
        if status == 503 and not routine:
            if time.monotonic() - self._refusal_logged_s < REFUSAL_LOGGED_EVERY_S:
                self._refusals_unlogged += 1
                level = logging.DEBUG
            else:
                facts["more_refused"] = self._refusals_unlogged  # since the last such line
                self._refusal_logged_s, self._refusals_unlogged = time.monotonic(), 0
        # Neither the query nor a header is logged: that is where keys end up.
        facts |= {
            "method": scope["method"],
            "path": scope["path"],
            "status": status,
            "duration_ms": round(1000 * duration_s, 1),
            "client": (scope.get("client") or [None])[0],
        }
        log.log(level, "request", extra=facts)
