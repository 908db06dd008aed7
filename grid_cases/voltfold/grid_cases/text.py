"""The text in a user's file."""

import logging
import re

from bs4.dammit import UnicodeDammit

LONGEST_WORD, LONGEST_MESSAGE = 200, 2000

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of an empty file


def decoded(content: bytes, code_page: str = "windows-1252") -> str:
    """As a byte-order mark says; without one UTF-8, or else the code page that Windows writes."""
    # Latin-1 takes any bytes, so nothing is ever guessed from their statistics.
    encodings = ["utf-8", code_page, "latin-1"]
    return UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""


def quotable(message: str) -> str:
    """Short and storable, whatever it quotes from a file."""
    shortened = re.sub(rf"(?<!\S)(\S{{{LONGEST_WORD}}})\S+", r"\1...", message)
    return storable(shortened[:LONGEST_MESSAGE])


def storable(text: str) -> str:
    """Without the lone surrogates that a file system or JSON allows and UTF-8 does not."""
    return text.encode(errors="replace").decode()
