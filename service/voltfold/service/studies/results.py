"""A finished study: its shards, their rows' order from the worst on, and a summary."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from voltfold.grid_cases.stored import Stored, UnreadableError
from voltfold.models.grid.screening.criteria import Measures
from voltfold.models.grid.screening.monte_carlo import Probability
from voltfold.models.grid.screening.verdicts import VERDICTS, Verdict
from voltfold.service.store.files import replace_file
from voltfold.service.studies.shards import Plan, read_index, shard_path
from voltfold.service.studies.study import Study

RESULTS, SUMMARY, RANKING = "results", "summary.json", "ranking.npy"
_ROWS_AT_ONCE = 2000


class Summary(Stored):
    model: str
    """The version that answered."""
    grid: str
    scenarios: int
    verdicts: dict[Verdict, int]
    broken: dict[str, int]
    """How many scenarios are insecure for each cause."""
    outside: int
    """How many rows rest on a rollout outside what the model was validated on."""
    simulated: int
    """How many the physical simulator judged."""
    probability_insecure: Probability | None
    """Of a Monte Carlo study, like `probability_by_cause`."""
    probability_by_cause: dict[str, Probability] | None
    t_end_s: float
    limits: dict[str, float]
    measures: Measures
    error_share: float
    """A figure may be off by this share of the furthest that its quantity moved."""
    notes: list[str]


def rank(folder: Path, study: Study, plan: Plan) -> None:
    """Adds the ranking and the summary to a folder that has all its shards."""
    keys, places = np.empty((3, plan.scenarios)), np.empty((plan.scenarios, 3), dtype=np.int64)
    broken, simulated, outside = Counter[str](), 0, 0
    for shard in plan.shards:
        index, start = read_index(folder, shard)
        rows, lengths = slice(shard * plan.shard_size, plan.numbers(shard).stop), index.lengths
        severities = np.nan_to_num(np.array(index.severities, dtype=float), nan=np.inf)
        keys[:, rows] = -np.array(index.lost_loads_mw), -severities, index.verdicts
        places[rows] = np.c_[[shard] * len(lengths), start + np.cumsum(lengths) - lengths, lengths]
        broken.update(index.broken)
        simulated, outside = simulated + index.simulated, outside + index.outside
    content = io.BytesIO()
    np.save(content, places[np.lexsort(keys)])  # stable, so ties stay in the scenarios' order
    replace_file(folder / RANKING, content.getvalue())

    counts = {verdict: int((keys[2] == k).sum()) for k, verdict in enumerate(VERDICTS)}
    screener, drawn = study.screener, study.settings.monte_carlo is not None

    def chance(certain: int) -> Probability:
        return Probability.of(certain, certain + counts["unsure"], plan.scenarios)

    causes = sorted({*screener.limits.given, *broken})
    summary = Summary(
        model=plan.model,
        grid=study.card.grid,
        scenarios=plan.scenarios,
        verdicts=counts,
        broken=dict(sorted(broken.items())),
        outside=outside,
        simulated=simulated,
        probability_insecure=chance(counts["insecure"]) if drawn else None,
        probability_by_cause={cause: chance(broken[cause]) for cause in causes} if drawn else None,
        t_end_s=screener.t_end_s,
        limits=screener.limits.given,
        measures=screener.measures,
        error_share=screener.error_share,
        notes=_notes(study),
    )
    replace_file(folder / SUMMARY, summary.model_dump_json().encode())


def _notes(study: Study) -> list[str]:
    card, notes = study.card, []
    if card.dynamics_assumed and card.dataset is None:
        notes.append("Some sources' dynamics are assumed defaults, and the verdicts rest on them.")
    if study.screener.t_end_s > card.validation.horizon_s:
        notes.append(
            f"The model was validated up to {card.validation.horizon_s:g} s only, so it calls"
            " nothing secure on this longer run."
        )
    return notes


class Results:
    def __init__(self, job_folder: Path) -> None:
        self.folder = job_folder / RESULTS

    def summary(self) -> Summary:
        try:
            return Summary.read((self.folder / SUMMARY).read_bytes())
        except (UnreadableError, FileNotFoundError) as error:
            raise self._unreadable(error) from None

    def ranks(self, verdict: Verdict | None = None) -> range:
        """All, or those of one verdict."""
        summary = self.summary()
        if verdict is None:
            return range(summary.scenarios)
        first = sum(summary.verdicts[worse] for worse in VERDICTS[: VERDICTS.index(verdict)])
        return range(first, first + summary.verdicts[verdict])

    def rows(self, ranks: range) -> Iterator[bytes]:
        """Each as JSON. Only a few are in memory at a time."""
        try:
            ranking = np.load(self.folder / RANKING, mmap_mode="r")
            for first in ranks[::_ROWS_AT_ONCE]:
                yield from self._read(
                    ranking[first : min(first + _ROWS_AT_ONCE, ranks.stop)].tolist()
                )
        except (UnreadableError, FileNotFoundError, ValueError, EOFError) as error:
            raise self._unreadable(error) from None

    def _read(self, places: list[list[int]]) -> list[bytes]:
        by_shard, rows = defaultdict(list), [b""] * len(places)
        for k, (shard, start, length) in enumerate(places):
            by_shard[shard].append((start, length, k))
        for shard, wanted in by_shard.items():
            with shard_path(self.folder, shard).open("rb") as file:
                for start, length, k in sorted(wanted):
                    file.seek(start)
                    rows[k] = file.read(length)
                    if not (rows[k].startswith(b'{"scenario"') and rows[k].endswith(b"}\n")):
                        raise UnreadableError(f"shard {shard} is damaged")
        return rows

    def _unreadable(self, error: Exception) -> UnreadableError:
        reason = error if isinstance(error, UnreadableError) else "a file is missing or damaged"
        return UnreadableError(
            f"The results of job {self.folder.parent.name} cannot be read: {reason}. Submit the"
            " study again."
        )
