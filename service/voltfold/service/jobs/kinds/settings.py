"""The settings of a job whose fields are known only once its plugin or its model is."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from voltfold.service.validation_errors import as_input_error

M = TypeVar("M", bound=BaseModel)


def settings_from(kind: type[M], given: Mapping[str, object]) -> M:
    """Raises `InputError`, with the field named as the request has it."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        found = as_input_error(error.errors(), "settings", dict(given))
        if found.field in given and found.field not in kind.model_fields:
            known = ", ".join(kind.model_fields)
            raise type(found)(found.field, f"is not a setting here; there are {known}.") from None
        raise found from None
