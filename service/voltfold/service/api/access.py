"""Who may use a server: its keys, and the names under which it may be reached."""

import hmac
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.text import decoded

Role = Literal["reader", "admin"]

READ_KEY, ADMIN_KEY = "VOLTFOLD_API_KEY", "VOLTFOLD_ADMIN_KEY"
SHORTEST_KEY = 16
_KEY = re.compile(rf"[!-~]{{{SHORTEST_KEY},1024}}")  # what a header can carry unchanged
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_MAKE_ONE = "`openssl rand -hex 24` makes one"


@dataclass(frozen=True)
class Access:
    """Without a key, this machine may do everything and no other may do anything."""

    read_key: str | None = field(default=None, repr=False)
    admin_key: str | None = field(default=None, repr=False)
    allowed_hosts: tuple[str, ...] = ()  # as in a browser's address bar: name, or name:port

    @classmethod
    def from_environment(
        cls, environment: Mapping[str, str], allowed_hosts: Sequence[str] = ()
    ) -> Self:
        hosts = tuple(host.strip().lower() for host in allowed_hosts if host.strip())
        access = cls(_key(environment, READ_KEY), _key(environment, ADMIN_KEY), hosts)
        if access.read_key and access.read_key == access.admin_key:
            raise InputError(ADMIN_KEY, f"is the same as {READ_KEY}; use two different keys.")
        for host in hosts:
            if host_name(host) is None:
                raise InputError(
                    "allowed_hosts", f"{host!r} is not a host; write it as grid.example.org:8000."
                )
            access.check_address(host_name(host) or host, "allowed_hosts")
        return access

    @property
    def keys(self) -> list[str]:
        return [key for key in (self.read_key, self.admin_key) if key]

    def check_address(self, address: str, field: str = "host") -> None:
        if not self.keys and not is_loopback(address):
            raise InputError(
                field,
                f"other machines could reach {address!r}, so it needs an API key. Set {READ_KEY}"
                f" (read and roll out), {ADMIN_KEY} (everything) or both; {_MAKE_ONE}.",
            )

    def role_of(self, key: str) -> Role | None:
        roles: dict[Role, str | None] = {"admin": self.admin_key, "reader": self.read_key}
        for role, known in roles.items():
            if known and hmac.compare_digest(key.encode(errors="replace"), known.encode()):
                return role
        return None

    def answers_to(self, host: str) -> bool:
        """DNS rebinding points a stranger's name at this server, so the name gives it away."""
        name = host_name(host)
        if name is None or not self.keys:
            return name is not None and is_loopback(name)
        if not self.allowed_hosts:
            return True  # a rebound page has no key
        named = name in map(host_name, self.allowed_hosts)
        return named or is_loopback(name) or as_address(name) is not None

    def trusts_page(self, origin: str, host: str) -> bool:
        """Only the server's own pages. A proxy may have changed `host`, hence `allowed_hosts`."""
        scheme, _, authority = origin.lower().partition("://")
        return scheme in ("http", "https") and authority in (host.lower(), *self.allowed_hosts)


def host_name(authority: str) -> str | None:
    """The name or address in `name:port`; None if that is not what it is."""
    found = _AUTHORITY.fullmatch(authority.lower())
    return found[1] or found[2] if found else None


@lru_cache(maxsize=64)
def as_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = as_address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


def _key(environment: Mapping[str, str], name: str) -> str | None:
    """No message quotes a value: a key is easily put into the wrong variable."""
    key, file = environment.get(name), environment.get(f"{name}_FILE")
    if key and file:
        raise InputError(name, f"is set, and so is {name}_FILE; keep one of them.")
    if file:
        name = f"{name}_FILE"
        try:
            key = decoded(Path(file).read_bytes())
        except OSError as error:
            raise InputError(name, f"its file cannot be read: {error.strerror}.") from None
    elif not key:
        return None
    if not _KEY.fullmatch(key.strip()):
        raise InputError(
            name,
            f"a key needs at least {SHORTEST_KEY} ASCII characters and no spaces; {_MAKE_ONE}.",
        )
    return key.strip()
