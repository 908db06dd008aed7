"""Sends requests, and sends them again where that can do no harm."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import orjson

from voltfold.client.errors import VoltfoldError, refusal
from voltfold.client.npz import Arrays, DamagedError, read_npz
from voltfold.client.wire import to_json

T = TypeVar("T")
Document = dict[str, Any]

MOST_LOST_REPLIES = 3  # a request that brings the server down must not do so for minutes
CONNECT_TIMEOUT_S = 10.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0
_KEEP_ALIVE_S = 2.0  # less than the server's, or it could close a connection under a request
_LOOPBACK = "localhost", "127.0.0.1", "::1"
_NPZ, _PROBLEM = "application/x-npz", "application/problem+json"
_NEVER_SENT = httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout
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


class Connection:
    def __init__(self, url: str, key: str | None, timeout_s: float, retry_s: float) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise refusal("url", "must look like http://127.0.0.1:8000.")
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):  # httpx's own error would quote it
            raise refusal("key", "must be one line of ASCII text.")
        self.url = str(address.copy_with(username=None, password=None))
        self._retry_s, self._was_reached = retry_s, False
        self._http = httpx.Client(
            base_url=address,
            headers={"X-API-Key": key} if key else None,
            timeout=httpx.Timeout(timeout_s, connect=CONNECT_TIMEOUT_S),
            limits=httpx.Limits(keepalive_expiry=_KEEP_ALIVE_S),
            trust_env=address.host not in _LOOPBACK,  # a company's proxy cannot reach this machine
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **query: str | int | None) -> Document:
        given = {name: value for name, value in query.items() if value is not None}
        return self._retried(True, "GET", path, _document, params=given)

    def poll(self, path: str) -> Document:
        """One try, which raises `SetbackError` if another might work."""
        return self._once("GET", path, _document, timeout=CONNECT_TIMEOUT_S)

    def download(self, path: str) -> bytes:
        return self._retried(True, "GET", path, httpx.Response.read)

    def ask(self, path: str, body: Document) -> Document:
        """A POST that changes nothing."""
        return self._retried(True, "POST", path, _document, **_as_json(body))

    def ask_arrays(self, path: str, body: Document) -> Arrays:
        return self._retried(True, "POST", path, _arrays, **_as_json(body, {"Accept": _NPZ}))

    def submit(self, path: str, body: Document, key: str) -> Document:
        """The server acts once for each key, so this too can be repeated."""
        request = _as_json(body, {"Idempotency-Key": key})
        return self._retried(True, "POST", path, _document, **request)

    def change(self, method: str, path: str, body: Document | None = None) -> Document:
        request = {} if body is None else _as_json(body)
        return self._retried(False, method, path, _document, **request)

    def upload(self, path: str, files: Mapping[str, bytes], **fields: object) -> Document:
        data = {name: str(value) for name, value in fields.items() if value is not None}
        return self._retried(False, "POST", path, _document, data=data, files=files)

    def _retried(
        self,
        repeatable: bool,
        method: str,
        path: str,
        read: Callable[[httpx.Response], T],
        **request: Any,
    ) -> T:
        deadline_s, pause_s, lost = None, FIRST_PAUSE_S, 0
        while True:
            try:
                return self._once(method, path, read, **request)
            except SetbackError as setback:
                error, wait_s = setback.error, max(setback.wait_s, pause_s)
                lost += setback.may_have_acted
            deadline_s = deadline_s or time.monotonic() + self._retry_s
            if lost and not repeatable:
                raise _in_doubt(error)
            # A server that has never answered is more likely absent than restarting.
            absent = not self._was_reached and not lost
            if absent or lost == MOST_LOST_REPLIES or time.monotonic() + wait_s > deadline_s:
                raise _in_doubt(error) if lost and _is_submission(request) else error
            time.sleep(wait_s + random.uniform(0, FIRST_PAUSE_S))  # so that clients fall apart
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _once(
        self, method: str, path: str, read: Callable[[httpx.Response], T], **request: Any
    ) -> T:
        try:
            with self._http.stream(method, path, **request) as reply:
                self._was_reached = True
                if not reply.is_success:
                    raise _failure(reply)
                return read(reply)
        except _NEVER_SENT as cause:
            text = f"Cannot reach {self.url} ({cause}); is `voltfold serve` running there?"
            raise SetbackError(VoltfoldError(text), may_have_acted=False) from None
        except httpx.TimeoutException:
            text = f"{self.url} did not answer in time; ask for less, or raise timeout_s."
        except (httpx.RequestError, DamagedError, orjson.JSONDecodeError) as cause:
            text = f"The reply from {self.url} was cut short or damaged ({cause})."
        raise SetbackError(VoltfoldError(text), may_have_acted=True)


def _as_json(body: Document, headers: Mapping[str, str] | None = None) -> Document:
    return {
        "content": to_json(body),
        "headers": {"Content-Type": "application/json", **(headers or {})},
    }


def _is_submission(request: Document) -> bool:
    return "Idempotency-Key" in request.get("headers", ())


def _in_doubt(error: VoltfoldError) -> VoltfoldError:
    advice = "The request may have taken effect; look before you send it again."
    return VoltfoldError(f"{error.detail} {advice}", error.status)


def _document(reply: httpx.Response) -> Document:
    content = reply.read()
    return {} if reply.status_code == httpx.codes.NO_CONTENT else dict(orjson.loads(content))


def _arrays(reply: httpx.Response) -> Arrays:
    return read_npz(reply.iter_bytes())


def _failure(reply: httpx.Response) -> Exception:
    """Voltfold's own 503 means that nothing was done. A proxy's promises no such thing."""
    reply.read()
    status, is_own = reply.status_code, False
    text = f"Got {status} {reply.reason_phrase}, and not from Voltfold; check the url or its proxy."
    error = VoltfoldError(text, status)
    if reply.headers.get("content-type") == _PROBLEM:
        with suppress(ValueError, LookupError, TypeError):
            problem = reply.json()  # unlike orjson, it reads a lone surrogate that is quoted back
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
