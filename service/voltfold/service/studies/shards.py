"""A study's work, in shards that any number of processes share and that outlive them all.

A shard's file holds its `ShardIndex` on the first line, then its rows. It appears whole or not at
all, and always with the same content but for a GPU's rounding, so it does no harm if two processes
make it.
"""

import fcntl
import math
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version as release_of
from pathlib import Path

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import (
    Stored,
    digest,
    read_file,
    reading,
    require,
    unless_damaged,
)
from voltfold.models.grid.screening.clearing import critical_clearing
from voltfold.models.grid.screening.monte_carlo import BLOCK
from voltfold.models.grid.screening.verdicts import VERDICTS, Verdict
from voltfold.models.threads import core_count
from voltfold.service.jobs.attempt import Attempt
from voltfold.service.jobs.store import CHECKPOINTS
from voltfold.service.storage.files import open_private, replace_file
from voltfold.service.studies.rows import row_json
from voltfold.service.studies.study import Study

PLAN = "plan.json"
BUS_SECONDS = 2**19  # in a shard: a second or two of work
LARGEST_SHARD, LARGEST_GPU_SHARD = 2**12, 2**14
# But at least so many scenarios for each core. Cores wait for each other at the end of a shard.
LEAST_PER_CORE = 128


class ShardPlan(Stored):
    """Fixed by the first attempt, so that a promotion meanwhile does not mix two models.

    Nor does a new snapshot mix two operating points.
    """

    format_version: int = 2  # the rows of 1 have no error_share
    model: str | None
    latest_snapshot: str | None = None
    release: str
    scenarios: int
    shard_size: int

    @classmethod
    def of(cls, study: Study) -> "ShardPlan":
        return cls(
            model=study.version,
            latest_snapshot=study.latest_snapshot,
            release=release_of("voltfold"),
            scenarios=study.size,
            shard_size=_shard_size(study),
        )

    @property
    def shards(self) -> range:
        return range(math.ceil(self.scenarios / self.shard_size))

    def numbers(self, shard: int) -> range:
        return range(self.scenarios)[shard * self.shard_size :][: self.shard_size]


def _shard_size(study: Study) -> int:
    """A power of two, and so whole vectors, and whole blocks of a Monte Carlo study."""
    size = max(BUS_SECONDS / study.bus_seconds, LEAST_PER_CORE * core_count(), BLOCK)
    size = max(min(size, LARGEST_SHARD), min(study.screener.gpu_batch, LARGEST_GPU_SHARD))
    return 1 << math.floor(math.log2(size))


class ShardIndex(Stored):
    """All that ranking and counting need. The lists are by row."""

    lengths: list[int]  # in bytes
    verdicts: list[int]  # places in `VERDICTS`
    severities: list[float | None]
    lost_loads_mw: list[float]
    broken: dict[str, int]  # rows, by cause
    by_snapshot: dict[str, dict[Verdict, int]] = {}  # noqa: RUF012 (pydantic copies defaults)
    simulated: int
    outside: int
    rows_digest: str


def shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard-{shard}.jsonl"


def read_shard(folder: Path, shard: int) -> tuple[ShardIndex, int, bytes]:
    """Its index, where its rows start, and the rows."""
    name = shard_path(folder, shard).name
    line, _, rows = read_file(folder, name).partition(b"\n")
    index = ShardIndex.read(line, f"its {name}")
    require(digest(rows) == index.rows_digest, f"its {name} is damaged")
    return index, len(line) + 1, rows


class Shards:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self.folder = attempt, attempt.folder / CHECKPOINTS / "shards"

    def plan(self) -> ShardPlan | None:
        """None if there is none that this release can go on with."""
        with unless_damaged(), reading("The study"):
            plan = ShardPlan.load(self.folder, PLAN)
            is_ours = plan.format_version > 1 and plan.release == release_of("voltfold")
            return plan if is_ours else None
        return None

    def start_over(self, plan: ShardPlan) -> ShardPlan:
        with self._attempt.fenced():
            shutil.rmtree(self.folder, ignore_errors=True)
            replace_file(self.folder / PLAN, plan.dump())
        return plan

    def missing(self, plan: ShardPlan) -> list[int]:
        present = set(self.folder.glob("shard-*"))
        return [shard for shard in plan.shards if shard_path(self.folder, shard) not in present]

    def drop_damaged(self, plan: ShardPlan) -> None:
        for shard in set(plan.shards) - set(self.missing(plan)):
            with unless_damaged(), reading("The study"):
                read_shard(self.folder, shard)
                continue
            self._attempt.note(f"Shard {shard} is damaged, and is made again.")
            with self._attempt.fenced():
                shard_path(self.folder, shard).unlink()

    def make_unclaimed(self, study: Study, plan: ShardPlan) -> Iterator[int]:
        """Passes over those that another process is making. Yields after each."""
        for shard in self.missing(plan):
            with self._claim(shard) as ours:
                if ours:
                    self.make(study, plan, shard)
            yield shard

    def make(self, study: Study, plan: ShardPlan, shard: int) -> None:
        path = shard_path(self.folder, shard)
        if path.exists():
            return
        content = shard_content(study, plan.numbers(shard))
        with self._attempt.fenced():
            replace_file(path, content)
        self._attempt.note(f"Shard {shard} is done.")

    @contextmanager
    def _claim(self, shard: int) -> Iterator[bool]:
        """A lock, so that it ends with its process."""
        with self._attempt.fenced():
            file = open_private(self.folder / f".claim-{shard}", "ab")
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True


def shard_content(study: Study, numbers: range) -> bytes:
    named = study.scenarios(numbers)
    scenarios = [each.scenario for each in named]
    screener, wants_clearing = study.screener, study.settings.critical_clearing
    try:
        findings = screener.screen(scenarios)
    except InputError as error:
        raise error.among(numbers) from None
    clearings = critical_clearing(screener, scenarios) if wants_clearing else [None] * len(numbers)
    limited = screener.limits.bounded
    rows = [
        row_json(study.grid, number, named[k], findings[k], limited, clearings[k])
        for k, number in enumerate(numbers)
    ]
    by_snapshot: dict[str, Counter[Verdict]] = defaultdict(Counter)
    for each, finding in zip(named, findings, strict=True):
        if each.snapshot:
            by_snapshot[each.snapshot][finding.verdict] += 1
    index = ShardIndex(
        lengths=[len(row) for row in rows],
        verdicts=[VERDICTS.index(finding.verdict) for finding in findings],
        severities=[f.severity if math.isfinite(f.severity) else None for f in findings],
        lost_loads_mw=[finding.lost_load_mw for finding in findings],
        broken=Counter(cause for finding in findings for cause in finding.broken),
        by_snapshot=dict(by_snapshot),
        simulated=sum(finding.simulated for finding in findings),
        outside=sum(not finding.inside for finding in findings),
        rows_digest=digest(b"".join(rows)),
    )
    return b"".join([index.dump(), b"\n", *rows])
