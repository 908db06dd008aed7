"""The base of every record that a user writes."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler
from pydantic_core import CoreSchema, PydanticKnownError, core_schema

# Where pydantic's core schemas keep their parts. A dict's keys are text in JSON, so they stay out.
_PARTS = ("schema", "items_schema", "values_schema", "choices")


def _demand_numbers(schema: Any, owner: type) -> None:
    if isinstance(schema, list | tuple):
        for part in schema:
            _demand_numbers(part, owner)
    elif not isinstance(schema, dict) or schema.get("cls", owner) is not owner:
        return  # another record, which has its own rules
    elif schema.get("type") == "float":
        schema["strict"] = True
    elif schema.get("type") == "int":
        # Not strict, which would refuse 3.0 and NumPy's integers.
        checked = core_schema.no_info_before_validator_function(_not_text_or_flag, schema.copy())
        schema.clear()
        schema.update(checked)
    elif schema.get("type") == "model-fields":
        _demand_numbers(list(schema["fields"].values()), owner)
    elif schema.get("function", {}).get("function") is not _not_text_or_flag:
        _demand_numbers([schema.get(key) for key in _PARTS], owner)


def _not_text_or_flag(value: object) -> object:
    if isinstance(value, str | bool):
        raise PydanticKnownError("int_type")
    return value


class Strict(BaseModel):
    """Immutable; refuses unknown fields, NaN, infinity, and `true` or text in place of a number.

    An id may be given as a number. A record that holds a file is a form, whose numbers are text.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /
    ) -> CoreSchema:
        # pydantic's own strict mode would also refuse a list for a tuple and a number for an id.
        schema = handler(source)
        types = [field.annotation for field in cls.model_fields.values()]
        if not any(hasattr(each, "seek") for own in types for each in (own, *get_args(own))):
            _demand_numbers(handler.resolve_ref_schema(schema), cls)
        return schema
