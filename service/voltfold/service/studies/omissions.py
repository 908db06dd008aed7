"""What a user's contingency list states and a study does not simulate."""

from collections import defaultdict

from voltfold.grid_cases.contingency_lists.entries import refusal
from voltfold.grid_cases.strict import Strict
from voltfold.grid_cases.text import LONGEST_WORD, quotable, storable
from voltfold.grid_cases.wording import some_of
from voltfold.service.studies.study import Study

MOST_OMISSIONS = 1000


class Omission(Strict):
    name: str
    line: int
    """In the list's file."""
    reason: str
    snapshots: list[str]
    """Where it is left out, in a study of several."""

    def in_words(self) -> str:
        where = f", at {some_of(self.snapshots)}" if self.snapshots else ""
        return f"{self.name} (line {self.line}{where}): {self.reason}"


def omissions(study: Study) -> list[Omission]:
    entries, found = study.contingency_list.entries, defaultdict[tuple[int, str], list[str]](list)
    for snapshot in study.snapshot_names if entries else ():
        for place, reason in study.listed_at(snapshot).left_out.items():
            found[place, reason] += [str(snapshot)] * bool(study.settings.snapshots)
    return [
        Omission(
            name=storable(entries[place].name[:LONGEST_WORD]),
            line=entries[place].line,
            reason=reason,
            snapshots=snapshots,
        )
        for (place, reason), snapshots in sorted(found.items())
    ]


def check_omissions(study: Study) -> None:
    """A list of which so much is left out is likely to be of another grid."""
    left_out = omissions(study)
    is_empty = not all(map(study.contingencies_at, study.snapshot_names))
    if left_out and (is_empty or len(left_out) > MOST_OMISSIONS):
        count = "none" if is_empty else f"{len(left_out):,}"
        first = " ".join(each.in_words() for each in left_out[:3])
        raise refusal(
            f"{count} of its contingencies can{'not' * (not is_empty)} be simulated. {first}"
        )


def omission_notes(study: Study, left_out: list[Omission]) -> list[str]:
    note = (
        f"Not simulated, and so without a verdict: {some_of(each.name for each in left_out)}."
        " not_simulated says why."
    )
    return [note] * bool(left_out) + [quotable(each) for each in study.contingency_list.remarks]
