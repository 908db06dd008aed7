"""What every user-written record takes for a number."""

from typing import Annotated

import numpy as np
import pytest
from pydantic import Field, ValidationError

from voltfold.grid_cases.strict import Strict


class Inner(Strict):
    count: Annotated[int, Field(ge=0)] = 0


class Record(Strict):
    id: str = ""
    level: float | None = None
    span: tuple[float, int] = (0, 0)
    inner: dict[int, list[Inner]] = Field(default_factory=dict)
    shares: dict[str, float] = Field(default_factory=dict)


@pytest.mark.parametrize("value", [True, "1", float("nan")])
def test_only_a_number_is_a_number_at_any_depth(value):
    for fields in (
        {"level": value},
        {"span": [value, 1]},
        {"span": [1, value]},
        {"inner": {1: [{"count": value}]}},
        {"shares": {"a": value}},
    ):
        with pytest.raises(ValidationError):
            Record.model_validate(fields)


def test_harmless_conversions_and_bounds_remain():
    record = Record(id=4, level=np.float32(2), span=[1, 3.0], inner={2: [{"count": np.int64(5)}]})
    assert (record.id, record.level, record.span) == ("4", 2, (1, 3))
    assert Record.model_validate_json(record.model_dump_json()) == record
    assert Inner.model_json_schema()["properties"]["count"]["minimum"] == 0
    with pytest.raises(ValidationError):
        Inner(count=-1)
