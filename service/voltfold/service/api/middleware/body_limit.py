"""Refuses a request body that is too long, or would swell in memory, while it still arrives."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voltfold.grid_cases.limit import TooLargeError
from voltfold.service.limits import limits

BODY_SIZE = "voltfold.body_size"  # in each request's scope
_BLOCK_BYTES, _SHORT_BYTES = 2**18, 2**12

# The most memory that each takes, in the parser's own tree, as Python's object and as pydantic's.
# `python -m benchmarks.memory` checks them.
_BYTES_PER_OBJECT, _BYTES_PER_LIST, _BYTES_PER_VALUE = 700, 200, 56
_BYTES_PER_KEY, _BYTES_PER_ERROR = 200, 600
# Validation stops at a list's first bad entry, but reports on every bad key of an object.
MOST_KEYS_OF_AN_ENTRY = 2**19
LONGEST_KEY_BYTES = 2**8  # each such report has a copy of the keys above it
_COLON = re.compile(rb"\s*:")
_MORE_PER_WHOLE_NUMBER = 32  # of three digits or more, which is an object before it is a float
_MORE_PER_QUOTE = 8
_TEXT_COPIES, _WIDE_TEXT_COPIES = 2, 6  # one wide character makes all of a string wide


@dataclass
class BodySize:
    """Of what has come so far. Punctuation within strings counts too."""

    is_form: bool
    declared_bytes: int
    length_bytes: int = 0
    containers: int = 0
    values: int = 0
    keys: int = 0
    _points: int = 0
    _parts_bytes: int = 0
    _is_wide: bool = False

    @property
    def parsed_bytes(self) -> int:
        """The peak of memory while it is parsed and validated."""
        if self.is_form:
            return 0
        whole_numbers = min(self.values - self._points, self.length_bytes // 2 - self.values)
        return (
            self.length_bytes * (_WIDE_TEXT_COPIES if self._is_wide else _TEXT_COPIES)
            + max(whole_numbers, 0) * _MORE_PER_WHOLE_NUMBER
            + min(self.keys, MOST_KEYS_OF_AN_ENTRY) * _BYTES_PER_ERROR
            + self._parts_bytes
        )

    def add(self, text: bytes) -> None:
        self.length_bytes += len(text)
        if self.is_form:
            return
        for first in range(0, len(text), _BLOCK_BYTES):
            block = text[first : first + _BLOCK_BYTES]
            lists, objects, commas, keys, quotes, points = counts_in(block, b'[{,:".')
            self.containers += lists + objects
            self.values += commas
            self.keys += keys
            self._points += points
            self._is_wide |= not block.isascii() or b"\\" in block
            self._parts_bytes += (
                objects * _BYTES_PER_OBJECT
                + lists * _BYTES_PER_LIST
                + commas * _BYTES_PER_VALUE
                + keys * _BYTES_PER_KEY
                + quotes * _MORE_PER_QUOTE
            )

    def check(self) -> None:
        most = limits()
        try:
            most.body_bytes.check(self.declared_bytes, "body")
            for limit, so_far in (
                (most.body_bytes, self.length_bytes),
                (most.body_containers, self.containers),
                (most.body_values, self.values),
                (most.parsed_bytes, self.parsed_bytes),
            ):
                if so_far > limit.most:
                    raise limit.refusal("body")
        except TooLargeError as error:  # FastAPI lets no other kind through while it reads
            raise HTTPException(413, error.problem) from None


def check_key_lengths(text: bytes) -> None:
    if b"\\" in text:
        text = text.replace(b"\\\\", b"..").replace(b'\\"', b"..")
    quotes = np.flatnonzero(np.frombuffer(text, dtype=np.uint8) == ord('"'))
    starts, ends = quotes[:-1:2] + 1, quotes[1::2]
    if any(_COLON.match(text, end + 1) for end in ends[ends - starts > LONGEST_KEY_BYTES].tolist()):
        raise HTTPException(413, f"has a key of over {LONGEST_KEY_BYTES} bytes; shorten it.")


def check_keys(given: object) -> None:
    """Before validation, of a document with over `MOST_KEYS_OF_AN_ENTRY` keys in all."""
    with suppress(RecursionError):
        if _keys_at_once(given) <= MOST_KEYS_OF_AN_ENTRY:
            return
    raise HTTPException(
        413,
        f"has over {MOST_KEYS_OF_AN_ENTRY:,} keys in one scenario or object, or is nested too"
        " deeply; check that it is the right file.",
    )


def _keys_at_once(given: object) -> int:
    if isinstance(given, dict):
        return len(given) + sum(map(_keys_at_once, given.values()))
    if isinstance(given, list) and not {dict, list}.isdisjoint(map(type, given)):
        return max(map(_keys_at_once, given))
    return 0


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
