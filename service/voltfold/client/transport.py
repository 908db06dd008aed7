"""One exchange with the server. By urllib3, as httpx takes far longer over a large reply."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse
from urllib3.util import Url, make_headers, parse_url

from voltfold.client.errors import refusal

CONNECT_TIMEOUT_S = 10.0
_KEEP_ALIVE_S = 2.0  # less than the server's, or it could close a connection under a request
_KEPT_CONNECTIONS = 100
_BLOCK_BYTES = 2**18  # stays in a core's cache
_BUFFERED_BYTES = 2**14  # the system takes so much though the server is not reading yet
_LOOPBACK = "localhost", "127.0.0.1", "[::1]"


class Transport:
    def __init__(self, url: str, key: str | None) -> None:
        try:
            address = parse_url(url)
        except ValueError:
            address = Url()
        if address.scheme not in ("http", "https") or not address.host:
            raise refusal("url", "must look like http://127.0.0.1:8000.")
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):  # the library's own error would quote it
            raise refusal("key", "must be one line of ASCII text.")
        self.url = Url(address.scheme, None, address.host, address.port, address.path).url
        self._headers = make_headers(basic_auth=_login(address))
        if key:
            self._headers["X-API-Key"] = key
        self._pools, self._last_used_s = _pools_for(address), 0.0

    def close(self) -> None:
        self._pools.clear()

    @contextmanager
    def exchange(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, silence_s: float
    ) -> Iterator[BaseHTTPResponse]:
        """The reply, with its body still to be read. Failures are urllib3's `HTTPError`."""
        if time.monotonic() - self._last_used_s > _KEEP_ALIVE_S:
            self._pools.clear()
        # urllib3 also sends under its timeout for connecting, and applies that to each block.
        connect_s = CONNECT_TIMEOUT_S if len(body) <= _BUFFERED_BYTES else silence_s
        blocks = (body[k : k + _BLOCK_BYTES] for k in range(0, len(body), _BLOCK_BYTES))
        reply = self._pools.urlopen(
            method,
            self.url.rstrip("/") + path,
            body=blocks,
            headers={**self._headers, **headers, "Content-Length": str(len(body))},
            timeout=urllib3.Timeout(connect=connect_s, read=silence_s),
            retries=False,
            redirect=False,
            preload_content=False,
        )
        try:
            yield reply
        finally:
            reply.close()  # hangs up, unless all has been read
            reply.release_conn()
            self._last_used_s = time.monotonic()


def as_it_arrives(reply: BaseHTTPResponse) -> Iterator[bytes]:
    while block := reply.read1(_BLOCK_BYTES):
        yield block


def _pools_for(address: Url) -> urllib3.PoolManager:
    """Through the environment's proxy, which cannot reach this machine."""
    proxies = {} if address.host in _LOOPBACK else getproxies()
    named = proxies.get(str(address.scheme)) or proxies.get("all")
    if not named or proxy_bypass(str(address.netloc)):
        return urllib3.PoolManager(maxsize=_KEPT_CONNECTIONS)
    try:
        proxy = parse_url(named if "://" in named else f"http://{named}")
        return urllib3.ProxyManager(
            proxy._replace(auth=None).url,
            proxy_headers=make_headers(proxy_basic_auth=_login(proxy)),
            maxsize=_KEPT_CONNECTIONS,
        )
    except ValueError:
        raise refusal(
            "url", "its proxy is not an http or https address; mend that, or set NO_PROXY."
        ) from None


def _login(address: Url) -> str | None:
    """As the bytes of its UTF-8, which `make_headers` takes for Latin-1."""
    return address.auth and unquote(address.auth, "latin-1")
