"""Lets a request through only if its host, its page and its key allow it.

This runs before routing and before the body is read. A route needs the admin key unless this file
says otherwise, so a new one is safe without doing anything.
"""

import re
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from voltfold.service.api.access import ADMIN_KEY, READ_KEY, Access, as_address
from voltfold.service.api.problems import problem

# These hold no data, and a browser or a health probe asks for them without a key.
OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
OPEN_FOLDERS = ("/static-offline-docs/", "/dashboard/")
INFERENCE_PATHS = re.compile(
    r"/v1/(simulations|verdicts|estimates/file|(systems/[^/]+/)?(rollouts|estimates))"
)
# A model's files: whoever has them can run the model anywhere, also after losing the key.
_NOT_FOR_READERS = re.compile(r"/v1/models/[^/]+/versions/")

SECURITY_SCHEMES: dict[str, Any] = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


class Auth:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            refusal = self._by_place(scope, headers) or self._by_key(scope, headers)
        await (refusal or self._app)(scope, receive, send)

    def _by_place(self, scope: Scope, headers: Headers) -> Response | None:
        access, host = self._access, headers.get("host", "")
        peer = as_address((scope.get("client") or [""])[0])
        if not access.keys and peer is not None and not peer.is_loopback:
            return _forbidden(
                "Authorization",
                "this server has no API key, so it answers only its own machine. Start it with"
                f" {READ_KEY} or {ADMIN_KEY}.",
            )
        if not access.answers_to(host):
            way_out = "add it to --allowed-hosts" if access.keys else "give the server an API key"
            return _forbidden(
                "Host", f"this server does not answer to {host[:80]!r}; use localhost or {way_out}."
            )
        if "origin" in headers:
            foreign = not access.trusts_page(headers["origin"], host)
        else:  # browsers send no Origin for images and scripts; following a link is harmless
            following_link = headers.get("sec-fetch-mode") == "navigate" and _only_gets(scope)
            elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            foreign = elsewhere and not following_link
        if foreign:
            return _forbidden(
                "Origin",
                "a page on another site may not use this server. If a proxy serves it under"
                " another name, add that name to --allowed-hosts.",
            )
        return None

    def _by_key(self, scope: Scope, headers: Headers) -> Response | None:
        path, gets = scope["path"], _only_gets(scope)
        if not self._access.keys or (
            gets and (path in OPEN_PATHS or path.startswith(OPEN_FOLDERS))
        ):
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        keys = [token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        roles = {self._access.role_of(key) for key in keys}
        reads = gets or (scope.get("method") == "POST" and INFERENCE_PATHS.fullmatch(path))
        if "admin" in roles or ("reader" in roles and reads and not _NOT_FOR_READERS.match(path)):
            return None
        if "reader" in roles:
            missing = "" if self._access.admin_key else ", and the server was started without one"
            return _forbidden(
                "Authorization",
                "this key may only read and roll out, and gets no model's files. This needs the"
                f" {ADMIN_KEY}{missing}.",
            )
        fault = "the key is not one of this server's" if any(keys) else "an API key is required"
        return problem(
            401,
            f"Authorization: {fault}; send `Authorization: Bearer KEY` or `X-API-Key: KEY`.",
            "Authorization",
            {"WWW-Authenticate": "Bearer"},
        )


def _only_gets(scope: Scope) -> bool:
    return scope.get("method") in ("GET", "HEAD")


def _forbidden(header: str, why: str) -> Response:
    return problem(403, f"{header}: {why}", header)
