"""What a user may set for an import."""

from numbers import Real

from voltfold.grid_cases.errors import InputError

ASSUMED_FREQUENCY_HZ = 50.0
FREQUENCY_RULE = "must be between 1 and 1000, usually 50 or 60"


def check_options(frequency_hz: float | None, load_break_pu: float) -> None:
    if frequency_hz is not None and not is_frequency(frequency_hz):
        raise InputError("frequency_hz", f"{FREQUENCY_RULE}; got {frequency_hz!r}.")
    if not _within(load_break_pu, 0, 1):
        raise InputError("load_break_pu", f"must be between 0 and 1; got {load_break_pu!r}.")


def is_frequency(value: object) -> bool:
    return _within(value, 1, 1000)


def _within(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low <= float(value) <= high
