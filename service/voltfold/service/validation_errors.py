"""Puts pydantic's findings into one sentence that names the field."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.text import decoded

MOST_ERRORS_READ = 1000

M = TypeVar("M", bound=BaseModel)

# The braces are filled from the error's context.
_PROBLEMS = {
    "extra_forbidden": "is not a known field; check its spelling",
    "missing": "is required",
    "finite_number": "must be a finite number, not NaN or infinity",
    "float_type": "must be a number, without quotes",
    "int_type": "must be a whole number, without quotes",
    "string_type": "must be a string",
    "model_attributes_type": "must be a JSON object",
    "model_type": "must be a JSON object",
    "dict_type": "must be a JSON object",
    "list_type": "must be a list",
    "tuple_type": "must be a list",
    "frozen_set_type": "must be a list",
    "too_short": "has {actual_length} entries but needs at least {min_length}",
    "too_long": "has more than the limit of {max_length:,} entries; send fewer at a time",
    "union_tag_not_found": "is required",
    "union_tag_invalid": "must be one of {expected_tags}",
}


def explained(error: ValidationError, root: str, given: Any) -> InputError:
    """Like `as_input_error`, also for a million unknown keys, whose `errors()` take a gigabyte."""
    count = error.error_count()
    if count <= MOST_ERRORS_READ:
        return as_input_error(error.errors(), root, given)
    listed = error.json(include_url=False, include_input=False)
    first, _ = json.JSONDecoder().raw_decode(listed, 1)
    return as_input_error([first] * count, root, given)


def as_input_error(errors: Sequence[Mapping[str, Any]], root: str, given: Any = None) -> InputError:
    """`given` is what was validated. `root` names it, for an error that is about the whole."""
    # A misspelt field is also a missing one; the misspelling is the more useful news.
    first = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    steps = _as_written(first, given)
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in steps)
    if first["type"] in _PROBLEMS:
        problem = _PROBLEMS[first["type"]].format(**first.get("ctx", {}))
    else:
        message = first["msg"].removeprefix("Value error, ").removesuffix(".")
        problem = message.replace("Input should ", "must ", 1)[:500]
    more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
    return InputError(path.removeprefix(".") or root, f"{problem}{more}.")


def parsed(kind: type[M], content: str | bytes, field: str) -> M:
    """For JSON that comes in a form field or a file."""
    text = decoded(content if isinstance(content, bytes) else content.encode(errors="replace"))
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        unreadable = error.error_count() == 1 and error.errors()[0]["type"] == "json_invalid"
        found = explained(error, field, None if unreadable else json.loads(text))
        raise (found if found.field == field else found.within(field)) from None


def _as_written(error: Mapping[str, Any], given: Any) -> list[str | int]:
    """pydantic puts the member of a union that it tried into the path; users did not write that."""
    steps = list(error["loc"])
    last = [steps.pop()] if error["type"] == "missing" and steps else []
    if error["type"].startswith("union_tag"):
        last = [error["ctx"]["discriminator"].strip("'")]
    if not isinstance(given, dict):
        return [*steps, *last]
    written = []
    for step in steps:
        if isinstance(given, dict):
            there = step in given
        else:
            there = isinstance(given, list) and isinstance(step, int) and step < len(given)
        if there:
            written.append(step)
            given = given[step]
    return [*written, *last]
