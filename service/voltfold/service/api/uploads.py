"""The parts of a multipart form."""

import json
from contextlib import suppress
from typing import Annotated

from fastapi import Form, UploadFile
from pydantic import BeforeValidator

from voltfold.grid_cases.text import decoded
from voltfold.service.api.middleware.body_limit import (
    MOST_KEYS_OF_AN_ENTRY,
    BodySize,
    check_key_lengths,
    check_keys,
)


def _attached(part: object) -> object:
    if isinstance(part, str):
        raise ValueError("came as text, not as a file; with curl, put an @ before its path")
    return part


MULTIPART = Form(media_type="multipart/form-data")
File = Annotated[UploadFile, BeforeValidator(_attached)]
TextOrFile = UploadFile | str | None


def content_of(part: TextOrFile) -> bytes | None:
    """Of a part in JSON, with the limits of such a body. None if it was left out or empty."""
    if not part:
        return None
    content = part.encode(errors="replace") if isinstance(part, str) else part.file.read()
    size = BodySize(is_form=False, declared_bytes=len(content))
    size.add(content)
    size.check()
    check_key_lengths(content)
    if size.keys > MOST_KEYS_OF_AN_ENTRY:
        with suppress(ValueError, RecursionError):  # its reader says what is wrong
            check_keys(json.loads(decoded(content)))
    return content


def text_of(part: TextOrFile) -> str | None:
    content = content_of(part)
    return None if content is None else decoded(content)
