"""Measures Voltfold's speed beside its peers, and holds it against its targets.

PARTS are all by default. The tables are Markdown, on standard output. The exit status is 1 if a
target is missed or a part fails. Run it from the repository's root, on an otherwise idle machine.
"""

import os
import platform
import time
import traceback
from importlib import import_module
from pathlib import Path

import click
from benchmarks.speed.harness import report
from benchmarks.speed.harness.report import Verdict
from benchmarks.speed.harness.setup import NotMeasuredError, Setup

from voltfold.models.threads import core_count

# By module. Each is imported only when it runs, as it may need a package that the others do not.
PARTS = {
    "machines": "Real machines beside ANDES",
    "peak": "The arithmetic peak",
    "small_study": "A small study",
    "large_study": "A large study",
    "single_outage": "One outage of a large grid",
    "scaling": "From 10,000 to 25,000 buses",
    "peers": "Beside IDA and the dense PNDE",
    "outages": "Different outages in one batch",
    "latency": "Latency and overload",
    "start": "Starting",
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--quick", is_flag=True, help="Small sizes, to try it out. Its figures mean little.")
@click.option("--repeats", type=click.IntRange(min=1), help="Turns of each contender: 3, or 1.")
@click.option(
    "--cache",
    default=".bench_cache",
    type=click.Path(file_okay=False, path_type=Path),
    show_default=True,
    help="Keeps ANDES's code and recordings, and trained models. Delete it to make all afresh.",
)
@click.option("--retrain", is_flag=True, help="Trains the cached models again, and times that.")
@click.option(
    "--figure",
    default="speed.png",
    type=click.Path(dir_okay=False, path_type=Path),
    show_default=True,
    help="Where the plot of error against time goes. The one beside IDA gets -ida in its name.",
)
@click.option(
    "--cases",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with any of texas2000.raw and .dyr, and MATPOWER's case_ACTIVSg2000.m, 10k.m and"
    " 25k.m. Repeat it for several. A part whose files are absent is skipped.",
)
def main(
    parts: tuple[str, ...],
    quick: bool,
    repeats: int | None,
    cache: Path,
    retrain: bool,
    figure: Path,
    cases: tuple[Path, ...],
) -> None:
    setup = Setup(quick, repeats or (1 if quick else 3), cache, retrain, figure, cases)
    report.paragraph(
        f"{core_count()} cores, {platform.machine()}, Python {platform.python_version()}, load"
        f" {os.getloadavg()[0]:.1f} at the start. Medians of {setup.repeats}, with their range."
        + " **A quick run: its sizes are too small for the figures to count.**"
        * quick
    )
    verdicts = [verdict for part in dict.fromkeys(parts or PARTS) for verdict in _run(part, setup)]
    if verdicts:
        report.paragraph("### Targets")
        report.table(["Target", "Measured", "Verdict"], [verdict.cells for verdict in verdicts])
    if missed := sum(verdict.met is not None and not verdict.met for verdict in verdicts):
        raise click.ClickException(f"{missed} of {len(verdicts)} targets were missed.")


def _run(part: str, setup: Setup) -> list[Verdict]:
    """A part that fails counts as a miss, and the others still run."""
    report.paragraph(f"### {PARTS[part]}")
    before_s = time.perf_counter()
    try:
        return import_module(f"benchmarks.speed.{part}").run(setup)
    except NotMeasuredError as reason:
        report.paragraph(f"Skipped: it {reason}.")
        return [Verdict(PARTS[part], str(reason), None)]
    except ModuleNotFoundError as error:
        return [Verdict(PARTS[part], f"needs {error.name}: `make bench-install`", False)]
    except Exception:
        traceback.print_exc()
        return [Verdict(PARTS[part], "failed, with the error on standard error", False)]
    finally:
        report.note(f"{part} took {time.perf_counter() - before_s:.0f} s")


if __name__ == "__main__":
    main()
