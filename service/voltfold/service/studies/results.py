"""A finished study: its shards, their rows' order from the worst on, and a summary."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import accumulate
from pathlib import Path

import numpy as np

from voltfold.grid_cases.stored import opening, reading, require
from voltfold.models.grid.screening.verdicts import VERDICTS, Verdict
from voltfold.service.storage.files import replace_file
from voltfold.service.studies.basis import BASIS, Basis
from voltfold.service.studies.rows import migrated
from voltfold.service.studies.searches import Found
from voltfold.service.studies.shards import ShardPlan, read_shard, shard_path
from voltfold.service.studies.study import Study
from voltfold.service.studies.summary import Summary, Tally

RESULTS, SUMMARY, RANKING = "results", "summary.json", "ranking.bin"
# The ranking is one of these for each row, the worst first. The checksum also shows a wrong place.
_PLACE = np.dtype([("shard", "<u4"), ("start", "<u8"), ("length", "<u4"), ("crc32", "<u4")])
_ROWS_AT_ONCE = 2000


def rank(folder: Path, study: Study, plan: ShardPlan, found: Found) -> None:
    """Adds the ranking, the basis and the summary to a folder that has all its shards."""
    keys, places = np.empty((3, plan.scenarios)), np.empty(plan.scenarios, _PLACE)
    tally = Tally(study)
    for shard in plan.shards:
        index, start, content = read_shard(folder, shard)
        rows = slice(shard * plan.shard_size, plan.numbers(shard).stop)
        severities = np.nan_to_num(np.array(index.severities, dtype=float), nan=np.inf)
        keys[:, rows] = -np.array(index.lost_loads_mw), -severities, index.verdicts
        places[rows] = [
            (shard, start + end - length, length, zlib.crc32(content[end - length : end]))
            for end, length in zip(accumulate(index.lengths), index.lengths, strict=True)
        ]
        tally.add(index, content)
    # The sort is stable, so ties stay in the scenarios' order.
    replace_file(folder / RANKING, places[np.lexsort(keys)].tobytes())
    stored = study.snapshots.store
    loads_mw = {name: stored.summary(study.grid.name, name).load_mw for name in tally.by_snapshot}
    replace_file(folder / BASIS, Basis.of(study.grid, study.card, loads_mw).dump())
    replace_file(folder / SUMMARY, tally.summary(found).dump())


class Results:
    def __init__(self, job_folder: Path) -> None:
        self.folder = job_folder / RESULTS

    def summary(self) -> Summary:
        with self._reading():
            return Summary.load(self.folder, SUMMARY)

    def basis(self) -> Basis | None:
        """A study of release 0.1.0 has none."""
        with self._reading():
            return Basis.load(self.folder, BASIS) if (self.folder / BASIS).exists() else None

    def ranks(self, verdict: Verdict | None = None) -> range:
        """All, or those of one verdict."""
        summary = self.summary()
        if verdict is None:
            return range(summary.scenarios)
        first = sum(summary.verdicts[worse] for worse in VERDICTS[: VERDICTS.index(verdict)])
        return range(first, first + summary.verdicts[verdict])

    def rows(self, ranks: range) -> Iterator[bytes]:
        """Each as JSON. Only a few are in memory at a time."""
        summary = self.summary()
        for first in range(0, len(ranks), _ROWS_AT_ONCE):
            with self._reading():
                rows = self._read(ranks[first : first + _ROWS_AT_ONCE])
            if summary.format_version == 1:
                rows = [migrated(row, summary.error_share) for row in rows]
            yield from rows

    def _read(self, ranks: range) -> list[bytes]:
        with opening(RANKING), (self.folder / RANKING).open("rb") as file:
            file.seek(ranks.start * _PLACE.itemsize)
            places = file.read(len(ranks) * _PLACE.itemsize)
        require(len(places) == len(ranks) * _PLACE.itemsize, f"its {RANKING} is damaged")
        by_shard, rows = defaultdict(list), [b""] * len(ranks)
        for k, (shard, *place) in enumerate(np.frombuffer(places, _PLACE).tolist()):
            by_shard[shard].append((*place, k))
        for shard, wanted in by_shard.items():
            path = shard_path(self.folder, shard)
            damaged = f"its {path.name} or its {RANKING} is damaged"
            with opening(path.name), path.open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                for start, length, crc32, k in sorted(wanted):
                    require(start < start + length <= size, damaged)
                    file.seek(start)
                    rows[k] = file.read(length)
                    require(zlib.crc32(rows[k]) == crc32, damaged)
        return rows

    def _reading(self) -> AbstractContextManager[None]:
        return reading(f"The results of job {self.folder.parent.name}", "Submit the study again.")
