"""Sizes past which a request is refused before any work is done. All are far above real use."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import (
    ByteSize,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    TypeAdapter,
    ValidationError,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.limit import MAX_BUSES, MAX_FILES, MAX_UNPACKED_BYTES, ArchiveLimits, Limit

PREFIX = "VOLTFOLD_MAX_"
_FEWER = "send fewer scenarios at a time"
_FEWER_VALUES = (
    f"raise dt_s, choose buses, {_FEWER}, or run a study, which keeps metrics and no curves"
)
_AGAIN = "try again in a moment"
_ONE_RUN = (
    "shorten the scenario, or raise the limit. A second request cannot continue it, as it would"
    " start with all speeds and controls at rest"
)


class Limits(NamedTuple):
    """Each is set by the prefix and its name in capitals. docs/api.md says what they count."""

    body_bytes: Limit = Limit(2**28, "bytes", f"{_FEWER} and sparse matrices, or a smaller file")
    body_containers: Limit = Limit(2**21, "objects and lists", _FEWER)
    body_values: Limit = Limit(2**24, "values", f"{_FEWER} and sparse matrices")
    parsed_bytes: Limit = Limit(
        1_400_000_000, "bytes", f"that is the memory to read it, so {_FEWER} and sparse matrices"
    )
    grid_file_bytes: Limit = Limit(2**26, "bytes", "import it with `voltfold import`")
    unpacked_bytes: Limit = MAX_UNPACKED_BYTES
    zip_files: Limit = MAX_FILES
    buses: Limit = MAX_BUSES

    scenarios: Limit = Limit(100_000, "scenarios", "send fewer at a time, or run a study")
    events: Limit = Limit(1000, "events", _ONE_RUN)
    horizon_s: Limit = Limit(3600, "s", _ONE_RUN)
    samples: Limit = Limit(4_000_000, "samples", "raise dt_s")
    own_devices: Limit = Limit(
        2**20, "units with their own parameters or set points", _FEWER
    )  # 1 kB each
    snapshots: Limit = Limit(2000, "different operating points", _FEWER)
    snapshot_buses: Limit = Limit(2**20, "buses over all operating points", _FEWER)  # 1 kB each
    json_values: Limit = Limit(2**26, "numbers in a JSON reply", _FEWER_VALUES)  # about 1.3 GB
    npz_values: Limit = Limit(2**28, "numbers in an npz reply", _FEWER_VALUES)  # 2 GB
    rollout_values: Limit = Limit(2**28, "numbers in a rollout of all buses", "raise dt_s")  # 2 GB
    computed_values: Limit = Limit(2**34, "numbers in the rollouts of all buses", _FEWER)
    scenario_buses: Limit = Limit(2**26, "buses over all scenarios", _FEWER)  # 1 GB of starts
    system_scenarios: Limit = Limit(10_000, "scenarios", "send fewer at a time")
    system_samples: Limit = Limit(100_001, "samples", "space them further apart")

    study_scenarios: Limit = Limit(1_000_000, "scenarios", "draw fewer with monte_carlo")  # 2 GB
    listed_scenarios: Limit = Limit(10_000, "scenarios", "split the study, or use monte_carlo")
    verdict_scenarios: Limit = Limit(32, "scenarios", "send fewer at a time, or run a study")
    study_horizon_s: Limit = Limit(120, "s", "use /v1/rollouts for longer runs")
    queued_jobs: Limit = Limit(1000, "unfinished jobs", "wait, or cancel some")
    schedules: Limit = Limit(1000, "schedules", "delete some first")

    queued_requests: Limit = Limit(64, "requests", _AGAIN)
    in_flight_bytes: Limit = Limit(2**30, "bytes", f"{_AGAIN}, or {_FEWER}")
    client_pause_s: Limit = Limit(30, "s", "send it again")
    warm_up_wait_s: Limit = Limit(120, "s", "/readyz says when it is done")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Limits":
        """An empty variable counts as unset; a misspelt one is refused, as it would do nothing."""
        defaults, chosen = cls()._asdict(), {}
        names = {PREFIX + name.upper(): name for name in defaults}
        for variable in environment:
            if variable.startswith(PREFIX) and variable not in names:
                [nearest] = get_close_matches(variable, names, n=1, cutoff=0)
                raise InputError(variable, f"is not a limit; the nearest name is {nearest}.")
        for variable, name in names.items():
            limit = chosen[name] = replace(defaults[name], variable=variable)
            if text := environment.get(variable, "").strip():
                chosen[name] = replace(limit, most=_number(text, limit))
        return cls(**chosen)

    @property
    def archives(self) -> ArchiveLimits:
        return ArchiveLimits(self.zip_files, self.unpacked_bytes)


def _number(text: str, limit: Limit) -> int:
    is_size, most = limit.unit == "bytes", 10**6 if limit.unit == "s" else 10**15
    kind: Any = Annotated[ByteSize if is_size else int, Field(ge=1, le=most)]
    try:
        return int(TypeAdapter(kind).validate_python(text))
    except (ValidationError, OverflowError):
        form = "a size such as 500000 or 64MiB," if is_size else "a whole number"
        raise InputError(
            limit.variable,
            f"must be {form} from 1 to {most:,}, and is {text[:40]!r}. Unset, it is {limit.most}.",
        ) from None


@cache
def limits() -> Limits:
    """Those of this process."""
    return Limits.from_environment(os.environ)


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
