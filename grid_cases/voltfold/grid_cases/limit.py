"""A size past which input is refused, and the usual ones for files."""

from dataclasses import dataclass

from voltfold.grid_cases.errors import InputError

_BEYOND_WORDS = 1e15


class TooLargeError(InputError):
    pass


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    way_out: str
    variable: str = ""  # that sets it, if any does

    def __str__(self) -> str:
        named = f" ({self.variable})" if self.variable else ""
        return f"the limit of {self.most:,} {self.unit}{named}"

    def check(self, amount: float, field: str, way_out: str = "") -> None:
        if amount > self.most:
            raise self.refusal(field, amount, way_out)

    def refusal(self, field: str, amount: float | None = None, way_out: str = "") -> TooLargeError:
        """Without an `amount` if the counting stopped at the limit."""
        found = ""
        if amount is not None and amount < _BEYOND_WORDS:
            found = f"comes to {amount:,.15g} {self.unit}, which "
        return TooLargeError(field, f"{found}is over {self}; {way_out or self.way_out}.")


MAX_BUSES = Limit(100_000, "buses", "reduce the grid to the area of interest")
MAX_FILES = Limit(20_000, "files", "add them in several parts")
MAX_UNPACKED_BYTES = Limit(2**30, "bytes", "that is its size unpacked, so add it in several parts")


@dataclass(frozen=True)
class ArchiveLimits:
    files: Limit = MAX_FILES
    unpacked_bytes: Limit = MAX_UNPACKED_BYTES
