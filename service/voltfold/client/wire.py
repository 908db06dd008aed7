"""A request as JSON, written by orjson straight from its arrays."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import orjson

from voltfold.client.errors import refusal

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS


def to_json(body: object) -> bytes:
    try:
        content = orjson.dumps(body, _plain, _OPTIONS)
    except orjson.JSONEncodeError as error:
        raise refusal("request", f"cannot be sent: {error.__cause__ or error}.") from None
    # orjson writes NaN as null, which the server would take for "left out".
    if b"null" in content:
        for field in _not_finite(body, ""):
            raise refusal(field.removeprefix("."), "holds NaN or infinity; give finite numbers.")
    return content


def _plain(value: Any) -> Any:
    """What orjson does not take as it is: a slice of an array, a pandas column, a set."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__array__") and not np.iscomplexobj(value):
        return np.asarray(value).tolist()
    if isinstance(value, set | frozenset | range):
        return list(value)
    kind = "complex number" if np.iscomplexobj(value) else type(value).__name__
    raise TypeError(f"it holds a {kind} where real numbers, text, lists or dicts belong")


def _not_finite(value: Any, field: str) -> Iterator[str]:
    inner: Iterable[tuple[str, Any]] = ()
    if isinstance(value, Mapping):
        inner = ((f"{field}.{key}", each) for key, each in value.items())
    elif isinstance(value, list | tuple):
        inner = ((f"{field}[{index}]", each) for index, each in enumerate(value))
    elif isinstance(value, float):
        if not math.isfinite(value):
            yield field
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            yield field
    for name, each in inner:
        yield from _not_finite(each, name)
