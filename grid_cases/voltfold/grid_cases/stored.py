"""The base of every document that is written to disk."""

import hashlib
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from voltfold.grid_cases.strict import Strict


class UnreadableError(Exception):
    """A stored file is damaged, or was written by a later release."""


class _Header(BaseModel):
    format_version: int


class Stored(Strict):
    """A kind whose format changes raises its `format_version`, and migrates in `read`."""

    format_version: int = 1
    CURRENT_FORMAT: ClassVar[int] = 1

    @classmethod
    def read(cls, content: bytes | str) -> Self:
        try:
            version = _Header.model_validate_json(content).format_version
            if version > cls.CURRENT_FORMAT:
                raise UnreadableError(
                    f"it has format version {version} and this release reads up to"
                    f" {cls.CURRENT_FORMAT}; upgrade Voltfold"
                )
            return cls.model_validate_json(content)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the document"
            raise UnreadableError(f"it is damaged ({where}: {first['msg']})") from None


def digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()
