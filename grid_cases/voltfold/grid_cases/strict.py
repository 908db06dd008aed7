"""The base of every record that a user writes."""

from pydantic import BaseModel, ConfigDict


class Strict(BaseModel):
    """Immutable; refuses unknown fields, NaN and infinity. An id may be given as a number."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
