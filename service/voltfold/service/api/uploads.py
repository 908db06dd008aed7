"""The parts of a multipart form."""

from typing import Annotated

from fastapi import Form, UploadFile
from pydantic import BeforeValidator

from voltfold.grid_cases.text import decoded


def _attached(part: object) -> object:
    if isinstance(part, str):
        raise ValueError("came as text, not as a file; with curl, put an @ before its path")
    return part


MULTIPART = Form(media_type="multipart/form-data")
File = Annotated[UploadFile, BeforeValidator(_attached)]
TextOrFile = UploadFile | str | None


def content_of(part: TextOrFile) -> bytes | None:
    """None if it was left out, or is a field left empty."""
    if not part:
        return None
    return part.encode(errors="replace") if isinstance(part, str) else part.file.read()


def text_of(part: TextOrFile) -> str | None:
    content = content_of(part)
    return None if content is None else decoded(content)
