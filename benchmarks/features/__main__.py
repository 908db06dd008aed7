"""Times every feature through HTTP, the client, the command line and the dashboard.

python -m benchmarks.features PSSE MATPOWER RECORDINGS [FEATURE ...]

PSSE has the RAW and DYR files of `kundur`, `nordic44` and `npcc140`, and MATPOWER has
`case1354pegase.m`. RECORDINGS has a folder for each set of recorded runs.
"""

import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import click
from benchmarks.features.checks import time_checks
from benchmarks.features.dashboard import opened_dashboard
from benchmarks.features.inputs import Fields, Inputs
from benchmarks.features.interfaces import CommandLine, Http, Python
from benchmarks.server import started_server
from benchmarks.speed.harness import report

from voltfold.client import Client, VoltfoldWarning

TITLES = "HTTP", "Client", "Command line", "Dashboard"
TURNS, ENOUGH_S = 3, 1.0  # a cell is timed again only while it has taken less than this
NOT_TIMED = "not timed"
SMALL, MIDDLE, LARGE, LARGEST = "kundur", "nordic44", "npcc140", "case1354pegase"
BRIEFLY = (SMALL, 100), (LARGE, 30)  # by default, augmentation takes a minute on any grid
_names = (f"item-{number}" for number in count())


class Feature(NamedTuple):
    method: str  # of the interfaces
    inputs: tuple[str | tuple[str, int], ...]  # a small and a large one, perhaps with its runs
    fields: Callable[..., Fields]
    is_long: bool = False  # every interface runs the same job, so one is timed on the large input


FEATURES = {
    "import": Feature("importing", (SMALL, LARGEST), Inputs.case),
    "snapshot": Feature("snapshot", (SMALL, LARGEST), Inputs.snapshot),
    "upload": Feature("upload", (SMALL, LARGE), Inputs.runs),
    "training": Feature("training", (SMALL, "wecc179"), Inputs.dataset, is_long=True),
    "augmentation": Feature("augmentation", BRIEFLY, Inputs.augmentation, is_long=True),
    "estimate": Feature("estimate", (SMALL, LARGE), Inputs.window),
    "rollout": Feature("rollout", (SMALL, LARGE), Inputs.rollout),
    "simulation": Feature("simulation", (SMALL, LARGEST), Inputs.simulation),
    "study": Feature("study", (SMALL, LARGE), Inputs.study),
    "clearing-time": Feature("study", (SMALL, MIDDLE), Inputs.clearing, is_long=True),
    "transfer-limit": Feature("study", (SMALL, LARGE), Inputs.transfer, is_long=True),
    "report": Feature("report", (SMALL, LARGE), Inputs.finished_study),
    "plugin-rollouts": Feature("plugin_rollouts", (("fput", 2), ("fput", 32)), Inputs.lattices),
    "first-answer": Feature("first_answer", ("ieee39-machines",), lambda *_: {}),
}
PARTS = [*FEATURES, "start", "checks"]
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("psse", type=FOLDER)
@click.argument("matpower", type=FOLDER)
@click.argument("recordings", type=FOLDER)
@click.argument("features", nargs=-1, type=click.Choice(PARTS))
def main(psse: Path, matpower: Path, recordings: Path, features: tuple[str, ...]) -> None:
    features, began_s = features or tuple(PARTS), time.perf_counter()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    warnings.simplefilter("ignore", VoltfoldWarning)  # on the quality of briefly trained models
    with TemporaryDirectory() as scratch, _cache(Path(scratch), "start" in features) as starts:
        chosen = [name for name in FEATURES if name in features]
        lines = list(_timed(chosen, (psse, matpower, recordings, Path(scratch)))) if chosen else []
    if lines or starts:
        report.paragraph(
            "Seconds from the request, the command or the click to the result. An empty cell is a"
            " feature that the interface lacks. A long job is the same through every interface, so"
            " on the large input it is timed through one."
        )
        report.table(["Feature", "Input", *TITLES], [*lines, *starts])
    if "checks" in features:
        time_checks(recordings)
    report.note(f"it took {time.perf_counter() - began_s:.0f} s")


@contextmanager
def _cache(scratch: Path, times_starts: bool) -> Iterator[list[list[str]]]:
    """The rows of the server's starts. All else then runs on what the first start compiled."""
    with patch.dict(os.environ, {"NUMBA_CACHE_DIR": f"{scratch}/cache"} if times_starts else {}):
        rows = []
        for words in ("Nothing compiled", "Compiled") * times_starts:
            with started_server(device="auto") as server:
                ready = report.figure(server.ready_s)
                rows.append(["Server ready", words, ready, *[NOT_TIMED] * 3])
                report.note(" | ".join(rows[-1]))
        yield rows


def _timed(features: list[str], folders: tuple[Path, ...]) -> Iterator[list[str]]:
    with started_server(device="auto") as server:
        url, scratch = str(server.client.base_url).rstrip("/"), folders[-1]
        inputs = Inputs(Client(url), server.client, *folders)
        command_line = CommandLine(server.log.with_name("data"), scratch)
        with opened_dashboard(url) as dashboard:
            interfaces = Http(server.client), Python(url, scratch), command_line, dashboard
            for name in features:
                feature = FEATURES[name]
                for is_large, given in enumerate(feature.inputs):
                    subject, *runs = [given] if isinstance(given, str) else given
                    fields = feature.fields(inputs, subject, *runs)
                    words = ", ".join([f"`{subject}`", *(f"{each} runs" for each in runs)])
                    line = [name.replace("-", " ").capitalize(), words]
                    once = feature.is_long and is_large > 0
                    line += [_cell(each, feature.method, fields, once) for each in interfaces]
                    report.note(" | ".join(line))
                    yield line


def _cell(interface: object, method: str, fields: Fields, only_http: bool) -> str:
    if interface and not hasattr(interface, method):
        return ""
    if not interface or (only_http and not isinstance(interface, Http)):
        return NOT_TIMED
    times_s: list[float] = []
    while len(times_s) < TURNS and sum(times_s) < ENOUGH_S:
        before_s = time.perf_counter()
        getattr(interface, method)(next(_names), **fields)
        times_s.append(time.perf_counter() - getattr(interface, "clicked_s", before_s))
    return report.figure(statistics.median(times_s))


if __name__ == "__main__":
    main()
