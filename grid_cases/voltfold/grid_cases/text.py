"""The text in a user's file."""

import re

from charset_normalizer import from_bytes

LONGEST_WORD, LONGEST_MESSAGE = 200, 2000


def decoded(content: bytes, code_page: str = "windows-1252") -> str:
    """As a byte-order mark says; without one UTF-8, or else the code page that Windows writes."""
    # With an empty sample nothing is guessed from statistics, which misread a lone "°" or "ö": the
    # first encoding that fits all the bytes wins. Latin-1 fits any.
    encodings = ["utf-8", "utf-16", "utf-32", code_page, "latin-1"]
    matches = from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False
    )
    return str(matches.best())


def quotable(message: str) -> str:
    """Short and storable, whatever it quotes from a file."""
    shortened = re.sub(rf"(?<!\S)(\S{{{LONGEST_WORD}}})\S+", r"\1...", message)
    return storable(shortened[:LONGEST_MESSAGE])


def storable(text: str) -> str:
    """Without the lone surrogates that a file system or JSON allows and UTF-8 does not."""
    return text.encode(errors="replace").decode()
