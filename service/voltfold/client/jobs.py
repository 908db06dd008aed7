"""Handles on the server's jobs."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Never

from tqdm import tqdm

from voltfold.client.connection import Connection, Document, SetbackError, path_of
from voltfold.client.errors import VoltfoldError, warn
from voltfold.client.uploads import FileName

Verdict = Literal["secure", "insecure", "unsure"]

LONGEST_OUTAGE_S = 600.0
# Between two polls it pauses for a share of the time that it has waited, within these bounds.
PAUSE_SHARE, SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 0.015, 1.0
PAGE_ROWS = 10_000
_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


class Job:
    """It runs on the server, whatever becomes of this object. `Client.job(id)` finds it again."""

    def __init__(self, connection: Connection, job_id: str, kind: str) -> None:
        self._connection, self.id, self.kind = connection, job_id, kind

    def __repr__(self) -> str:
        return f"<{self.kind} job {self.id}>"

    def state(self) -> Document:
        """Its `status`, `progress`, `result`, `error`, `losses` and more, as of now."""
        return self._connection.get(path_of("jobs", self.id))

    def log(self) -> str:
        return self._connection.download(path_of("jobs", self.id, "log")).decode(errors="replace")

    def cancel(self) -> None:
        self._connection.change("POST", path_of("jobs", self.id, "cancel"))

    def delete(self) -> None:
        """One that has ended, with its log and results. A model that it made stays."""
        self._connection.change("DELETE", path_of("jobs", self.id))

    def wait(self, timeout_s: float = math.inf, *, progress: bool = True) -> Document:
        """Gives its `result`, and raises if it fails or is cancelled. Ctrl-C leaves it running."""
        try:
            with tqdm(desc=self.kind, total=1.0, bar_format=_BAR, disable=not progress) as bar:
                job = self._ended(time.monotonic() + timeout_s, bar)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(self._way_back())
            raise
        if job["status"] == "cancelled":
            raise VoltfoldError(f"Job {self.id} was cancelled.")
        if job["status"] != "succeeded":
            log = f"client.job({self.id!r}).log() has more."
            raise VoltfoldError(f"Job {self.id} failed: {job['error']}\n{log}")
        result: Document = job["result"]
        if result.get("promoted") is False:
            warn(f"{result['model']} is stored but was not promoted: {result['reason']}")
        if result.get("not_simulated"):
            warn(result["notes"][0])
        return result

    def _ended(self, deadline_s: float, bar: "tqdm[Never]") -> Document:
        began_s = heard_s = time.monotonic()
        while True:
            pause_s = max(PAUSE_SHARE * (time.monotonic() - began_s), SHORTEST_PAUSE_S)
            pause_s = min(pause_s, LONGEST_PAUSE_S)
            try:
                job = self._connection.poll(self._brief_path())
            except SetbackError as setback:  # the server may be restarting, and the job resumes
                if time.monotonic() + setback.wait_s - heard_s > LONGEST_OUTAGE_S:
                    raise VoltfoldError(f"{setback.error} {self._way_back()}") from None
                bar.set_postfix_str("waiting for the server")
                wait_s = max(pause_s, setback.wait_s)
            else:
                bar.n, heard_s, wait_s = job["progress"], time.monotonic(), pause_s
                bar.set_postfix_str(_doing(job))
                if job["status"] not in ("queued", "running"):
                    return job
            if (left_s := deadline_s - time.monotonic()) <= 0:
                raise VoltfoldError(f"The time to wait is over. {self._way_back()}")
            time.sleep(min(wait_s, left_s))

    def _brief_path(self) -> str:
        """Without a long request, which would come again with each poll."""
        return f"{path_of('jobs', self.id)}?brief=true"

    def _way_back(self) -> str:
        return f"The job goes on: client.job({self.id!r}) finds it, to wait() or to cancel()."

    def _until_studied(self) -> None:
        if (
            self.kind == "study"
            and self._connection.get(self._brief_path())["status"] != "succeeded"
        ):
            self.wait()

    def rows(self, verdict: Verdict | Sequence[Verdict] | None = None) -> list[Document]:
        """Of a study, once it is done: all rows, the worst first. `pandas.DataFrame` takes them."""
        self._until_studied()
        path, rows, offset = path_of("jobs", self.id, "results"), [], 0
        while offset is not None:
            page = self._connection.get(path, verdict=verdict, offset=offset, limit=PAGE_ROWS)
            rows += page["rows"]
            offset = page["next_offset"]
        return rows

    def scenario(self, number: int) -> Document:
        """Of a study: the one with a row's `scenario` number. A rollout of it gives the curves."""
        return self._connection.get(path_of("jobs", self.id, "scenarios", number))

    def redispatches(self, number: int, **settings: float) -> list[Document]:
        """Of a study: those that help this scenario most. It takes `count` and `max_mw`.

        Each has the `snapshot` and the `dispatch` for a rollout or a study after it.
        """
        path = path_of("jobs", self.id, "scenarios", number, "redispatches")
        job = Job(self._connection, self._connection.change("POST", path, settings)["id"], "study")
        result = job.wait(progress=False)
        if not result["redispatches"]:
            warn(result["notes"][-1])
        return list(result["redispatches"])

    def report(self, file: FileName, *, rows: int | None = None) -> None:
        """Of a study, once it is done: saves one HTML file, with its worst `rows`."""
        self._until_studied()
        query = "" if rows is None else f"?rows={rows:d}"
        page = self._connection.download(path_of("jobs", self.id, "report") + query)
        Path(file).expanduser().write_bytes(page)

    def next_runs(self, file: FileName | None = None, *, count: int | None = None) -> Document:
        """Of a study: the runs of your simulator that would settle most of its unsure verdicts.

        Their `events` are also saved as `file`, which a dataset takes back as its events.json.
        """
        self._until_studied()
        found = self._connection.get(path_of("jobs", self.id, "next-runs"), count=count)
        if not found["runs"]:
            warn(" ".join(found["notes"]))
        elif file is not None:
            Path(file).expanduser().write_text(json.dumps(found["events"], indent=2))
        return found

    def changes(self, since: "Job | str | None" = None) -> Document:
        """Of a study: how its verdicts differ from an earlier one's, by default the last such."""
        earlier = since.id if isinstance(since, Job) else since
        return self._connection.get(path_of("jobs", self.id, "changes"), since=earlier)


def _doing(job: Document) -> str:
    doing = str(job["stage"] or job["status"])
    left_s = job["time_left_s"]
    return doing if left_s is None else f"{doing}, about {tqdm.format_interval(left_s)} left"
