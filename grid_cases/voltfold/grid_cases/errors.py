"""The one error that stands for a user's mistake."""

import re
from collections.abc import Sequence


class InputError(ValueError):
    """Input that cannot be used. `field` names the culprit, `problem` says what to do about it."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)  # both in args, so that it survives pickling
        self.field, self.problem = field, problem

    def __str__(self) -> str:
        return f"{self.field}: {self.problem}"

    def within(self, parent: str) -> "InputError":
        """The same error, with the field named from one level further out."""
        return type(self)(f"{parent}.{self.field}", self.problem)

    def among(self, members: Sequence[int]) -> "InputError":
        """For an error from a batch of only these scenarios: with its number among all."""
        field = re.sub(r"(?<=^scenarios\[)\d+", lambda k: str(members[int(k[0])]), self.field)
        return type(self)(field, self.problem)
