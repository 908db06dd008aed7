"""Puts pydantic's findings into one sentence that names the field."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from voltfold.grid_cases.devices import Device
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.events import Event

M = TypeVar("M", bound=BaseModel)

# pydantic puts the member of a union that it tried into the path; users did not write that.
_TAGS = {
    member.model_fields["type"].default
    for union in (Event, Device)
    for member in get_args(get_args(union)[0])
}
_PROBLEMS = {
    "extra_forbidden": "is not a known field; check its spelling",
    "missing": "is required",
    "finite_number": "must be a finite number, not NaN or infinity",
    "model_attributes_type": "must be a JSON object",
    "model_type": "must be a JSON object",
    "tuple_type": "must be a list",
    "frozen_set_type": "must be a list",
}


def as_input_error(errors: Sequence[Mapping[str, Any]], root: str) -> InputError:
    # A misspelt field is also a missing one; the misspelling is the more useful news.
    first = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    steps = [s for s in first["loc"] if s not in _TAGS and not str(s).startswith("<")]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in steps)
    problem = _PROBLEMS.get(first["type"], first["msg"].removeprefix("Value error, ")[:500])
    more = f" ({len(errors) - 1} more problems follow it)" if len(errors) > 1 else ""
    return InputError(path.removeprefix(".") or root, f"{problem}{more}.")


def parsed(kind: type[M], text: str | bytes, field: str) -> M:
    """For JSON that comes in a form field or a file."""
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        found = as_input_error(error.errors(), field)
        raise (found if found.field == field else found.within(field)) from None
