"""Sends requests, and sends them again where that can do no harm."""

import json
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote, urlencode

import orjson
from urllib3 import BaseHTTPResponse, encode_multipart_formdata
from urllib3.exceptions import (
    ConnectTimeoutError,
    HTTPError,
    ProxyError,
    ReadTimeoutError,
    SSLError,
)

from voltfold.client.errors import VoltfoldError, refusal
from voltfold.client.npz import Arrays, DamagedError, read_npz
from voltfold.client.transport import CONNECT_TIMEOUT_S, Transport, as_it_arrives
from voltfold.client.wire import to_json

T = TypeVar("T")
Document = dict[str, Any]

MOST_LOST_REPLIES = 3  # a request that brings the server down must not do so for minutes
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0
_NPZ, _PROBLEM, _ONCE = "application/x-npz", "application/problem+json", "Idempotency-Key"
_GATEWAY_STATUSES = 502, 503, 504


def path_of(*parts: str | int) -> str:
    """The server decodes a path before it routes it, so quoting cannot make a slash harmless."""
    names = [str(part) for part in parts]
    for name in names:
        if name in ("", ".", "..") or "/" in name:
            raise refusal("name", f"{name!r} is not a name: use letters, digits, '.', '_' and '-'.")
    return "/v1/" + "/".join(quote(name, safe="", errors="replace") for name in names)


class SetbackError(Exception):
    """A failure that may pass. It leaves the client as its `error`."""

    def __init__(self, error: VoltfoldError, *, may_have_acted: bool, wait_s: float = 0) -> None:
        self.error, self.may_have_acted, self.wait_s = error, may_have_acted, wait_s


class _Request(NamedTuple):
    method: str
    path: str
    headers: Mapping[str, str] = {}
    body: bytes = b""

    @classmethod
    def of_json(cls, method: str, path: str, body: Document, headers: Mapping[str, str]) -> Self:
        return cls(method, path, {"Content-Type": "application/json", **headers}, to_json(body))


class Connection:
    def __init__(self, url: str, key: str | None, timeout_s: float, retry_s: float) -> None:
        self._transport = Transport(url, key)
        self.url, self._timeout_s, self._retry_s = self._transport.url, timeout_s, retry_s
        self._was_reached = False

    def close(self) -> None:
        self._transport.close()

    def get(self, path: str, **query: Sequence[str] | int | None) -> Document:
        given = urlencode({name: v for name, v in query.items() if v is not None}, doseq=True)
        return self._retried(_Request("GET", f"{path}?{given}" if given else path), _document)

    def poll(self, path: str) -> Document:
        """One try, which raises `SetbackError` if another might work."""
        return self._once(_Request("GET", path), _document, CONNECT_TIMEOUT_S)

    def download(self, path: str) -> bytes:
        return self._retried(_Request("GET", path), lambda reply: reply.read())

    def ask(self, path: str, body: Document) -> Document:
        """A POST that changes nothing."""
        return self._retried(_Request.of_json("POST", path, body, {}), _document)

    def ask_arrays(self, path: str, body: Document) -> Arrays:
        request = _Request.of_json("POST", path, body, {"Accept": _NPZ})
        return self._retried(request, lambda reply: read_npz(as_it_arrives(reply)))

    def submit(self, path: str, body: Document, key: str) -> Document:
        """The server acts once for each key, so this too can be repeated."""
        return self._retried(_Request.of_json("POST", path, body, {_ONCE: key}), _document)

    def change(self, method: str, path: str, body: Document | None = None) -> Document:
        request = _Request(method, path)
        if body is not None:
            request = _Request.of_json(method, path, body, {})
        return self._retried(request, _document, repeatable=False)

    def upload(self, path: str, files: Mapping[str, bytes], **fields: object) -> Document:
        texts = {name: str(value) for name, value in fields.items() if value is not None}
        body, kind = encode_multipart_formdata(
            [*texts.items(), *((name, ("upload", content)) for name, content in files.items())]
        )
        request = _Request("POST", path, {"Content-Type": kind}, body)
        return self._retried(request, _document, repeatable=False)

    def _retried(
        self, request: _Request, read: Callable[[BaseHTTPResponse], T], *, repeatable: bool = True
    ) -> T:
        deadline_s, pause_s, lost = None, FIRST_PAUSE_S, 0
        while True:
            try:
                return self._once(request, read, self._timeout_s)
            except SetbackError as setback:
                error, wait_s = setback.error, max(setback.wait_s, pause_s)
                lost += setback.may_have_acted
            deadline_s = deadline_s or time.monotonic() + self._retry_s
            if lost and not repeatable:
                raise _in_doubt(error)
            # A server that has never answered is more likely absent than restarting.
            absent = not self._was_reached and not lost
            if absent or lost == MOST_LOST_REPLIES or time.monotonic() + wait_s > deadline_s:
                raise _in_doubt(error) if lost and _ONCE in request.headers else error
            time.sleep(wait_s + random.uniform(0, FIRST_PAUSE_S))  # so that clients fall apart
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _once(
        self, request: _Request, read: Callable[[BaseHTTPResponse], T], silence_s: float
    ) -> T:
        try:
            with self._transport.exchange(*request, silence_s) as reply:
                self._was_reached = True
                if not HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES:
                    raise _failure(reply)
                return read(reply)
        except ReadTimeoutError:
            text = f"{self.url} did not answer in time; ask for less, or raise timeout_s."
        except (HTTPError, DamagedError, orjson.JSONDecodeError) as error:
            # urllib3 also blames the proxy for a reply that is lost after the request went through.
            cause = error.original_error if isinstance(error, ProxyError) else error
            no_handshake = isinstance(cause, SSLError) and not self._was_reached
            if no_handshake or isinstance(cause, ConnectTimeoutError):
                reason = cause.__cause__ or cause
                text = f"Cannot reach {self.url} ({reason}); is `voltfold serve` running there?"
                raise SetbackError(VoltfoldError(text), may_have_acted=False) from None
            text = f"The reply from {self.url} was cut short or damaged ({cause})."
        raise SetbackError(VoltfoldError(text), may_have_acted=True)


def _in_doubt(error: VoltfoldError) -> VoltfoldError:
    advice = "The request may have taken effect; look before you send it again."
    return VoltfoldError(f"{error.detail} {advice}", error.status)


def _document(reply: BaseHTTPResponse) -> Document:
    content = reply.read()
    return {} if reply.status == HTTPStatus.NO_CONTENT else dict(orjson.loads(content))


def _failure(reply: BaseHTTPResponse) -> Exception:
    """Voltfold's own 503 means that nothing was done. A proxy's promises no such thing."""
    content, status, is_own = reply.read(), reply.status, False
    text = f"Got {status} {reply.reason}, and not from Voltfold; check the url or its proxy."
    error = VoltfoldError(text, status)
    if reply.headers.get("content-type") == _PROBLEM:
        with suppress(ValueError, LookupError, TypeError):
            problem = json.loads(content)  # unlike orjson, it reads a lone surrogate quoted back
            error, is_own = VoltfoldError(problem["detail"], status, problem.get("field")), True
    if status not in _GATEWAY_STATUSES:
        return error
    wait_s = _seconds_until(reply.headers.get("retry-after", ""))
    return SetbackError(error, may_have_acted=not is_own, wait_s=wait_s)


def _seconds_until(retry_after: str) -> float:
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return 0
