"""Holds a field of a request to one of the limits, and shows that in the OpenAPI document."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from voltfold.grid_cases.limit import Limit
from voltfold.service.limits import Limits, limits

# As the context of a validation: the request was let in earlier, perhaps under other limits.
ACCEPTED = "accepted"


@dataclass(frozen=True)
class AtMost:
    """Bounds a number, or a list's length before any entry is read. It goes last in `Annotated`."""

    limit_in: Callable[[Limits], Limit]

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(kind)
        if schema["type"] == "float":
            return core_schema.with_info_after_validator_function(self._number, schema)
        return core_schema.with_info_before_validator_function(self._entries, schema)

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        shown = handler(schema)
        keyword = "maxItems" if shown["type"] == "array" else "maximum"
        return shown | {keyword: self.limit_in(limits()).most}

    def _number(self, number: float, info: core_schema.ValidationInfo) -> float:
        limit = self.limit_in(limits())
        if number > limit.most and info.context != ACCEPTED:
            raise ValueError(limit.refusal("", number).problem)
        return number

    def _entries(self, given: object, info: core_schema.ValidationInfo) -> object:
        if isinstance(given, list | tuple):
            self._number(len(given), info)
        return given
